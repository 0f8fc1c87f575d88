#include "slices.hpp"

namespace depute::xnnpack {
namespace {

size_t slice_bytes(const Value& wide) { return wide.bytes() / wide.shape.back() * kGroupColumns; }

}  // namespace

bool Slices::fit(const Value& wide) { return slice_bytes(wide) <= 320 << 10; }

Slices::Slices(Session& session, const Graph& graph, const Node& node, Blocked& expand,
               Depthwise& depthwise)
    : Step(session, graph, node), expand_(expand), depthwise_(depthwise) {
  expand.share_whole_columns();
  slice_at_ = round_up(expand.room().per_thread, 64);
}

Room Slices::room() const {
  return {slice_at_ + slice_bytes(graph_.input(node_)) + DEPUTE_OVERREAD, expand_.room().shared};
}

void Slices::run(void* const* data) {
  const Windows& w = depthwise_.windows();
  const size_t item = graph_.input(node_).element_size(), images = graph_.input(node_).shape[0];
  expand_.run_slices(data, slice_at_, [&](const char* slice, int64_t first, int64_t channels) {
    char* out = static_cast<char*>(data[node_.outputs[0]]) + first * item;
    for (size_t image = 0; image < images; ++image) {
      const auto row_at = [&](int64_t y) {
        return slice + (image * w.in[0] + y) * w.in[1] * kGroupColumns * item;
      };
      for (int64_t y = 0; y < w.out[0]; ++y, out += w.out[1] * w.channels * item) {
        depthwise_.run_row(y, row_at, out, {first, channels, kGroupColumns});
      }
    }
  });
}

}  // namespace depute::xnnpack
