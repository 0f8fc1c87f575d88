// Every Objective-C message that the backend sends. No compiler checks these signatures against
// Apple's headers, so the tests compare this table with the declarations in a mock of Core ML.
#pragma once

#include "objc.hpp"

namespace depute::coreml {

using ArrayHandler = Block<Id>;
using BytesHandler = Block<const void*, NSInteger>;
using MutableBytesHandler = Block<void*, NSInteger, Id>;
using Deallocator = Block<void*>;

// X(name, selector, signature). An `Id*` is an NSError**.
#define COREML_MESSAGES(X)                                                                 \
  /* NSObject */                                                                           \
  X(alloc, "alloc", Id())                                                                  \
  X(new_object, "new", Id())                                                               \
  X(description, "description", Id())                                                      \
  X(responds_to, "respondsToSelector:", ObjcBool(Selector))                                \
  X(instances_respond_to, "instancesRespondToSelector:", ObjcBool(Selector))               \
  /* NSString, NSNumber and NSURL */                                                       \
  X(string_with_utf8, "stringWithUTF8String:", Id(const char*))                            \
  X(utf8, "UTF8String", const char*())                                                     \
  X(number_with_long_long, "numberWithLongLong:", Id(long long))                           \
  X(long_long_value, "longLongValue", long long())                                         \
  X(file_url, "fileURLWithPath:", Id(Id))                                                  \
  X(path, "path", Id())                                                                    \
  /* NSArray and NSDictionary */                                                           \
  X(array_with_objects, "arrayWithObjects:count:", Id(const Id*, NSUInteger))              \
  X(count, "count", NSUInteger())                                                          \
  X(object_at, "objectAtIndex:", Id(NSUInteger))                                           \
  X(dictionary_with_objects,                                                               \
    "dictionaryWithObjects:forKeys:count:", Id(const Id*, const Id*, NSUInteger))          \
  X(object_for, "objectForKey:", Id(Id))                                                   \
  X(all_keys, "allKeys", Id())                                                             \
  /* NSError */                                                                            \
  X(domain, "domain", Id())                                                                \
  X(code, "code", NSInteger())                                                             \
  X(localized_description, "localizedDescription", Id())                                   \
  X(user_info, "userInfo", Id())                                                           \
  /* MLModel and its settings */                                                           \
  X(compile_model, "compileModelAtURL:error:", Id(Id, Id*))                                \
  X(load_model, "modelWithContentsOfURL:configuration:error:", Id(Id, Id, Id*))            \
  X(set_compute_units, "setComputeUnits:", void(NSInteger))                                \
  X(set_output_backings, "setOutputBackings:", void(Id))                                   \
  X(predict, "predictionFromFeatures:options:error:", Id(Id, Id, Id*))                     \
  /* MLModelDescription, MLFeatureDescription and their constraints */                     \
  X(model_description, "modelDescription", Id())                                           \
  X(input_descriptions, "inputDescriptionsByName", Id())                                   \
  X(output_descriptions, "outputDescriptionsByName", Id())                                 \
  X(is_allowed_value, "isAllowedValue:", ObjcBool(Id))                                     \
  X(multi_array_constraint, "multiArrayConstraint", Id())                                  \
  X(shape_constraint, "shapeConstraint", Id())                                             \
  X(type, "type", NSInteger())                                                             \
  X(enumerated_shapes, "enumeratedShapes", Id())                                           \
  /* MLFeatureValue and MLFeatureProvider */                                               \
  X(feature_value_with_array, "featureValueWithMultiArray:", Id(Id))                       \
  X(multi_array_value, "multiArrayValue", Id())                                            \
  X(init_with_dictionary, "initWithDictionary:error:", Id(Id, Id*))                        \
  X(feature_value_for, "featureValueForName:", Id(Id))                                     \
  /* MLMultiArray. The two handlers need iOS 15.4 or macOS 12.3. */                        \
  X(init_with_data, "initWithDataPointer:shape:dataType:strides:deallocator:error:",       \
    Id(void*, Id, NSInteger, Id, const Deallocator*, Id*))                                 \
  X(data_type, "dataType", NSInteger())                                                    \
  X(shape, "shape", Id())                                                                  \
  X(strides, "strides", Id())                                                              \
  X(get_bytes, "getBytesWithHandler:", void(const BytesHandler*))                          \
  X(get_mutable_bytes, "getMutableBytesWithHandler:", void(const MutableBytesHandler*))    \
  /* State, which needs iOS 18 or macOS 15. */                                             \
  X(state_descriptions, "stateDescriptionsByName", Id())                                   \
  X(new_state, "newState", Id())                                                           \
  X(get_state_array, "getMultiArrayForStateNamed:handler:", void(Id, const ArrayHandler*)) \
  X(predict_with_state, "predictionFromFeatures:usingState:options:error:", Id(Id, Id, Id, Id*))

namespace send {
#define COREML_DECLARE(name, selector, ...) inline constexpr Message<__VA_ARGS__> name = {selector};
COREML_MESSAGES(COREML_DECLARE)
#undef COREML_DECLARE
}  // namespace send

}  // namespace depute::coreml
