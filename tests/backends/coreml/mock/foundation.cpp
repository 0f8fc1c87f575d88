#include "foundation.hpp"

namespace mock {
namespace {

struct NSException : NSObject {
  std::string reason;
};

// Checks only that each lead byte has the right number of continuation bytes.
bool is_utf8(const std::string& text) {
  int pending = 0;
  for (const unsigned char byte : text) {
    if ((byte >> 6 == 2) != (pending > 0) || byte > 0xF4) return false;
    pending = pending ? pending - 1 : (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
  }
  return pending == 0;
}

BOOL has_method(const NSObject& object, const char* kind, SEL selector) {
  return find_method(class_name_of(object), kind + selector->name) != nullptr;
}

}  // namespace

Ref<NSString> make_string(const std::string& text) {
  const auto string = std::make_shared<NSString>();
  string->text = text;
  return string;
}

Ref<NSURL> make_url(const std::string& path) {
  const auto url = std::make_shared<NSURL>();
  url->path = path;
  return url;
}

Ref<NSArray> make_numbers(const Sizes& numbers) {
  const auto array = std::make_shared<NSArray>();
  for (int64_t value : numbers) {
    const auto number = std::make_shared<NSNumber>();
    number->value = value;
    array->items.push_back(number);
  }
  return array;
}

Sizes numbers_of(const NSArray& array) {
  Sizes numbers;
  for (const Ref<NSObject>& item : array.items) {
    const auto* number = dynamic_cast<const NSNumber*>(item.get());
    expect(number, "an array of sizes holds something other than an NSNumber");
    numbers.push_back(number->value);
  }
  return numbers;
}

Ref<NSObject> make_exception(const std::string& reason) {
  const auto exception = std::make_shared<NSException>();
  exception->reason = reason;
  return exception;
}

// clang-format off
void declare_foundation() {
  Interface<NSObject>("NSObject")
      .method("+alloc", [](ClassObject& self) {
        const Ref<NSObject> object = classes().at(self.name).allocate();
        object->is_initialized = false;
        return object;
      })
      .method("+new", [](ClassObject& self) { return classes().at(self.name).allocate(); })
      .method("+respondsToSelector:", [](ClassObject& self, SEL s) { return has_method(self, "+", s); })
      .method("+instancesRespondToSelector:", [](ClassObject& self, SEL s) { return has_method(self, "-", s); })
      .method("-respondsToSelector:", [](NSObject& self, SEL s) { return has_method(self, "-", s); })
      .method("-description", [](NSObject& self) { return make_string("<" + class_name_of(self) + ">"); });

  Interface<NSException>("NSException")
      .method("-description", [](NSException& self) { return make_string(self.reason); });

  Interface<NSString>("NSString")
      .method("+stringWithUTF8String:", [](ClassObject&, const char* text) {
        expect(text, "the string is null");
        return is_utf8(text) ? make_string(text) : nullptr;
      })
      .method("-UTF8String", [](NSString& self) { return self.text.c_str(); });

  Interface<NSNumber>("NSNumber")
      .method("+numberWithLongLong:", [](ClassObject&, long long value) { return make_numbers({value})->items[0]; })
      .method("-longLongValue", [](NSNumber& self) { return self.value; });

  Interface<NSURL>("NSURL")
      .method("+fileURLWithPath:", [](ClassObject&, Ref<NSString> path) { return make_url(path->text); })
      .method("-path", [](NSURL& self) { return make_string(self.path); });

  Interface<NSArray>("NSArray")
      .method("+arrayWithObjects:count:", [](ClassObject&, NSObject* const* objects, NSUInteger count) {
        const auto array = std::make_shared<NSArray>();
        for (NSUInteger i = 0; i < count; ++i) array->items.push_back(checked<NSObject>(objects[i]));
        return array;
      })
      .method("-count", [](NSArray& self) -> NSUInteger { return self.items.size(); })
      .method("-objectAtIndex:", [](NSArray& self, NSUInteger index) {
        expect(index < self.items.size(), "the index is out of range");
        return self.items[index];
      });

  Interface<NSDictionary>("NSDictionary")
      .method("+dictionaryWithObjects:forKeys:count:",
              [](ClassObject&, NSObject* const* objects, NSObject* const* keys, NSUInteger count) {
        const auto dictionary = std::make_shared<NSDictionary>();
        for (NSUInteger i = 0; i < count; ++i) {
          dictionary->items[checked<NSString>(keys[i])->text] = checked<NSObject>(objects[i]);
        }
        return dictionary;
      })
      .method("-objectForKey:", [](NSDictionary& self, Ref<NSString> key) {
        return self.items.count(key->text) ? self.items[key->text] : nullptr;
      })
      .method("-allKeys", [](NSDictionary& self) {
        const auto keys = std::make_shared<NSArray>();
        for (const auto& [key, value] : self.items) keys->items.push_back(make_string(key));
        return keys;
      });

  Interface<NSError>("NSError")
      .method("-domain", [](NSError& self) { return make_string(self.domain); })
      .method("-code", [](NSError& self) { return self.code; })
      .method("-localizedDescription", [](NSError& self) { return make_string(self.message); })
      .method("-userInfo", [](NSError& self) {
        const auto info = std::make_shared<NSDictionary>();
        if (self.underlying) info->items["NSUnderlyingError"] = self.underlying;
        return info;
      });
}
// clang-format on

}  // namespace mock
