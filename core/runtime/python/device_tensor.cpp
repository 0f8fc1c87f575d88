#include "runtime/python/device_tensor.hpp"

#include <pybind11/stl.h>

#include "runtime/python/arrays.hpp"
#include "runtime/python/bindings.hpp"
#include "runtime/strided_copy.hpp"

namespace depute {
namespace {

Tensor tensor_in(const depute_argument& argument, void* data) {
  return {{data, argument.sizes, argument.rank, argument.dtype}};
}

DeviceTensor allocate(const py::capsule& module, const char* backend, depute_dtype dtype,
                      const std::vector<int64_t>& sizes) {
  DeviceTensor tensor;
  depute_argument& argument = tensor.argument;
  argument.kind = DEPUTE_DEVICE_TENSOR;
  argument.dtype = dtype;
  argument.rank = sizes.size();
  std::copy(sizes.begin(), sizes.end(), argument.sizes);
  auto* handle = module.get_pointer<depute_module>();
  depute_buffer* buffer = nullptr;
  const size_t size = tensor_in(argument, nullptr).nbytes();
  call_api_unlocked([&] { return depute_buffer_allocate(handle, backend, size, &buffer); });
  tensor.buffer.reset(buffer);
  argument.data = buffer;
  return tensor;
}

void write(DeviceTensor& tensor, const py::object& array) {
  Borrowed borrowed;
  depute_argument given{};
  const std::string problem = borrowed.read(array, tensor.argument.dtype, false, given);
  if (!problem.empty() || given.kind != DEPUTE_TENSOR || given.dtype != tensor.argument.dtype) {
    raise_error("InputError", std::string("a device tensor of ") +
                                  depute_dtype_name(tensor.argument.dtype) +
                                  " needs an array of that dtype in host memory");
  }
  Tensor source = tensor_in(given, given.data);
  std::vector<char> dense;
  if (!is_row_major(source.shape(), given.strides)) {
    dense.resize(source.nbytes());
    gather(given.data, given.strides, source.shape(), element_size(source.type()), dense.data());
    source.data = dense.data();
  }
  call_api_unlocked(
      [&] { return depute_buffer_write(tensor.buffer.get(), source.data, source.nbytes()); });
  tensor.argument.rank = given.rank;
  std::copy_n(given.sizes, given.rank, tensor.argument.sizes);
}

py::object read(const DeviceTensor& tensor) {
  const depute_argument argument = tensor.argument;
  std::vector<char> bytes(tensor_in(argument, nullptr).nbytes());
  call_api_unlocked(
      [&] { return depute_buffer_read(tensor.buffer.get(), bytes.data(), bytes.size()); });
  Tensor host = tensor_in(argument, bytes.data());
  Value value{DEPUTE_TENSOR, 0, {}};
  value.as.tensor = &host;
  return to_python(value);
}

}  // namespace

void bind_device_tensor(py::module_& module) {
  py::class_<DeviceTensor>(module, "DeviceTensor")
      .def(py::init(&allocate))
      .def("_write", write)
      .def("_read", read)
      .def("_sizes",
           [](const DeviceTensor& t) {
             return std::vector(t.argument.sizes, t.argument.sizes + t.argument.rank);
           })
      .def("_dtype", [](const DeviceTensor& t) { return depute_dtype_name(t.argument.dtype); })
      .def("_handle", [](const DeviceTensor& t) {
        return reinterpret_cast<uintptr_t>(depute_buffer_handle(t.buffer.get()));
      });
}

}  // namespace depute
