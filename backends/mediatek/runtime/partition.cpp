#include "partition.hpp"

#include <algorithm>
#include <cstring>

#include "blob.hpp"
#include "fp16.hpp"
#include "tflite.hpp"

namespace depute::mediatek {
namespace {

// Calls a function whose last argument receives a handle.
template <class Function, class... Arguments>
Handle get(const char* doing, Function function, Arguments... arguments) {
  Handle handle = nullptr;
  check(function(arguments..., &handle), doing);
  return handle;
}

[[noreturn]] void mismatch() {
  fail(DEPUTE_INVALID_FILE, "the blob's inputs and outputs do not match the call");
}

// Returns the element size in bytes, or 0 if depute's dtype and LiteRT's differ.
size_t element_size(depute_dtype dtype, int32_t element) {
  if (dtype == DEPUTE_FLOAT32 && element == TensorType::kFloat32) return 4;
  if (dtype == DEPUTE_INT16 && element == TensorType::kInt16) return 2;
  if (dtype == DEPUTE_INT8 && element == TensorType::kInt8) return 1;
  return dtype == DEPUTE_BOOL && element == TensorType::kBool;
}

std::string platform_of(const depute_init_args& args) {
  for (size_t i = 0; i < args.spec_count; ++i) {
    const depute_spec& spec = args.specs[i];
    if (spec.value.size && !std::strcmp(spec.key, "platform-config")) {
      return {static_cast<const char*>(spec.value.data), spec.value.size};
    }
  }
  fail(DEPUTE_INVALID_FILE, "the file does not say which chip it was built for");
}

}  // namespace

size_t Partition::Port::bytes(const depute_value& value) const {
  if (value.kind != DEPUTE_TENSOR) mismatch();
  const depute_tensor& tensor = *value.as.tensor;
  size_t size = element_size(tensor.dtype, type.element);
  // A scalar is stored as a tensor of shape [1].
  const int32_t rank = std::max(tensor.rank, 1);
  if (!size || rank > 4 || rank != static_cast<int32_t>(type.rank)) mismatch();
  for (int32_t dim = 0; dim < rank; ++dim) {
    if (type.sizes[dim] != (tensor.rank ? tensor.sizes[dim] : 1)) mismatch();
    size *= type.sizes[dim];
  }
  return size;
}

Partition::Partition(Session& session, const depute_init_args& args) {
  require_chip(platform_of(args), device_chip(), "this device");
  require_chip(platform_of(args), session.platform, "the option platform");
  const auto blob = session.has_dla ? find_blob_for_dla(args.blob, args.host) : args.blob;
  depute_bytes tflite = read_tflite(blob, args.host, storage_);
  uint64_t bytes = check_tflite(tflite);
  if (session.stands_in) {
    storage_ = rounding_to_fp16(tflite);
    tflite = {storage_.data(), storage_.size()};
    // Validate again. A malicious model may overlap its FlatBuffer objects, so that patching one
    // changes another.
    bytes = check_tflite(tflite);
  }
  bytes += session.tensor_bytes + storage_.size();
  check_memory(args.host, bytes, "the partitions' tensors");
  session.tensor_bytes = bytes;

  const LiteRt& api = litert();
  const Handle environment = session.environment.get();
  const char* read = "read the model";
  model_.reset(get(read, api.CreateModelFromBuffer, environment, tflite.data, tflite.size));

  const Handle signature = get(read, api.GetModelSignature, model_.get(), 0);
  size_t output_count = 0;
  check(api.GetNumSignatureInputs(signature, &input_count_), read);
  check(api.GetNumSignatureOutputs(signature, &output_count), read);
  if (*args.output_count == DEPUTE_UNKNOWN_COUNT) *args.output_count = output_count;
  if (*args.output_count != output_count || args.arg_count != input_count_ + output_count) {
    mismatch();
  }
  for (size_t i = 0; i < args.arg_count; ++i) {
    const Handle tensor =
        i < input_count_
            ? get(read, api.GetSignatureInputTensorByIndex, signature, i)
            : get(read, api.GetSignatureOutputTensorByIndex, signature, i - input_count_);
    Port& port = ports_.emplace_back(Port{{}, {nullptr, api.DestroyTensorBuffer}});
    check(api.GetRankedTensorType(tensor, &port.type), read);
    port.bytes(*args.args[i]);
  }

  compile(session, args.host);
  const char* make = "make a buffer";
  for (size_t i = 0; i < ports_.size(); ++i) {
    const Handle compiled = compiled_.get();
    const Handle requirements =
        i < input_count_ ? get(make, api.GetCompiledModelInputBufferRequirements, compiled, 0, i)
                         : get(make, api.GetCompiledModelOutputBufferRequirements, compiled, 0,
                               i - input_count_);
    Handle buffer = nullptr;
    check(api.CreateManagedTensorBufferFromRequirements(environment, &ports_[i].type, requirements,
                                                        &buffer),
          make, session.setup_failure());
    ports_[i].buffer.reset(buffer);
    buffers_.push_back(buffer);
  }
}

void Partition::compile(const Session& session, const depute_host* host) {
  const LiteRt& api = litert();
  const char* set = "take its options";
  options_.reset(get(set, api.CreateOptions));
  check(api.SetOptionsHardwareAccelerators(options_.get(), session.hardware), set);
  static char settings[] = "kernel_mode = \"reference\"\n";
  const Handle cpu = get(set, api.CreateOpaqueOptions, "cpu_options", settings, +[](void*) {});
  check(api.AddOpaqueOptions(options_.get(), cpu), set);

  const char* doing = session.hardware == kNpu ? "put the model on the NPU" : "compile the model";
  Handle compiled = nullptr;
  check(api.CreateCompiledModel(session.environment.get(), model_.get(), options_.get(), &compiled),
        doing, session.setup_failure());
  compiled_.reset(compiled);
  bool on_npu = false;
  check(api.CompiledModelIsNonCpuFullyAccelerated(compiled_.get(), &on_npu), doing);
  if (!on_npu && session.hardware == kNpu) {
    fail(DEPUTE_UNAVAILABLE,
         "the NPU does not take every op of a partition. The option accelerator=mixed runs the "
         "rest on LiteRT's slow reference kernels");
  }
  if (!on_npu && !session.stands_in) {
    host->log(
        host, DEPUTE_LOG_WARNING,
        "mediatek: some or all of a partition runs on LiteRT's slow reference kernels, not on "
        "the NPU. The option accelerator=npu makes that an error");
  }
}

void Partition::execute(const depute_execute_args& args) {
  const LiteRt& api = litert();
  const auto copy = [&](size_t index, const depute_value& value, LockMode mode) {
    const size_t size = ports_[index].bytes(value);
    void *host_data = value.as.tensor->data, *mapped = nullptr;
    check(api.LockTensorBuffer(buffers_[index], &mapped, mode), "lock a buffer");
    mode == kWrite ? std::memcpy(mapped, host_data, size) : std::memcpy(host_data, mapped, size);
    check(api.UnlockTensorBuffer(buffers_[index]), "unlock a buffer");
  };
  refuse_nan(args, "LiteRT");
  for (size_t i = 0; i < input_count_; ++i) copy(i, *args.inputs[i], kWrite);
  check(api.RunCompiledModel(compiled_.get(), 0, input_count_, buffers_.data(), args.output_count,
                             buffers_.data() + input_count_),
        "run the model");
  for (size_t i = 0; i < args.output_count; ++i) copy(input_count_ + i, *args.outputs[i], kRead);
}

}  // namespace depute::mediatek
