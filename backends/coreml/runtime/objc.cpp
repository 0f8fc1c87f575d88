#include "objc.hpp"

#include <cxxabi.h>
#include <cstring>
#include <typeinfo>

#include "depute/system.hpp"
#include "foundation.hpp"

namespace depute::coreml {
namespace {

System open_system() {
  const os::Library library(COREML_LIBRARY);
  if (!library.is_loaded()) {
    fail(DEPUTE_UNAVAILABLE, "Core ML exists only on Apple's systems: ", library.error());
  }
  System system;
  const auto find = [&](auto& symbol, const char* name) {
    symbol = reinterpret_cast<std::remove_reference_t<decltype(symbol)>>(library.find(name));
    if (!symbol) fail(DEPUTE_UNAVAILABLE, "this system lacks ", name);
  };
#define COREML_FIND(name) find(system.name, #name)
  COREML_FIND(objc_getClass);
  COREML_FIND(sel_registerName);
  COREML_FIND(objc_msgSend);
  COREML_FIND(objc_retain);
  COREML_FIND(objc_release);
  COREML_FIND(objc_autoreleasePoolPush);
  COREML_FIND(objc_autoreleasePoolPop);
  COREML_FIND(_NSConcreteStackBlock);
  COREML_FIND(CC_SHA256_Init);
  COREML_FIND(CC_SHA256_Update);
  COREML_FIND(CC_SHA256_Final);
#undef COREML_FIND
  return system;
}

// Apple's runtime throws an Objective-C object as a C++ exception. The exception's type has the
// name of the object's class, and its value starts with the pointer to the object.
Id current_objc_exception() {
  const std::type_info* type = abi::__cxa_current_exception_type();
  if (!type || !apple_system().objc_getClass(type->name())) return nullptr;
  const std::exception_ptr current = std::current_exception();
  const Id* value;
  static_assert(sizeof(current) == sizeof(value));
  std::memcpy(&value, static_cast<const void*>(&current), sizeof(value));
  return *value;
}

}  // namespace

const System& apple_system() {
  static const System system = open_system();
  return system;
}

Id class_named(const char* name) {
  const Id found = apple_system().objc_getClass(name);
  if (!found) fail(DEPUTE_UNAVAILABLE, "this system lacks the class ", name);
  return found;
}

void rethrow_from(const char* selector) {
  const Id exception = current_objc_exception();
  if (!exception) throw;
  fail(DEPUTE_BACKEND_FAILED, "Core ML raised an exception in [", selector,
       "]: ", from_ns_string(send::description(exception)));
}

Object::~Object() {
  if (!id_) return;
  // Deallocating an object may autorelease others.
  const AutoreleasePool pool;
  apple_system().objc_release(id_);
}

}  // namespace depute::coreml
