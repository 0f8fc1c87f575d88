#include "runtime/python/arrays.hpp"

#include <algorithm>

#include "kernels/support/dtype.hpp"
#include "runtime/python/device_tensor.hpp"
#include "runtime/strided_copy.hpp"

namespace depute {
namespace {

struct DTypeCodes {
  depute_dtype dtype;
  int numpy_number;
  int dlpack_code;
};

using Api = py::detail::npy_api;
constexpr int kNumpyHalf = 23;
constexpr DTypeCodes kDTypeCodes[] = {
    {DEPUTE_FLOAT32, Api::NPY_FLOAT_, 2},  {DEPUTE_INT64, Api::NPY_INT64_, 0},
    {DEPUTE_BOOL, Api::NPY_BOOL_, 6},      {DEPUTE_UINT8, Api::NPY_UINT8_, 1},
    {DEPUTE_INT8, Api::NPY_INT8_, 0},      {DEPUTE_INT16, Api::NPY_INT16_, 0},
    {DEPUTE_INT32, Api::NPY_INT32_, 0},    {DEPUTE_UINT16, Api::NPY_UINT16_, 1},
    {DEPUTE_FLOAT16, kNumpyHalf, 2},       {DEPUTE_FLOAT64, Api::NPY_DOUBLE_, 2},
    {DEPUTE_BFLOAT16, Api::NPY_FLOAT_, 4}, {DEPUTE_COMPLEX64, Api::NPY_CFLOAT_, 5},
};

std::string text_of(py::handle object) { return py::str(object); }

// Returns the first dtype whose codes satisfy `matches`, or -1.
template <class Matches>
depute_dtype find_dtype(Matches matches) {
  const DTypeCodes* found = std::find_if(std::begin(kDTypeCodes), std::end(kDTypeCodes), matches);
  return found == std::end(kDTypeCodes) ? -1 : found->dtype;
}

// The entries of NumPy's C API that every run needs. They are looked up here, because pybind11's
// own lookup parses NumPy's version, which takes twice as long as the rest of a small model's first
// run.
struct NumPy {
  PyTypeObject* array_type;
  decltype(Api::PyArray_DescrFromType_) describe;
  decltype(Api::PyArray_NewFromDescr_) make_array;
};

const NumPy& numpy() {
  static NumPy api = {};  // guarded by the GIL
  if (api.array_type) return api;
  const py::module_ package = py::module_::import("numpy");
  const bool is_old = text_of(package.attr("__version__")).rfind("1.", 0) == 0;
  const py::capsule capsule =
      package.attr(is_old ? "core" : "_core").attr("multiarray").attr("_ARRAY_API");
  void** table = capsule.get_pointer<void*>();
  return api = {static_cast<PyTypeObject*>(table[2]),
                reinterpret_cast<decltype(api.describe)>(table[45]),
                reinterpret_cast<decltype(api.make_array)>(table[94])};
}

// With null `data`, the array allocates its own memory. This calls NumPy directly, because
// py::array's constructor allocates vectors for the shape and the strides.
py::array make_array(const Tensor& tensor, void* data, int flags) {
  const DTypeCodes* codes = kDTypeCodes;
  while (codes->dtype != tensor.dtype) ++codes;
  Py_intptr_t sizes[kMaxRank];
  std::copy_n(tensor.sizes, tensor.rank, sizes);
  const NumPy& api = numpy();
  auto array = py::reinterpret_steal<py::array>(
      api.make_array(api.array_type, api.describe(codes->numpy_number), tensor.rank, sizes, nullptr,
                     data, flags, nullptr));
  if (!array) throw py::error_already_set();
  return array;
}

// The start of DLPack's DLManagedTensor.
struct DLTensor {
  void* data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *sizes, *strides;
  uint64_t byte_offset;
};

}  // namespace

py::str to_text(std::string_view text) {
  return py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

void check(Status status, const Message& message) {
  if (status.ok()) return;
  const py::object fail = py::module_::import("depute.runtime.adapter").attr("fail");
  fail(status.code, to_text(message.text()), message.from_backend);
}

void raise_error(const char* error, const std::string& message) {
  PyErr_SetObject(py::module_::import("depute.errors").attr(error).ptr(), to_text(message).ptr());
  throw py::error_already_set();
}

py::array view_of(const Tensor& tensor, bool writable) {
  return make_array(tensor, tensor.data, writable ? +Api::NPY_ARRAY_WRITEABLE_ : 0);
}

py::object to_python(const Value& value) {
  switch (value.kind) {
    case DEPUTE_INT:
      return py::int_(value.as.integer);
    case DEPUTE_BOOLEAN:
      return py::bool_(value.as.integer);
    case DEPUTE_REAL:
      return py::float_(value.as.real);
    case DEPUTE_STRING:
      return to_text({value.as.string, value.length});
    case DEPUTE_LIST: {
      py::list items;
      for (const Value* item : Values(value.as.items, value.length)) {
        // No operator takes nested lists, and in a damaged file a list could contain itself.
        items.append(item->kind == DEPUTE_LIST ? py::none() : to_python(*item));
      }
      return items;
    }
    case DEPUTE_TENSOR: {
      const Tensor& tensor = tensor_of(value);
      py::array array = make_array(tensor, nullptr, 0);
      const DType shown = tensor.type() == DType::kBFloat16 ? DType::kFloat32 : tensor.type();
      convert(tensor.data, tensor.type(), array.mutable_data(), shown, tensor.numel());
      return array;
    }
  }
  return py::none();
}

std::string Borrowed::read_array(py::array array, depute_dtype wanted, depute_argument& argument) {
  const py::dtype dtype = array.dtype();
  argument.dtype =
      find_dtype([&](const DTypeCodes& s) { return s.numpy_number == dtype.normalized_num(); });
  if (argument.dtype < 0 && text_of(dtype) == "bfloat16") argument.dtype = DEPUTE_BFLOAT16;
  if (argument.dtype < 0) return "has the dtype " + text_of(dtype);
  if (array.ndim() > kMaxRank) return "has " + std::to_string(array.ndim()) + " dimensions";

  rounded_ = wanted == DEPUTE_BFLOAT16 && argument.dtype == DEPUTE_FLOAT32;
  py::ssize_t item = element_size(static_cast<DType>(argument.dtype));
  bool readable = dtype.byteorder() != '>' && !rounded_;
  for (py::ssize_t dim = 0; dim < array.ndim(); ++dim) readable &= array.strides(dim) % item == 0;
  if (!readable) {
    original_ = array;
    array = array.attr("astype")(dtype.attr("newbyteorder")("="), "C");
  }
  if (rounded_) {
    py::array bits = py::module_::import("numpy").attr("empty")(array.attr("shape"), "uint16");
    convert(array.data(), DType::kFloat32, bits.mutable_data(), DType::kBFloat16, array.size());
    array = bits;
    argument.dtype = DEPUTE_BFLOAT16, item = sizeof(uint16_t);
  }
  argument.rank = array.ndim();
  for (int32_t dim = 0; dim < argument.rank; ++dim) {
    argument.sizes[dim] = array.shape(dim);
    strides_[dim] = array.strides(dim) / item;
  }
  argument.strides = strides_;
  argument.data = const_cast<void*>(array.data());
  keep_ = std::move(array);
  return {};
}

std::string Borrowed::read_dlpack(py::handle object, depute_argument& argument) {
  auto source = py::reinterpret_borrow<py::object>(object);
  // Detach and resolve a torch tensor first. torch will not export a tensor that requires a
  // gradient, and DLPack cannot express torch's lazy negation and conjugation.
  if (py::hasattr(source, "resolve_neg")) {
    if (source.attr("requires_grad").cast<bool>()) source = source.attr("detach")();
    source = source.attr("resolve_neg")().attr("resolve_conj")();
  }
  keep_ = source.attr("__dlpack__")();
  const auto* tensor = static_cast<DLTensor*>(PyCapsule_GetPointer(keep_.ptr(), "dltensor"));
  if (!tensor) throw py::error_already_set();
  if (tensor->device_type != 1) return "is not in the CPU's memory";
  argument.dtype = find_dtype([&](const DTypeCodes& s) {
    return s.dlpack_code == tensor->code &&
           8 * element_size(static_cast<DType>(s.dtype)) == tensor->bits;
  });
  if (argument.dtype < 0 || tensor->lanes != 1) {
    return "has the dtype " + text_of(py::getattr(source, "dtype", py::none()));
  }
  if (tensor->rank > kMaxRank) return "has " + std::to_string(tensor->rank) + " dimensions";
  argument.rank = tensor->rank;
  std::copy_n(tensor->sizes, tensor->rank, argument.sizes);
  argument.strides = tensor->strides;
  argument.data = static_cast<char*>(tensor->data) + tensor->byte_offset;
  return {};
}

std::string Borrowed::read(py::handle object, depute_dtype wanted, bool written,
                           depute_argument& argument) {
  argument.kind = DEPUTE_TENSOR;
  if (PyObject_TypeCheck(object.ptr(), numpy().array_type)) {
    const auto array = py::reinterpret_borrow<py::array>(object);
    if (written && !array.writeable()) return "is read-only, though the model writes to it";
    return read_array(array, wanted, argument);
  }
  if (py::isinstance<DeviceTensor>(object)) {
    argument = object.cast<const DeviceTensor&>().argument;
    return {};
  }
  if (py::hasattr(object, "__dlpack__")) {
    if (written && py::hasattr(object, "is_neg") &&
        (object.attr("is_neg")().cast<bool>() || object.attr("is_conj")().cast<bool>())) {
      return "is a negated or conjugated view, though the model writes to it";
    }
    try {
      return read_dlpack(object, argument);
    } catch (py::error_already_set& error) {
      if (!error.matches(PyExc_Exception)) throw;
      return "cannot be read through DLPack (" + text_of(error.value()) + ")";
    }
  }
  if (py::hasattr(object, "__array_interface__") && py::hasattr(object, "item")) {
    // A NumPy scalar serves as a 0-d tensor or as a number.
    if (wanted < 0) return read(object.attr("item")(), wanted, written, argument);
    return read_array(py::array::ensure(object), wanted, argument);
  }
  if (object.is_none()) {
    argument.kind = DEPUTE_NONE;
  } else if (py::isinstance<py::int_>(object)) {
    int overflow = 0;
    argument.kind = py::isinstance<py::bool_>(object) ? DEPUTE_BOOLEAN : DEPUTE_INT;
    argument.integer = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    if (overflow) return "does not fit 64 bits";
  } else if (py::isinstance<py::float_>(object)) {
    argument.kind = DEPUTE_REAL;
    argument.real = object.cast<double>();
  } else if (py::isinstance<py::str>(object)) {
    argument.kind = DEPUTE_STRING;
    keep_ = object.attr("encode")("utf-8", "replace");
    argument.string = PyBytes_AsString(keep_.ptr());
    if (object.contains(py::str("\0", 1))) return "is a string with a null character";
  } else {
    return "is of the type " + text_of(py::type::handle_of(object).attr("__name__"));
  }
  return {};
}

void Borrowed::finish_write() const {
  if (!original_) return;
  py::object result = keep_;
  if (rounded_) result = (keep_.attr("astype")("uint32") << py::int_(16)).attr("view")("float32");
  original_[py::ellipsis()] = result;
}

Status fill_from_python(const depute_host* host, py::handle array, Value& output) {
  Borrowed borrowed;
  depute_argument given{};
  const depute_dtype wanted = output.kind == DEPUTE_TENSOR ? output.as.tensor->dtype : -1;
  std::string problem = borrowed.read(array, wanted, false, given);
  if (problem.empty() && is_number(output) && is_number({given.kind, 0, {}})) {
    output = value_of(given.kind == DEPUTE_REAL ? Scalar::of_real(given.real)
                                                : Scalar{given.kind, given.integer, 0});
    return {};
  }
  if (problem.empty() && given.kind != DEPUTE_TENSOR) problem = "is " + text_of(array);
  if (problem.empty() && given.dtype != wanted) {
    problem = std::string("has the dtype ") + dtype_name(static_cast<DType>(given.dtype));
  }
  if (!problem.empty()) {
    problem = "an output " + problem + ", but an array of " +
              dtype_name(static_cast<DType>(wanted)) + " was expected";
    return {host->fail(host, DEPUTE_BACKEND_FAILED, problem.c_str())};
  }
  if (host->resize(host, output.as.tensor, given.sizes, given.rank)) return {DEPUTE_BACKEND_FAILED};
  Tensor& tensor = tensor_of(output);
  gather(given.data, given.strides, tensor.shape(), element_size(tensor.type()), tensor.data);
  return {};
}

}  // namespace depute
