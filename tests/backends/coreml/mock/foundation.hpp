// The classes of Foundation that the backend uses.
#pragma once

#include "runtime.hpp"

namespace mock {

using NSInteger = long;
using NSUInteger = unsigned long;
using Sizes = std::vector<int64_t>;

struct NSString : NSObject {
  std::string text;
};
struct NSNumber : NSObject {
  long long value = 0;
};
struct NSURL : NSObject {
  std::string path;
};
struct NSArray : NSObject {
  std::vector<Ref<NSObject>> items;
};
struct NSDictionary : NSObject {
  std::map<std::string, Ref<NSObject>> items;
};
struct NSError : NSObject {
  std::string domain, message;
  NSInteger code = 0;
  Ref<NSError> underlying;
};

Ref<NSString> make_string(const std::string& text);
Ref<NSURL> make_url(const std::string& path);
Ref<NSArray> make_numbers(const Sizes& numbers);
Sizes numbers_of(const NSArray& array);

void declare_foundation();

}  // namespace mock
