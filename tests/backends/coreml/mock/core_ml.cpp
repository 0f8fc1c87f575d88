// The classes of Core ML. Where Apple's documentation leaves a choice, the mock makes the awkward
// one: rows are padded, a handler's memory is freed when it returns, and inputs outlive their run.
#include <algorithm>
#include <cstring>
#include <sstream>

#include "client.hpp"
#include "foundation.hpp"

namespace mock {
namespace {

constexpr NSInteger kFloat16 = 0x10000 | 16, kFloat32 = 0x10000 | 32, kDouble = 0x10000 | 64,
                    kInt32 = 0x20000 | 32;
constexpr NSInteger kErrorGeneric = 0, kErrorFeatureType = 1, kErrorIo = 3;
constexpr NSInteger kConstraintEnumerated = 2, kConstraintRange = 3;

Sizes parse_sizes(const std::string& text) {
  Sizes sizes;
  std::istringstream words(text);
  for (int64_t size; words >> size;) sizes.push_back(size);
  return sizes;
}

std::string print_sizes(const Sizes& sizes) {
  std::string text;
  for (int64_t size : sizes) text += std::to_string(size) + " ";
  return text;
}

struct MLMultiArray : NSObject {
  NSInteger type = 0;
  Sizes shape, strides;
  // The backend's memory, or else null if the elements are in `own`.
  char* wrapped = nullptr;
  std::vector<char> own;

  size_t item_size() const { return (type & 0xFF) / 8; }
  size_t count() const {
    size_t count = 1;
    for (int64_t size : shape) count *= size;
    return count;
  }
  char* element(size_t index) {
    size_t offset = 0;
    for (size_t dim = shape.size(); dim-- > 0; index /= shape[dim]) {
      offset += index % shape[dim] * strides[dim];
    }
    return (wrapped ? wrapped : own.data()) + offset * item_size();
  }
  bool has_dense_rows() const { return strides.back() == 1; }
  std::string gather() {
    std::string dense;
    const size_t run = has_dense_rows() ? shape.back() : 1;
    for (size_t i = 0; i < count(); i += run) dense.append(element(i), run * item_size());
    return dense;
  }
  void scatter(const std::string& dense) {
    const size_t run = has_dense_rows() ? shape.back() : 1, size = item_size();
    for (size_t i = 0; i < count(); i += run) std::memcpy(element(i), &dense[i * size], run * size);
  }
  // Moves the elements to new memory in which each row is followed by `padding` unused elements.
  void store(const std::string& dense, int64_t padding) {
    strides.assign(shape.size(), 1);
    int64_t size = shape.back() + padding;
    for (size_t dim = shape.size() - 1; dim-- > 0; size *= shape[dim]) strides[dim] = size;
    own = std::vector<char>(size * item_size(), '\xFF');
    wrapped = nullptr;
    scatter(dense);
  }
};

Ref<MLMultiArray> make_array(NSInteger type, const Sizes& shape, std::string dense) {
  const auto array = std::make_shared<MLMultiArray>();
  array->type = type;
  array->shape = shape;
  dense.resize(array->count() * array->item_size());
  array->store(dense, 3);
  return array;
}

struct MLFeatureValue : NSObject {
  Ref<MLMultiArray> array;
};

Ref<MLFeatureValue> make_value(Ref<MLMultiArray> array) {
  const auto value = std::make_shared<MLFeatureValue>();
  value->array = array;
  return value;
}

struct MLDictionaryFeatureProvider : NSObject {
  std::map<std::string, Ref<MLFeatureValue>> values;
};

struct MLMultiArrayShapeConstraint : NSObject {
  NSInteger type = 1;
  // The enumerated shapes, or the lowest and the highest sizes.
  std::vector<Sizes> shapes;

  bool allows(const Sizes& shape) const {
    if (type == kConstraintEnumerated) return std::count(shapes.begin(), shapes.end(), shape);
    if (type != kConstraintRange) return true;
    const auto is_within = [](const Sizes& low, const Sizes& high) {
      return std::equal(low.begin(), low.end(), high.begin(), high.end(), std::less_equal<>());
    };
    return is_within(shapes[0], shape) && is_within(shape, shapes[1]);
  }
};

struct MLMultiArrayConstraint : NSObject {
  NSInteger type = 0;
  Sizes shape;
  Ref<MLMultiArrayShapeConstraint> shapes = std::make_shared<MLMultiArrayShapeConstraint>();
};

struct MLFeatureDescription : NSObject {
  Ref<MLMultiArrayConstraint> constraint = std::make_shared<MLMultiArrayConstraint>();

  bool allows(const MLMultiArray& array) const {
    return array.type == constraint->type && constraint->shapes->allows(array.shape);
  }
};

struct MLModelDescription : NSObject {
  // The keys are "input", "output" and "state".
  std::map<std::string, std::map<std::string, Ref<MLFeatureDescription>>> features;

  Ref<NSDictionary> by_name(const char* role) {
    const auto dictionary = std::make_shared<NSDictionary>();
    dictionary->items.insert(features[role].begin(), features[role].end());
    return dictionary;
  }
};

struct MLModelConfiguration : NSObject {
  NSInteger units = 2;
};

struct MLPredictionOptions : NSObject {
  std::map<std::string, Ref<MLMultiArray>> backings;
};

struct MLModel : NSObject {
  MLModel() { ++loaded_models; }
  ~MLModel() override {
    --loaded_models;
    log("unload");
  }

  std::string path;
  Ref<MLModelDescription> description = std::make_shared<MLModelDescription>();
  // Core ML may release a run's inputs long after the run.
  Ref<NSObject> last_inputs;
};

struct MLState : NSObject {
  const MLModel* model = nullptr;
  std::map<std::string, Ref<MLMultiArray>> buffers;
};

struct ModelError {
  NSInteger code;
  std::string message;
};

// Runs the body of a method that returns nil and sets an NSError when it fails.
template <class Body>
auto with_error(NSObject** out, Body body) -> decltype(body()) {
  const auto error = std::make_shared<NSError>();
  error->domain = "com.apple.CoreML";
  try {
    if (fault().empty()) return body();
    error->underlying = std::make_shared<NSError>();
    error->underlying->domain = "MockDomain";
    error->underlying->message = "The cause";
    throw ModelError{std::stol(fault()), "The mock failed here"};
  } catch (const ModelError& failure) {
    error->code = failure.code, error->message = failure.message;
  } catch (const ServerError& failure) {
    error->code = kErrorGeneric, error->message = failure.message;
  }
  if (out) *out = autorelease(error);
  return nullptr;
}

Ref<MLModel> load_model(const std::string& path, NSInteger units) {
  Fields rows;
  try {
    rows = ask({"describe", path});
  } catch (const ServerError& failure) {
    throw ModelError{kErrorIo, failure.message};
  }
  log("load " + std::to_string(units));
  const auto model = std::make_shared<MLModel>();
  model->path = path;
  // Each row is a role, a name, a data type, a shape, a constraint's type and that one's shapes.
  for (auto row = rows.begin(); row != rows.end(); row += 6) {
    const auto feature = std::make_shared<MLFeatureDescription>();
    MLMultiArrayConstraint& constraint = *feature->constraint;
    constraint.type = std::stol(row[2]);
    constraint.shape = parse_sizes(row[3]);
    constraint.shapes->type = std::stol(row[4]);
    std::istringstream lines(row[5]);
    for (std::string line; std::getline(lines, line);) {
      constraint.shapes->shapes.push_back(parse_sizes(line));
    }
    model->description->features[row[0]][row[1]] = feature;
  }
  return model;
}

Ref<MLMultiArray> output_array(const std::string& name, Ref<MLMultiArray> result,
                               MLPredictionOptions& options) {
  const Ref<MLMultiArray> backing = options.backings[name];
  if (!backing || setting("COREML_MOCK_BACKINGS") == "ignore") return result;
  expect(backing->type == result->type && backing->shape == result->shape,
         "the backing of " + name + " does not match the result");
  backing->scatter(result->gather());
  log("backing " + name);
  return backing;
}

Ref<NSObject> predict(MLModel& model, Ref<MLDictionaryFeatureProvider> inputs, MLState* state,
                      MLPredictionOptions& options) {
  auto& features = model.description->features;
  expect(state ? state->model == &model : features["state"].empty(),
         "a model with state needs an MLState that it made itself");
  if (!options.backings.empty() && setting("COREML_MOCK_BACKINGS") == "refuse") {
    log("refused");
    throw ModelError{kErrorGeneric, "The output backing cannot be used"};
  }
  Fields request = {"predict", model.path};
  const auto add = [&](const std::string& name, MLMultiArray& array) {
    request.insert(request.end(),
                   {name, std::to_string(array.type), print_sizes(array.shape), array.gather()});
  };
  for (const auto& [name, description] : features["input"]) {
    const Ref<MLFeatureValue> value = inputs->values[name];
    if (!value || !description->allows(*value->array)) {
      throw ModelError{kErrorFeatureType, "The feature " + name + " is missing or not allowed"};
    }
    log("input " + std::to_string(reinterpret_cast<Word>(value->array->wrapped)));
    add(name, *value->array);
  }
  for (const auto& [name, description] : features["state"]) add(name, *state->buffers.at(name));
  model.last_inputs = inputs;

  const Fields rows = ask(request);
  const auto outputs = std::make_shared<MLDictionaryFeatureProvider>();
  for (auto row = rows.begin(); row != rows.end(); row += 4) {
    const Ref<MLMultiArray> array = make_array(std::stol(row[1]), parse_sizes(row[2]), row[3]);
    if (features["state"].count(row[0])) {
      state->buffers[row[0]] = array;
    } else {
      outputs->values[row[0]] = make_value(output_array(row[0], array, options));
    }
  }
  return outputs;
}

// clang-format off
void declare_arrays() {
  Interface<MLMultiArray>("MLMultiArray")
      .method("-initWithDataPointer:shape:dataType:strides:deallocator:error:",
              [](MLMultiArray& self, void* data, Ref<NSArray> shape, NSInteger type, Ref<NSArray> strides,
                 const BlockLiteral<void*>* deallocator, NSObject** error) {
        self.wrapped = static_cast<char*>(data);
        self.type = type;
        self.shape = numbers_of(*shape);
        self.strides = numbers_of(*strides);
        expect(data && !deallocator, "the array must borrow memory that the runtime owns");
        expect(self.count() && !self.shape.empty() && self.shape.size() == self.strides.size(),
               "the shape is empty, or does not match the strides");
        expect(type == kFloat32 || type == kDouble || type == kInt32 || (type == kFloat16 && ios_version() >= 16),
               "this version of iOS lacks the data type");
        return with_error(error, [&] { return self.shared_from_this(); });
      })
      .method("-dataType", [](MLMultiArray& self) { return self.type; })
      .method("-shape", [](MLMultiArray& self) { return make_numbers(self.shape); })
      .method("-strides", [](MLMultiArray& self) { return make_numbers(self.strides); })
      .method("-getBytesWithHandler:", [](MLMultiArray& self, const BlockLiteral<const void*, NSInteger>* handler) {
        expect(!self.wrapped, "an output was copied although its backing was used");
        const std::vector<char> copy = self.own;
        (*handler)(copy.data(), fault() == "short" ? 1 : copy.size());
      }, 15.4)
      .method("-getMutableBytesWithHandler:",
              [](MLMultiArray& self, const BlockLiteral<void*, NSInteger, NSObject*>* handler) {
        log("write");
        MLMultiArray moved = self;
        moved.store(self.gather(), 5);
        (*handler)(moved.own.data(), moved.own.size(), Lent(make_numbers(moved.strides)).pointer);
        self.scatter(moved.gather());
      }, 15.4);

  Interface<MLFeatureValue>("MLFeatureValue")
      .method("+featureValueWithMultiArray:", [](ClassObject&, Ref<MLMultiArray> array) { return make_value(array); })
      .method("-multiArrayValue", [](MLFeatureValue& self) { return self.array; });

  Interface<MLDictionaryFeatureProvider>("MLDictionaryFeatureProvider")
      .method("-initWithDictionary:error:",
              [](MLDictionaryFeatureProvider& self, Ref<NSDictionary> dictionary, NSObject** error) {
        for (const auto& [name, item] : dictionary->items) {
          self.values[name] = std::dynamic_pointer_cast<MLFeatureValue>(item);
          expect(self.values[name] != nullptr, "an input is not an MLFeatureValue");
        }
        return with_error(error, [&] { return self.shared_from_this(); });
      })
      .method("-featureValueForName:", [](MLDictionaryFeatureProvider& self, Ref<NSString> name) {
        return self.values[name->text];
      });

  Interface<MLState>("MLState")
      .method("-getMultiArrayForStateNamed:handler:",
              [](MLState& self, Ref<NSString> name, const BlockLiteral<NSObject*>* handler) {
        expect(self.buffers.count(name->text), "there is no state of that name");
        (*handler)(Lent(self.buffers[name->text]).pointer);
      }, 18);
}

void declare_descriptions() {
  Interface<MLModelDescription>("MLModelDescription")
      .method("-inputDescriptionsByName", [](MLModelDescription& self) { return self.by_name("input"); })
      .method("-outputDescriptionsByName", [](MLModelDescription& self) { return self.by_name("output"); })
      .method("-stateDescriptionsByName", [](MLModelDescription& self) { return self.by_name("state"); }, 18);

  Interface<MLFeatureDescription>("MLFeatureDescription")
      .method("-multiArrayConstraint", [](MLFeatureDescription& self) { return self.constraint; })
      .method("-isAllowedValue:", [](MLFeatureDescription& self, Ref<MLFeatureValue> value) -> BOOL {
        return self.allows(*value->array);
      });

  Interface<MLMultiArrayConstraint>("MLMultiArrayConstraint")
      .method("-dataType", [](MLMultiArrayConstraint& self) { return self.type; })
      .method("-shape", [](MLMultiArrayConstraint& self) { return make_numbers(self.shape); })
      .method("-shapeConstraint", [](MLMultiArrayConstraint& self) { return self.shapes; });

  Interface<MLMultiArrayShapeConstraint>("MLMultiArrayShapeConstraint")
      .method("-type", [](MLMultiArrayShapeConstraint& self) { return self.type; })
      .method("-enumeratedShapes", [](MLMultiArrayShapeConstraint& self) {
        expect(self.type == kConstraintEnumerated, "the constraint is not an enumeration");
        const auto shapes = std::make_shared<NSArray>();
        for (const Sizes& shape : self.shapes) shapes->items.push_back(make_numbers(shape));
        return shapes;
      });
}

void declare_models() {
  Interface<MLModelConfiguration>("MLModelConfiguration")
      .method("-setComputeUnits:", [](MLModelConfiguration& self, NSInteger units) {
        expect(units >= 0 && units <= (ios_version() >= 16 ? 3 : 2), "this version of iOS lacks those units");
        self.units = units;
      });

  Interface<MLPredictionOptions>("MLPredictionOptions")
      .method("-setOutputBackings:", [](MLPredictionOptions& self, Ref<NSDictionary> backings) {
        for (const auto& [name, item] : backings->items) {
          self.backings[name] = std::dynamic_pointer_cast<MLMultiArray>(item);
          expect(self.backings[name] != nullptr, "a backing is not an MLMultiArray");
        }
      }, 16);

  Interface<MLModel>("MLModel")
      .method("+compileModelAtURL:error:", [](ClassObject&, Ref<NSURL> source, NSObject** error) {
        log("compile");
        return with_error(error, [&] {
          return make_url(ask({"compile", source->path, std::to_string(ios_version())})[0]);
        });
      })
      .method("+compileModelAtURL:completionHandler:",
              [](ClassObject&, Ref<NSURL>, const BlockLiteral<NSObject*, NSObject*>*) {
        throw Violation{"the mock declares this method only for respondsToSelector:"};
      }, 16)
      .method("+modelWithContentsOfURL:configuration:error:",
              [](ClassObject&, Ref<NSURL> url, Ref<MLModelConfiguration> settings, NSObject** error) {
        return with_error(error, [&] { return load_model(url->path, settings->units); });
      })
      .method("-modelDescription", [](MLModel& self) { return self.description; })
      .method("-newState", [](MLModel& self) {
        const auto state = std::make_shared<MLState>();
        state->model = &self;
        for (const auto& [name, feature] : self.description->features["state"]) {
          state->buffers[name] = make_array(feature->constraint->type, feature->constraint->shape, "");
        }
        return state;
      }, 18)
      .method("-predictionFromFeatures:options:error:",
              [](MLModel& self, Ref<MLDictionaryFeatureProvider> inputs, Ref<MLPredictionOptions> options,
                 NSObject** error) {
        return with_error(error, [&] { return predict(self, inputs, nullptr, *options); });
      })
      .method("-predictionFromFeatures:usingState:options:error:",
              [](MLModel& self, Ref<MLDictionaryFeatureProvider> inputs, Ref<MLState> state,
                 Ref<MLPredictionOptions> options, NSObject** error) {
        return with_error(error, [&] { return predict(self, inputs, state.get(), *options); });
      }, 18);
}
// clang-format on

}  // namespace

void declare_classes() {
  declare_foundation();
  declare_arrays();
  declare_descriptions();
  declare_models();
}

}  // namespace mock
