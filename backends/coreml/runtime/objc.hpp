// Calls Objective-C from C++, through the C functions of the Objective-C runtime.
//
// Ownership follows Cocoa's rule. A message whose name starts with "alloc", "init" or "new" returns
// an object that the caller owns, which goes into `Object::adopt`. Any other result lives until the
// innermost AutoreleasePool ends, unless it goes into `Object::retain`.
#pragma once

#include <exception>
#include <utility>

#include "depute/backend.hpp"

namespace depute::coreml {

using Id = struct ObjcObject*;
using Selector = struct ObjcSelector*;
using NSInteger = long;
using NSUInteger = unsigned long;
// BOOL is `bool` on arm64 and `signed char` on x86-64. Both are returned in one byte.
using ObjcBool = signed char;

// CommonCrypto's CC_SHA256_CTX.
struct Sha256Context {
  uint32_t words[26];
};

// The C symbols that the backend takes from Core ML's dependencies.
struct System {
  Id (*objc_getClass)(const char* name);
  Selector (*sel_registerName)(const char* name);
  void (*objc_msgSend)();
  Id (*objc_retain)(Id object);
  void (*objc_release)(Id object);
  void* (*objc_autoreleasePoolPush)();
  void (*objc_autoreleasePoolPop)(void* pool);
  void* _NSConcreteStackBlock;
  int (*CC_SHA256_Init)(Sha256Context* context);
  int (*CC_SHA256_Update)(Sha256Context* context, const void* data, uint32_t size);
  int (*CC_SHA256_Final)(unsigned char* hash, Sha256Context* context);
};

// Opens Core ML on first use. Fails with DEPUTE_UNAVAILABLE if this system lacks it.
const System& apple_system();

Id class_named(const char* name);

// Call this inside `catch (...)`. It rethrows an Objective-C exception as a Failure.
[[noreturn]] void rethrow_from(const char* selector);

// A method's selector and signature. Calling it sends the message.
template <class Signature>
struct Message;
template <class Result, class... Arguments>
struct Message<Result(Arguments...)> {
  const char* name;

  Selector selector() const { return apple_system().sel_registerName(name); }
  Result operator()(Id receiver, Arguments... arguments) const {
    using Send = Result (*)(Id, Selector, Arguments...);
    const auto send = reinterpret_cast<Send>(apple_system().objc_msgSend);
    try {
      return send(receiver, selector(), arguments...);
    } catch (...) {
      rethrow_from(name);
    }
  }
};

// A strong reference.
class Object {
 public:
  Object() = default;
  static Object adopt(Id owned) { return Object(owned); }
  static Object retain(Id borrowed) { return Object(apple_system().objc_retain(borrowed)); }
  Object(Object&& other) noexcept : id_(std::exchange(other.id_, nullptr)) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Object();

  operator Id() const { return id_; }

 private:
  explicit Object(Id id) : id_(id) {}
  Id id_ = nullptr;
};

// The application's threads may have no pool, so each call into the backend has its own.
class AutoreleasePool {
 public:
  AutoreleasePool() : pool_(apple_system().objc_autoreleasePoolPush()) {}
  AutoreleasePool(const AutoreleasePool&) = delete;
  ~AutoreleasePool() { apple_system().objc_autoreleasePoolPop(pool_); }

 private:
  void* pool_;
};

// An Objective-C block (a closure) that returns nothing, laid out as in Clang's Block
// Implementation Specification.
template <class... Arguments>
struct Block {
  struct Descriptor {
    unsigned long reserved, size;
  };
  void* isa;
  int flags, reserved;
  void (*invoke)(const Block*, Arguments...);
  const Descriptor* descriptor;
  void* captured;

  // Calls `send` with a block that runs `body`. The block must not outlive the call. An exception
  // from `body` is held until `send` returns, so that it does not unwind Apple's frames.
  template <class Send, class Body>
  static void lend(Send send, Body body) {
    static constexpr Descriptor kDescriptor = {0, sizeof(Block)};
    std::exception_ptr thrown;
    bool has_run = false;
    auto guarded = [&](Arguments... arguments) {
      has_run = true;
      try {
        body(arguments...);
      } catch (...) {
        thrown = std::current_exception();
      }
    };
    const auto run = [](const Block* self, Arguments... arguments) {
      (*static_cast<decltype(guarded)*>(self->captured))(arguments...);
    };
    const Block block = {apple_system()._NSConcreteStackBlock, 0, 0, run, &kDescriptor, &guarded};
    send(&block);
    if (thrown) std::rethrow_exception(thrown);
    if (!has_run) fail(DEPUTE_BACKEND_FAILED, "Core ML gave no access to an array");
  }
};

}  // namespace depute::coreml
