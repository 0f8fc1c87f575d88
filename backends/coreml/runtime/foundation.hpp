// Converts between C++ values and Foundation's objects. Each returned object is autoreleased.
#pragma once

#include <string>
#include <vector>

#include "messages.hpp"

namespace depute::coreml {

Id ns_string(const std::string& text);
std::string from_ns_string(Id string);

Id ns_numbers(const std::vector<int64_t>& numbers);
std::vector<int64_t> from_ns_numbers(Id array);
std::vector<Id> from_ns_array(Id array);

Id ns_dictionary(const std::vector<Id>& keys, const std::vector<Id>& values);
Id ns_file_url(const std::string& path);

// Returns an NSError's message, domain and code, followed by those of the errors that caused it.
std::string describe_error(Id error);

}  // namespace depute::coreml
