// The C++17 API that runs .pte files: a thin layer over depute.h, whose results own their memory
// and whose failures are exceptions.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "depute/depute.h"

namespace depute {
inline namespace v1 {

// What every failure throws.
class Error : public std::runtime_error {
 public:
  Error(depute_status status, const std::string& message)
      : std::runtime_error(message), status(status) {}
  depute_status status;
};

// Throws Error if a call of the C API has failed.
inline void check(depute_status status) {
  if (status != DEPUTE_OK) throw Error(status, depute_last_error());
}

// The dtype of a C++ element type, or -1 if it has none.
template <class T>
inline constexpr depute_dtype dtype_of = -1;
template <>
inline constexpr depute_dtype dtype_of<bool> = DEPUTE_BOOL;
template <>
inline constexpr depute_dtype dtype_of<uint8_t> = DEPUTE_UINT8;
template <>
inline constexpr depute_dtype dtype_of<int8_t> = DEPUTE_INT8;
template <>
inline constexpr depute_dtype dtype_of<uint16_t> = DEPUTE_UINT16;
template <>
inline constexpr depute_dtype dtype_of<int16_t> = DEPUTE_INT16;
template <>
inline constexpr depute_dtype dtype_of<int32_t> = DEPUTE_INT32;
template <>
inline constexpr depute_dtype dtype_of<int64_t> = DEPUTE_INT64;
template <>
inline constexpr depute_dtype dtype_of<float> = DEPUTE_FLOAT32;
template <>
inline constexpr depute_dtype dtype_of<double> = DEPUTE_FLOAT64;

// Makes an input that points at the caller's dense, row-major memory, without a copy.
inline depute_argument tensor(const void* data, depute_dtype dtype,
                              const std::vector<int64_t>& sizes) {
  depute_argument input{};
  input.kind = DEPUTE_TENSOR;
  input.dtype = dtype;
  input.data = const_cast<void*>(data);
  if (sizes.size() > DEPUTE_MAX_RANK) throw Error(DEPUTE_INVALID_ARGUMENT, "too many dimensions");
  for (int64_t size : sizes) input.sizes[input.rank++] = size;
  return input;
}

template <class T>
depute_argument tensor(const T* data, const std::vector<int64_t>& sizes) {
  static_assert(dtype_of<T> >= 0, "name the dtype of this element type");
  return tensor(data, dtype_of<T>, sizes);
}

inline size_t element_count(const depute_argument& tensor) {
  size_t count = 1;
  for (int32_t dim = 0; dim < tensor.rank; ++dim) count *= tensor.sizes[dim];
  return count;
}

// An output of a run. It owns its data, and so stays valid after later runs.
class Output : public depute_argument {
 public:
  std::vector<int64_t> shape() const { return {sizes, sizes + rank}; }
  size_t size() const { return element_count(*this); }

  template <class T>
  const T* as() const {
    if (kind == DEPUTE_TENSOR && dtype == dtype_of<T>) return static_cast<const T*>(data);
    throw Error(DEPUTE_INVALID_ARGUMENT,
                std::string("the output is not a tensor of ") + depute_dtype_name(dtype_of<T>));
  }

 private:
  friend class Module;
  std::shared_ptr<char[]> memory_;
};

// A loaded .pte file. Threads may share a Module; their runs are serialized.
class Module {
 public:
  explicit Module(const std::string& path, const depute_load_options* options = nullptr) {
    depute_module* module = nullptr;
    check(depute_load(path.c_str(), options, &module));
    module_.reset(module);
  }
  // Takes ownership of a module from `depute_load_fd` or `depute_load_bytes`.
  explicit Module(depute_module* module) { module_.reset(module); }

  depute_module* handle() const { return module_.get(); }

  std::vector<std::string> methods() const {
    std::vector<std::string> names;
    while (const char* name = depute_method_name(handle(), names.size())) names.push_back(name);
    return names;
  }

  std::vector<Output> run(const std::vector<depute_argument>& inputs,
                          const std::string& method = "forward") {
    size_t input_count = 0, output_count = 0;
    check(depute_method_arity(handle(), method.c_str(), &input_count, &output_count));
    std::vector<depute_argument> slots(output_count);
    std::vector<Output> outputs(output_count);
    for (size_t i = 0; i < output_count; ++i) {
      check(depute_describe_output(handle(), method.c_str(), i, &slots[i]));
      if (slots[i].kind != DEPUTE_TENSOR) continue;
      // The extra byte avoids a capacity of 0, which would ask for the module's own memory.
      slots[i].capacity = element_count(slots[i]) * depute_dtype_size(slots[i].dtype) + 1;
      outputs[i].memory_.reset(new char[slots[i].capacity]);
      slots[i].data = outputs[i].memory_.get();
    }
    check(depute_run(handle(), method.c_str(), inputs.data(), inputs.size(), slots.data(),
                     slots.size()));
    for (size_t i = 0; i < output_count; ++i) static_cast<depute_argument&>(outputs[i]) = slots[i];
    return outputs;
  }

  void cancel() { depute_cancel(handle()); }
  void reset() { check(depute_reset(handle())); }
  void seed(uint64_t seed) { depute_seed(handle(), seed); }

 private:
  std::unique_ptr<depute_module, void (*)(depute_module*)> module_{nullptr, depute_free};
};

}  // namespace v1
}  // namespace depute
