#include "multi_array.hpp"

#include "foundation.hpp"

namespace depute::coreml {
namespace {

// The values of MLMultiArrayDataType.
constexpr std::pair<NSInteger, depute_dtype> kDataTypes[] = {{0x10000 | 16, DEPUTE_FLOAT16},
                                                             {0x10000 | 32, DEPUTE_FLOAT32},
                                                             {0x10000 | 64, DEPUTE_FLOAT64},
                                                             {0x20000 | 8, DEPUTE_INT8},
                                                             {0x20000 | 32, DEPUTE_INT32}};

NSInteger data_type_of(depute_dtype dtype) {
  for (const auto& [theirs, ours] : kDataTypes) {
    if (ours == dtype) return theirs;
  }
  fail(DEPUTE_UNSUPPORTED, "Core ML has no arrays of the dtype number ", dtype);
}

View checked_view(Id array, const void* bytes, NSInteger size, Id strides) {
  const View view = {const_cast<void*>(bytes), dtype_of(send::data_type(array)),
                     from_ns_numbers(send::shape(array)), from_ns_numbers(strides)};
  if (view.strides.size() != view.shape.size() || extent(view) > static_cast<size_t>(size)) {
    fail(DEPUTE_BACKEND_FAILED, "Core ML gave an array with the shape ", view.shape,
         " and the strides ", view.strides, " in only ", size, " bytes");
  }
  return view;
}

}  // namespace

depute_dtype dtype_of(NSInteger data_type) {
  for (const auto& [theirs, ours] : kDataTypes) {
    if (theirs == data_type) return ours;
  }
  fail(DEPUTE_UNSUPPORTED, "the model has arrays of the unknown type ", data_type,
       "; upgrade depute-coreml");
}

Object wrap_array(const View& view) {
  const Id shape = ns_numbers(view.shape), strides = ns_numbers(view.strides);
  const NSInteger data_type = data_type_of(view.dtype);
  Id error = nullptr;
  Object array = Object::adopt(send::init_with_data(send::alloc(class_named("MLMultiArray")),
                                                    view.data, shape, data_type, strides,
                                                    /*deallocator=*/nullptr, &error));
  if (!array) fail(DEPUTE_BACKEND_FAILED, "Core ML cannot make an array: ", describe_error(error));
  return array;
}

void read_array(Id array, const std::function<void(const View&)>& use) {
  BytesHandler::lend([&](const BytesHandler* handler) { send::get_bytes(array, handler); },
                     [&](const void* bytes, NSInteger size) {
                       use(checked_view(array, bytes, size, send::strides(array)));
                     });
}

void write_array(Id array, const std::function<void(const View&)>& use) {
  // Core ML may move the array to a buffer with other strides, so it passes those to the handler.
  MutableBytesHandler::lend(
      [&](const MutableBytesHandler* handler) { send::get_mutable_bytes(array, handler); },
      [&](void* bytes, NSInteger size, Id strides) {
        use(checked_view(array, bytes, size, strides));
      });
}

}  // namespace depute::coreml
