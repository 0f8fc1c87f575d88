#include "feature.hpp"

#include "foundation.hpp"
#include "multi_array.hpp"

namespace depute::coreml {
namespace {

// Values of MLMultiArrayShapeConstraintType.
constexpr NSInteger kEnumeratedShapes = 2, kRangedShapes = 3;

// Core ML has no rank 0, so a scalar has the shape [1] there.
View view_of(const depute_tensor& tensor) {
  const Shape shape = tensor.rank ? Shape(tensor.sizes, tensor.sizes + tensor.rank) : Shape{1};
  return dense_view(tensor.data, tensor.dtype, shape);
}

View view_of(const depute_value& value) {
  if (value.kind == DEPUTE_TENSOR) return view_of(*value.as.tensor);
  require(value.kind == DEPUTE_INT || value.kind == DEPUTE_BOOLEAN || value.kind == DEPUTE_REAL,
          "an input is neither a tensor nor a number");
  void* number = &const_cast<depute_value&>(value).as;
  return dense_view(number, value.kind == DEPUTE_REAL ? DEPUTE_FLOAT64 : DEPUTE_INT64, {1});
}

// Writes a shape as Python writes a tuple.
std::string tuple_of(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace

Feature::Feature(Id descriptions, const std::string& name)
    : name_(Object::retain(ns_string(name))),
      description_(Object::retain(send::object_for(descriptions, name_))) {
  require(description_ && constraint(), "the blob is damaged: its model has no array named ", name);
  dtype_ = dtype_of(send::data_type(constraint()));
  shape_ = from_ns_numbers(send::shape(constraint()));
}

Id Feature::constraint() const { return send::multi_array_constraint(description_); }

std::vector<Shape> Feature::enumerated_shapes() const {
  const Id allowed = send::shape_constraint(constraint());
  std::vector<Shape> shapes;
  if (send::type(allowed) != kEnumeratedShapes) return shapes;
  for (Id shape : from_ns_array(send::enumerated_shapes(allowed))) {
    shapes.push_back(from_ns_numbers(shape));
  }
  return shapes;
}

bool Feature::is_flexible() const {
  return send::type(send::shape_constraint(constraint())) == kRangedShapes ||
         enumerated_shapes().size() > 1;
}

void Feature::refuse(const Shape& shape) const {
  const std::string given = from_ns_string(name_) + " has the shape " + tuple_of(shape);
  std::vector<std::string> listed;
  for (const Shape& each : enumerated_shapes()) listed.push_back(tuple_of(each));
  if (listed.size() > 1)
    fail(DEPUTE_INVALID_ARGUMENT, given, ", but enumerated_shapes gave ", listed);
  fail(DEPUTE_INVALID_ARGUMENT, given, ", but Core ML takes ",
       from_ns_string(send::description(description_)));
}

Id Feature::bind(const depute_value& input) {
  View view = view_of(input);
  if (element_count(view.shape) == 0) refuse(view.shape);
  if (view.dtype != dtype_) {
    staging_.resize(element_count(view.shape) * element_size(dtype_));
    const View converted = dense_view(staging_.data(), dtype_, view.shape);
    convert(view, converted);
    view = converted;
  }
  const Id value = send::feature_value_with_array(class_named("MLFeatureValue"), wrap_array(view));
  if (!send::is_allowed_value(description_, value)) refuse(view.shape);
  return value;
}

Object Feature::backing_for(const depute_tensor& output) const {
  const View view = view_of(output);
  return view.dtype == dtype_ && view.shape == shape_ ? wrap_array(view) : Object();
}

void Feature::collect(Id prediction, Id backing, depute_tensor& output,
                      const depute_host* host) const {
  const Id array = send::multi_array_value(send::feature_value_for(prediction, name_));
  if (!array) fail(DEPUTE_BACKEND_FAILED, "Core ML gave no array for ", from_ns_string(name_));
  // `backing` is the output buffer that Core ML was asked to write into, and which it may ignore.
  // If Core ML returned that same object, the result is already in place.
  if (array == backing) return;
  read_array(array, [&](const View& result) {
    const bool is_scalar = output.rank == 0 && element_count(result.shape) == 1;
    check_host(
        host->resize(host, &output, result.shape.data(), is_scalar ? 0 : result.shape.size()));
    const View target = dense_view(output.data, output.dtype, result.shape);
    const bool is_in_place = result.data == target.data && result.strides == target.strides;
    if (!is_in_place) convert(result, target);
  });
}

}  // namespace depute::coreml
