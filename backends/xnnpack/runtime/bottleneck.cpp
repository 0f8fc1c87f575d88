#include "bottleneck.hpp"

#include <algorithm>

namespace depute::xnnpack {
namespace {

int64_t rows_spanned(const Window& w) { return int64_t{w.dilation[0]} * (w.kernel[0] - 1) + 1; }

}  // namespace

bool Bottleneck::repays(const Session& session, const Graph& graph, const Node& depthwise) {
  constexpr size_t kCache = 512 << 10;
  const Value& wide = graph.input(depthwise);
  const size_t threads = session.host->threads, rows = wide.shape[0] * wide.shape[1];
  const size_t span = rows_spanned(depthwise.window);
  return wide.bytes() > threads * kCache / 2 && rows >= 4 * threads * (span - 1) &&
         span * (wide.bytes() / rows) <= 2 * kCache && wide.shape[2] >= 2 * kTileRows;
}

Bottleneck::Bottleneck(Session& session, const Graph& graph, const Node& node, Blocked& expand,
                       Depthwise& depthwise, Blocked* project)
    : Step(session, graph, node),
      expand_(expand),
      depthwise_(depthwise),
      project_(project),
      bands_(ceil_div(session.host->threads, 2)),
      ring_rows_(rows_spanned(node.window)) {
  const Windows& w = depthwise.windows();
  pixel_bytes_ = w.channels * graph.input(node).element_size();
  slot_bytes_ = round_up(std::max(w.in[1], w.out[1]) * pixel_bytes_ + DEPUTE_OVERREAD, 64);
  products_at_ = (ring_rows_ + 1) * slot_bytes_;
}

Room Bottleneck::room() const {
  return {products_at_ + expand_.room().at_least(project_ ? project_->room() : Room()).per_thread};
}

Access Bottleneck::access() const {
  Access access = expand_.access();
  access.replaceable.clear();
  access.writes = node_.outputs;
  if (!project_) return access;
  const Access last = project_->access();
  access.reads.insert(access.reads.end(), last.reads.begin() + 1, last.reads.end());
  access.writes = last.writes;
  return access;
}

void Bottleneck::run(void* const* data) {
  const int64_t rows = graph_.output(node_).shape[0] * depthwise_.windows().out[0];
  const int64_t threads = session_.host->threads;
  const auto start = [&](int64_t band) { return rows * std::min(2 * band, threads) / threads; };
  for (size_t band = 0; band < bands_.size(); ++band)
    bands_[band].left = start(band + 1) - start(band);
  session_.in_parallel(threads, [&](size_t task, size_t thread) {
    const size_t band = task / 2;
    const bool upwards = task % 2;
    run_band(data, upwards ? start(band + 1) - 1 : start(band), upwards ? -1 : 1, bands_[band],
             session_.room(thread));
  });
}

void Bottleneck::run_band(void* const* data, int64_t row, int64_t direction, Band& band,
                          char* room) const {
  const Windows& w = depthwise_.windows();
  Operands expanding = expand_.operands(data);
  Operands projecting = project_ ? project_->operands(data) : Operands{};
  char *filtered = room + ring_rows_ * slot_bytes_, *spare = room + products_at_;
  // The rows of the last window, which are in the ring. They are numbered through the whole batch.
  int64_t held = 0, held_end = 0;
  for (; band.left.fetch_sub(1, std::memory_order_relaxed) > 0; row += direction) {
    const int64_t image = row / w.out[0] * w.in[0], y = row % w.out[0];
    const auto slot = [&](int64_t at) { return room + (image + at) % ring_rows_ * slot_bytes_; };
    const int64_t top = y * w.stride[0] - w.before[0];
    const int64_t begin = std::max<int64_t>(top, 0), end = std::min(top + ring_rows_, w.in[0]);
    for (int64_t at = begin; at < end; ++at) {
      if (image + at >= held && image + at < held_end) continue;
      const int64_t pixel = (image + at) * w.in[1];
      expanding.out = origin(slot(at), pixel, pixel_bytes_);
      expand_.run_pixels(expanding, pixel, w.in[1], spare);
    }
    held = image + begin, held_end = image + end;
    const int64_t pixel = row * w.out[1];
    if (!project_) {
      depthwise_.run_row(y, slot,
                         static_cast<char*>(data[node_.outputs[0]]) + pixel * pixel_bytes_);
      continue;
    }
    depthwise_.run_row(y, slot, filtered);
    projecting.in = origin(filtered, pixel, pixel_bytes_);
    project_->run_pixels(projecting, pixel, w.out[1], spare);
  }
}

}  // namespace depute::xnnpack
