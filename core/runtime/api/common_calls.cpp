// The part of the C API that is the same with and without an operating system.
#include <cstring>

#include "runtime/api/api.hpp"

namespace depute {
namespace {

Status find(const depute_module* module, const char* name, Method*& method) {
  if (!module) return refuse({"the module is null"});
  if (!name) name = "forward";
  if ((method = module->executor->find(name))) return {};
  const Status status = refuse({});
  module->executor->explain_missing(name, last_error);
  return status;
}

Status record_error(depute_module* module, Status status) {
  if (!status.ok()) last_error = module->executor->context().message();
  return status;
}

Status write_output(const Value& value, size_t index, depute_argument& output) {
  void* const memory = output.data;
  const size_t capacity = output.capacity;
  const bool is_on_device = output.kind == DEPUTE_DEVICE_TENSOR;
  output = describe(value, false);
  if (is_on_device) return output.kind = DEPUTE_DEVICE_TENSOR, output.data = memory, Status{};
  if (!capacity || value.kind != DEPUTE_TENSOR) return {};
  const size_t size = tensor_of(value).nbytes();
  output.data = memory;
  output.capacity = capacity;
  if (size > capacity || !memory) {
    return refuse({"output ", index, " needs ", size, " bytes, but its capacity is ", capacity});
  }
  std::memmove(memory, tensor_of(value).data, size);
  return {};
}

Status run(depute_module* module, const char* name, Arguments inputs,
           Span<depute_argument> outputs) {
  Method* method;
  DEPUTE_TRY(find_to_run(module, name, outputs.size(), method));
  const ModuleLock lock(*module);
  return deliver(module, *method, module->executor->run(*method, inputs, outputs), outputs);
}

Status describe_one(const depute_module* module, const char* name, bool input, size_t index,
                    depute_argument& description) {
  Method* method;
  DEPUTE_TRY(find(module, name, method));
  const size_t count = input ? method->inputs().size() : method->outputs().size();
  if (index >= count) return refuse({"got the index ", index, ", but there are ", count});
  description =
      describe(input ? method->inputs()[index].declared : method->declared_outputs()[index], true);
  return {};
}

}  // namespace

Status find_to_run(const depute_module* module, const char* name, size_t outputs, Method*& method) {
  DEPUTE_TRY(find(module, name, method));
  if (outputs == method->outputs().size()) return {};
  return refuse(
      {method->name(), ": got ", outputs, " outputs, but it gives ", method->outputs().size()});
}

Status deliver(depute_module* module, const Method& method, Status status,
               Span<depute_argument> outputs) {
  DEPUTE_TRY(record_error(module, status));
  for (size_t i = 0; i < outputs.size(); ++i) {
    DEPUTE_TRY(write_output(*method.outputs()[i], i, outputs[i]));
  }
  return {};
}

}  // namespace depute

using namespace depute;

const char* depute_version() { return DEPUTE_VERSION; }
const char* depute_last_error() { return last_error.text(); }
size_t depute_dtype_size(depute_dtype dtype) { return element_size(static_cast<DType>(dtype)); }
const char* depute_dtype_name(depute_dtype dtype) { return dtype_name(static_cast<DType>(dtype)); }

size_t depute_method_count(const depute_module* module) {
  return module->executor->methods().size();
}

const char* depute_method_name(const depute_module* module, size_t index) {
  return index < depute_method_count(module) ? module->executor->methods()[index].name() : nullptr;
}

size_t depute_alternative(const depute_module* module) { return module->executor->alternative(); }

const char* depute_why_skipped(const depute_module* module, size_t index) {
  return index < depute_alternative(module) ? module->executor->skipped()[index] : nullptr;
}

depute_status depute_method_arity(const depute_module* module, const char* name,
                                  size_t* input_count, size_t* output_count) {
  Method* method;
  if (const Status status = find(module, name, method); !status.ok()) return status.code;
  if (input_count) *input_count = method->inputs().size();
  if (output_count) *output_count = method->outputs().size();
  return DEPUTE_OK;
}

depute_status depute_describe_input(const depute_module* module, const char* method, size_t index,
                                    depute_argument* description) {
  return describe_one(module, method, true, index, *description).code;
}

depute_status depute_describe_output(const depute_module* module, const char* method, size_t index,
                                     depute_argument* description) {
  return describe_one(module, method, false, index, *description).code;
}

depute_status depute_input_details(const depute_module* module, const char* method_name,
                                   size_t index, const char** name, int64_t* min_sizes) {
  Method* method;
  depute_argument largest{};
  Status status = find(module, method_name, method);
  if (status.ok()) status = describe_one(module, method_name, true, index, largest);
  if (!status.ok()) return status.code;
  const Inputs::Input& input = method->inputs()[index];
  if (name) *name = input.name;
  for (int32_t dim = 0; min_sizes && dim < largest.rank; ++dim) {
    min_sizes[dim] = min_size(stored(input.declared), input.info, dim);
  }
  return DEPUTE_OK;
}

depute_status depute_run(depute_module* module, const char* method, const depute_argument* inputs,
                         size_t input_count, depute_argument* outputs, size_t output_count) {
  return without_exceptions(
      [&] { return run(module, method, {inputs, input_count}, {outputs, output_count}); });
}

void depute_cancel(depute_module* module) {
#ifndef DEPUTE_BARE_METAL
  ++module->platform.cancellations;
#endif
  module->executor->context().cancelled = true;
}

depute_status depute_reset(depute_module* module) {
  const ModuleLock lock(*module);
  return record_error(module, module->executor->reset()).code;
}

void depute_seed(depute_module* module, uint64_t seed) {
  const ModuleLock lock(*module);
  module->executor->context().seed(seed);
}
