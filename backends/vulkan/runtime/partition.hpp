// One delegated subgraph. It checks each run's arguments, and copies them to and from the device.
#pragma once

#include <cstring>

#include "recording.hpp"

namespace depute::vulkan {

inline void check_arguments(const Blob& blob, const std::vector<Use>& uses,
                            const depute_value* const* values, size_t count) {
  // Indexed by Type. The entry for kIndex is a placeholder, since no storage has that type.
  constexpr depute_dtype kDtypes[] = {DEPUTE_FLOAT32, DEPUTE_FLOAT16, DEPUTE_INT32, DEPUTE_INT64,
                                      DEPUTE_BOOL,    DEPUTE_INT64,   DEPUTE_INT8,  DEPUTE_UINT8};
  check_blob(count == uses.size(), "its number of arguments does not match the call");
  for (const Use& use : uses) {
    const depute_value& value = **values++;
    check_blob(use.storage == kNone
                   ? value.kind == DEPUTE_INT
                   : value.kind == DEPUTE_TENSOR &&
                         value.as.tensor->dtype == kDtypes[blob.type_of(use)] &&
                         static_cast<size_t>(value.as.tensor->rank) == use.numbers.size(),
               "an argument's type or rank does not match the call");
  }
}

inline Blob parse_for(const depute_init_args& args) {
  Blob blob(args.blob);
  check_blob(*args.output_count <= args.arg_count,
             "its call does not say which arguments are outputs");
  const size_t inputs = args.arg_count - *args.output_count;
  check_arguments(blob, blob.inputs, args.args, inputs);
  check_arguments(blob, blob.outputs, args.args + inputs, *args.output_count);
  return blob;
}

// Copies elements. A bool, int8 or uint8 is converted between a host byte and a 32-bit device word.
template <class From, class To>
void transfer(const Storage& storage, uint64_t count, const void* from, void* to) {
  const auto* first = static_cast<const From*>(from);
  if (storage.type == kBool) {
    std::transform(first, first + count, static_cast<To*>(to), [](From x) { return x != 0; });
  } else if (storage.is_widened()) {
    std::transform(first, first + count, static_cast<To*>(to), [](From x) { return To(x); });
  } else if (count) {
    std::memcpy(to, from, count * storage.item_bytes());
  }
}

class Partition {
 public:
  Partition(Session& session, const depute_init_args& args)
      : session_(session),
        blob_(parse_for(args)),
        sizes_(blob_.sizes.size()),
        recording_(session, blob_) {}

  void execute(const depute_execute_args& args) {
    const depute_host* host = args.host;
    check_arguments(blob_, blob_.inputs, args.inputs, args.input_count);
    check_arguments(blob_, blob_.outputs, args.outputs, args.output_count);
    stale_ |= blob_.evaluate(args.inputs, sizes_);
    for (size_t i = 0; i < args.input_count; ++i) {
      const Use& use = blob_.inputs[i];
      if (use.storage == kNone) continue;
      const depute_tensor& tensor = *args.inputs[i]->as.tensor;
      for (int32_t dim = 0; dim < tensor.rank; ++dim) {
        if (tensor.sizes[dim] == sizes_[use.numbers[dim]]) continue;
        fail(DEPUTE_INVALID_ARGUMENT, "dim ", dim, " of the partition's input ", i, " has size ",
             tensor.sizes[dim], ", but ", sizes_[use.numbers[dim]], " is needed");
      }
      if (buffer_of<TensorBuffer>(args, i)) continue;
      transfer<uint8_t, uint32_t>(blob_.storages[use.storage], element_count(blob_, use, sizes_),
                                  tensor.data, recording_.staged(i));
    }
    for (size_t i = 0; i < args.output_count; ++i) {
      int64_t shape[kWalkWords];
      int32_t rank = 0;
      for (const uint32_t size : blob_.outputs[i].numbers) shape[rank++] = sizes_[size];
      check_host(host->resize(host, args.outputs[i]->as.tensor, shape, rank));
    }

    for (size_t i = 0; i < args.input_count + args.output_count; ++i) {
      recording_.bind(i, buffer_of<TensorBuffer>(args, i));
    }
    const bool timed = host->profiling(host);
    recording_.prepare(sizes_, stale_, timed);
    stale_ = false;
    const uint64_t start_ns = timed ? host->now_ns(host) : 0;
    recording_.run();
    recording_.report_times(start_ns);

    for (size_t i = 0; i < args.output_count; ++i) {
      if (buffer_of<TensorBuffer>(args, args.input_count + i)) continue;
      const Use& use = blob_.outputs[i];
      transfer<uint32_t, uint8_t>(blob_.storages[use.storage], element_count(blob_, use, sizes_),
                                  recording_.staged(args.input_count + i),
                                  args.outputs[i]->as.tensor->data);
    }
  }

  void reset() { session_.reset(blob_); }

 private:
  Session& session_;
  const Blob blob_;
  std::vector<int64_t> sizes_;
  // Whether the sizes have changed since the commands were recorded.
  bool stale_ = true;
  Recording recording_;
};

}  // namespace depute::vulkan
