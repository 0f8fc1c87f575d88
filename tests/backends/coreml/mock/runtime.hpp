// The mock's object model: classes with typed methods, and the references that the backend holds.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <typeinfo>
#include <vector>

namespace mock {

// The C++ type of each object has the name of its Objective-C class.
struct NSObject : std::enable_shared_from_this<NSObject> {
  virtual ~NSObject() = default;
  bool is_initialized = true;
};
template <class T>
using Ref = std::shared_ptr<T>;

struct ClassObject : NSObject {
  std::string name;
};

// A broken rule of Apple's interface. It is logged, and the message returns nil.
struct Violation {
  std::string what;
};
inline void expect(bool condition, const std::string& rule) {
  if (!condition) throw Violation{rule};
}

void log(const std::string& line);
std::string setting(const char* name);
double ios_version();
// Returns the action of COREML_MOCK_FAULT if it names the message that is being sent, or "".
std::string fault();
// Throws an object as objc_exception_throw does.
[[noreturn]] void raise_exception(Ref<NSObject> exception);
Ref<NSObject> make_exception(const std::string& reason);

// Gives the backend a reference that lasts until its innermost pool ends.
NSObject* autorelease(Ref<NSObject> object);
// Returns the object if the backend holds a reference to it.
NSObject* held(const void* pointer);
// Keeps an object valid for the backend during a call of its block.
struct Lent {
  explicit Lent(Ref<NSObject> object);
  ~Lent();
  NSObject* pointer;
};
// While a model is loaded, the backend may hold objects between its calls.
extern int loaded_models;

template <class T>
Ref<T> checked(const void* pointer) {
  expect(pointer, "nil was passed for an object that is not nullable");
  const Ref<T> object = std::dynamic_pointer_cast<T>(held(pointer)->shared_from_this());
  expect(object != nullptr, std::string("an object is not of the class ") + typeid(T).name());
  expect(object->is_initialized, "an object is used before its init");
  return object;
}

template <class... Arguments>
struct BlockLiteral {
  void* isa;
  int flags, reserved;
  void (*invoke)(const BlockLiteral*, Arguments...);
  const unsigned long* descriptor;

  void operator()(Arguments... arguments) const;
};
extern "C" void* _NSConcreteStackBlock[32];
template <class... Arguments>
void BlockLiteral<Arguments...>::operator()(Arguments... arguments) const {
  expect(isa == _NSConcreteStackBlock && !flags && descriptor[1] >= sizeof(*this),
         "a block has the wrong layout");
  invoke(this, arguments...);
}

struct SelectorName {
  std::string name;
};
using SEL = const SelectorName*;
using BOOL = signed char;

// Objective-C's encoding of a type. A block's encoding also lists its parameters.
template <class T>
struct Encoding;
template <class... Types>
std::string encode() {
  return (std::string() + ... + Encoding<Types>::text());
}
#define MOCK_ENCODING(type, letters)              \
  template <>                                     \
  struct Encoding<type> {                         \
    static std::string text() { return letters; } \
  }
MOCK_ENCODING(void, "v");
MOCK_ENCODING(BOOL, "c");
MOCK_ENCODING(long, "q");
MOCK_ENCODING(long long, "q");
MOCK_ENCODING(unsigned long, "Q");
MOCK_ENCODING(void*, "^v");
MOCK_ENCODING(const void*, "r^v");
MOCK_ENCODING(const char*, "r*");
MOCK_ENCODING(SEL, ":");
MOCK_ENCODING(NSObject*, "@");
MOCK_ENCODING(NSObject**, "^@");
MOCK_ENCODING(NSObject* const*, "r^@");
template <class T>
struct Encoding<Ref<T>> : Encoding<NSObject*> {};
template <class... Arguments>
struct Encoding<const BlockLiteral<Arguments...>*> {
  static std::string text() { return "@?<" + encode<Arguments...>() + ">"; }
};

// Every argument and result of these methods travels in one integer register or stack slot.
using Word = uintptr_t;

struct Method {
  std::string encoding;
  double since;  // the first version of iOS that has it
  std::function<Word(NSObject& receiver, const Word* arguments)> call;
};

struct Class {
  std::function<Ref<NSObject>()> allocate;
  const std::type_info* type = nullptr;
  // The keys are "+selector" for class methods, and "-selector" for the others.
  std::map<std::string, Method> methods;
};
std::map<std::string, Class>& classes();
// Returns null if the class and NSObject both lack the method in this version of iOS.
const Method* find_method(const std::string& class_name, const std::string& key);
std::string class_name_of(const NSObject& object);
void declare_classes();

// Hands a result to the backend, which owns it if the selector's family says so.
Word result_word(Ref<NSObject> object);

template <class T>
struct Argument {
  static T from(Word word) { return (T)word; }
};
template <class T>
struct Argument<Ref<T>> {
  static Ref<T> from(Word word) { return checked<T>(reinterpret_cast<void*>(word)); }
};

template <class Result, class Self, class... Arguments, size_t... Index>
Word call_method(Result (*body)(Self&, Arguments...), NSObject& receiver,
                 [[maybe_unused]] const Word* words, std::index_sequence<Index...>) {
  const auto run = [&] {
    return body(dynamic_cast<Self&>(receiver), Argument<Arguments>::from(words[Index])...);
  };
  if constexpr (std::is_void_v<Result>) {
    return run(), 0;
  } else if constexpr (std::is_convertible_v<Result, Ref<NSObject>>) {
    return result_word(run());
  } else {
    return (Word)run();
  }
}

template <class Self>
struct Interface {
  Class& entry;

  explicit Interface(const char* name) : entry(classes()[name]) {
    entry.type = &typeid(Self);
    entry.allocate = [] { return Ref<NSObject>(new Self); };
  }
  // The body's first parameter is the receiver, and the rest have the types that Apple declares.
  template <class Body>
  Interface& method(const char* key, Body body, double since = 0) {
    return add(key, +body, since);
  }

 private:
  template <class Result, class Receiver, class... Arguments>
  Interface& add(const char* key, Result (*body)(Receiver&, Arguments...), double since) {
    entry.methods[key] = {
        encode<Result, Arguments...>(), since, [body](NSObject& receiver, const Word* words) {
          return call_method(body, receiver, words, std::index_sequence_for<Arguments...>());
        }};
    return *this;
  }
};

}  // namespace mock
