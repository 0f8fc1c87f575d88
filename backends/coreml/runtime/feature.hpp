// Binds tensors to a Core ML model's inputs and outputs, which Core ML calls features.
#pragma once

#include <string>

#include "objc.hpp"
#include "view.hpp"

namespace depute::coreml {

class Feature {
 public:
  // Looks `name` up in an NSDictionary of MLFeatureDescriptions.
  Feature(Id descriptions, const std::string& name);

  Id name() const { return name_; }
  // Whether the model takes this input in more than one shape.
  bool is_flexible() const;

  // Returns an input's MLFeatureValue, which shares the tensor's memory if the dtypes match.
  Id bind(const depute_value& input);
  // Returns an output backing: an MLMultiArray over the output's memory, for Core ML to write its
  // result into. Returns null if the result has another dtype or shape.
  Object backing_for(const depute_tensor& output) const;
  // Sets an output from the MLFeatureProvider of a prediction.
  void collect(Id prediction, Id backing, depute_tensor& output, const depute_host* host) const;

 private:
  Id constraint() const;
  std::vector<Shape> enumerated_shapes() const;
  [[noreturn]] void refuse(const Shape& shape) const;

  Object name_, description_;
  depute_dtype dtype_;
  // An output's shape, which is empty if it varies.
  Shape shape_;
  // An input's elements, if they had to be converted.
  std::vector<char> staging_;
};

}  // namespace depute::coreml
