#include "library.hpp"

namespace depute::xnnpack {
namespace {

template <class... Fields>
void append(std::string& key, const Fields&... fields) {
  (key.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
}

// One node's packed weights, behind XNNPACK's interface for a weights cache.
struct PackedWeights : xnn_weights_cache_provider {
  explicit PackedWeights(const depute_host* host)
      : xnn_weights_cache_provider{}, data(nullptr, {host}) {
    using Key = const xnn_weights_cache_look_up_key*;
    context = this;
    look_up = [](void* self, Key) { return of(self).filled ? 0 : SIZE_MAX; };
    // Some operators skip the look-up. They pack the same bytes again, into the same memory.
    reserve_space = [](void* self, size_t bytes) { return of(self).reserve(bytes); };
    look_up_or_insert = [](void* self, Key, void*, size_t) {
      of(self).filled = true;
      return size_t{0};
    };
    is_finalized = [](void*) { return true; };
    offset_to_addr = [](void* self, size_t) { return of(self).data.get(); };
  }

  static PackedWeights& of(void* context) { return *static_cast<PackedWeights*>(context); }
  void* reserve(size_t bytes) {
    const depute_host* host = data.get_deleter().host;
    if (!data) data.reset(host->allocate(host, bytes + DEPUTE_OVERREAD)), size = bytes;
    return bytes == size ? data.get() : nullptr;
  }

  HostMemory data;
  size_t size = 0;
  bool filled = false;
};

}  // namespace

std::shared_ptr<xnn_weights_cache_provider> WeightsCache::entry(const depute_host* host,
                                                                const Graph& graph,
                                                                const Node& node) {
  // Build our own key, because XNNPACK's is a weak hash that omits many parameters that affect the
  // packing.
  std::string key;
  append(key, node.op, node.flags, node.window, node.dynamic_dims);
  // The clamp selects the microkernel, and microkernels differ in their packed layouts.
  append(key, node.low, node.high, graph.output(node).quantization.scale);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& value = graph.input(node, i);
    const Quantization& q = value.quantization;
    append(key, value.type, q.scale, q.zero_point);
    if (i == 0) continue;
    append(key, value.data.data, value.stored_as_fp16, q.scales.data, q.block_size, q.channel_dim,
           value.shape.size());
    for (size_t size : value.shape) append(key, size);
  }
  auto found = entries_[key].lock();
  if (!found) entries_[key] = found = std::make_shared<PackedWeights>(host);
  return found;
}

}  // namespace depute::xnnpack
