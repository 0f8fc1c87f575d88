#include "foundation.hpp"

namespace depute::coreml {

Id ns_string(const std::string& text) {
  const Id string = send::string_with_utf8(class_named("NSString"), text.c_str());
  require(string, "a name or a path is not UTF-8");
  return string;
}

std::string from_ns_string(Id string) {
  const char* text = send::utf8(string);
  return text ? text : "";
}

Id ns_numbers(const std::vector<int64_t>& numbers) {
  const Id number_class = class_named("NSNumber");
  std::vector<Id> objects;
  for (int64_t n : numbers) objects.push_back(send::number_with_long_long(number_class, n));
  return send::array_with_objects(class_named("NSArray"), objects.data(), objects.size());
}

std::vector<int64_t> from_ns_numbers(Id array) {
  std::vector<int64_t> numbers;
  for (Id number : from_ns_array(array)) numbers.push_back(send::long_long_value(number));
  return numbers;
}

std::vector<Id> from_ns_array(Id array) {
  std::vector<Id> objects(send::count(array));
  for (size_t i = 0; i < objects.size(); ++i) objects[i] = send::object_at(array, i);
  return objects;
}

Id ns_dictionary(const std::vector<Id>& keys, const std::vector<Id>& values) {
  return send::dictionary_with_objects(class_named("NSDictionary"), values.data(), keys.data(),
                                       keys.size());
}

Id ns_file_url(const std::string& path) {
  return send::file_url(class_named("NSURL"), ns_string(path));
}

std::string describe_error(Id error) {
  constexpr int kMostCauses = 4;
  std::string text = error ? "" : "it gave no reason";
  for (int i = 0; error && i <= kMostCauses; ++i) {
    text += (i ? ": " : "") + from_ns_string(send::localized_description(error));
    text += " (" + from_ns_string(send::domain(error)) + " error ";
    text += std::to_string(send::code(error)) + ")";
    // This string is the value of NSUnderlyingErrorKey.
    error = send::object_for(send::user_info(error), ns_string("NSUnderlyingError"));
  }
  return text;
}

}  // namespace depute::coreml
