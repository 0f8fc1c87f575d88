#include "session.hpp"

#include <xnnpack/config.h>

#include "tuning.hpp"
#include "vector/routines.hpp"

extern "C" void xnn_f32_vsigmoid_ukernel__avx2_rr1_p5_div_u40(size_t, const float*, float*,
                                                              const xnn_f32_default_params*);
extern "C" void xnn_qd8_f32_qb4w_gemm_minmax_ukernel_1x4__scalar();

namespace depute::xnnpack {
namespace {

template <class... Fields>
void append(std::string& key, const Fields&... fields) {
  (key.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
}

// The AVX-512 kernel does not bound its argument, so its polynomial overflows to NaN near 1e27.
void avoid_unbounded_sigmoid() {
#if defined(__x86_64__)
  if (!xnn_init_hardware_config()->use_x86_avx2) return;
  const_cast<xnn_unary_elementwise_config*>(xnn_init_f32_sigmoid_config())->ukernel =
      reinterpret_cast<xnn_vunary_ukernel_fn>(xnn_f32_vsigmoid_ukernel__avx2_rr1_p5_div_u40);
#endif
}

// The SSE kernels for 4-bit groups crash on a misaligned load if the number of groups is odd.
void avoid_misaligned_groups() {
#if defined(__x86_64__)
  auto& config = const_cast<xnn_gemm_config&>(*xnn_init_qd8_f32_qb4w_gemm_config());
  config.minmax = {};
  config.minmax.dqgemm[0] = xnn_init_hmp_dqgemm_ukernel(
      reinterpret_cast<xnn_dqgemm_ukernel_fn>(xnn_qd8_f32_qb4w_gemm_minmax_ukernel_1x4__scalar));
  config.mr = 1, config.nr = 4, config.log2_kr = 0, config.planes = 2;
#endif
}

}  // namespace

void check(xnn_status status, const char* doing) {
  switch (status) {
    case xnn_status_success:
      return;
    case xnn_status_out_of_memory:
      fail(DEPUTE_OUT_OF_MEMORY, "XNNPACK cannot ", doing,
           " in the memory that this machine and the limit on memory allow");
    case xnn_status_unsupported_hardware:
      fail(DEPUTE_UNAVAILABLE, "XNNPACK cannot ", doing, " on this CPU");
    case xnn_status_invalid_parameter:
    case xnn_status_unsupported_parameter:
      fail(DEPUTE_UNSUPPORTED, "XNNPACK refuses to ", doing, " with these parameters");
    default:
      fail(DEPUTE_BACKEND_FAILED, "XNNPACK failed to ", doing, ", with status ", int(status));
  }
}

void initialize() {
  check(xnn_initialize(&kHostAllocator), "start");
  [[maybe_unused]] static const bool once = [] {
    // This comes first, since it caps the instruction set that the others see.
    routines();
    install_kernels();
    avoid_unbounded_sigmoid();
    avoid_misaligned_groups();
    return true;
  }();
}

PackedWeights::PackedWeights(const depute_host* host) : host_(host) {
  using Key = const xnn_weights_cache_look_up_key*;
  provider_.context = this;
  provider_.look_up = [](void* self, Key) {
    return static_cast<PackedWeights*>(self)->filled_ ? 0 : SIZE_MAX;
  };
  // Some operators do not look first. They pack the same bytes again, in the same place.
  provider_.reserve_space = [](void* context, size_t size) {
    auto& self = *static_cast<PackedWeights*>(context);
    if (!self.data_) {
      self.data_ = self.host_->allocate(self.host_, size + DEPUTE_OVERREAD);
      self.size_ = size;
    }
    return size == self.size_ ? self.data_ : nullptr;
  };
  provider_.look_up_or_insert = [](void* self, Key, void*, size_t) {
    static_cast<PackedWeights*>(self)->filled_ = true;
    return size_t{0};
  };
  provider_.is_finalized = [](void*) { return true; };
  provider_.offset_to_addr = [](void* self, size_t) {
    return static_cast<PackedWeights*>(self)->data_;
  };
}

PackedWeights::~PackedWeights() {
  if (data_) host_->release(host_, data_);
}

Session::Session(const depute_open_args& args) : host(args.host), pool{host, {}} {
  for (size_t i = 0; i < args.option_count; ++i) {
    const std::string_view key = args.options[i].key, value = args.options[i].value;
    if (key != "winograd" || (value != "on" && value != "off")) {
      fail(DEPUTE_INVALID_ARGUMENT, "xnnpack has no option \"", key, "\" with the value \"", value,
           "\"; it takes only winograd, which is on or off");
    }
    allows_winograd = value == "on";
  }
  take_memory_from(host);
  initialize();
  check(xnn_create_workspace(&workspace), "create a workspace");
}

Session::~Session() { xnn_release_workspace(workspace); }

HostMemory Session::allocate(size_t bytes) const {
  void* memory = host->allocate(host, bytes);
  if (!memory) fail(DEPUTE_OUT_OF_MEMORY, "cannot get ", bytes, " bytes for packed weights");
  return {memory, {host}};
}

std::shared_ptr<PackedWeights> Session::packed_weights(const Graph& graph, const Node& node) {
  // XNNPACK's own key is a weak hash, which leaves out much that decides the packing.
  std::string key;
  append(key, node.op, node.flags, node.window, node.dynamic_dims);
  // The clamp picks the kernel, whose layout may differ.
  append(key, node.low, node.high, graph.output(node).quantization.scale);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& value = graph.input(node, i);
    const Quantization& q = value.quantization;
    append(key, value.type, q.scale, q.zero_point);
    if (i == 0) continue;
    append(key, value.data.data, value.stored_as_half, q.scales.data, q.block_size, q.channel_dim,
           value.shape.size());
    for (size_t size : value.shape) append(key, size);
  }
  std::shared_ptr<PackedWeights> found = packed_[key].lock();
  if (!found) packed_[key] = found = std::make_shared<PackedWeights>(host);
  return found;
}

}  // namespace depute::xnnpack
