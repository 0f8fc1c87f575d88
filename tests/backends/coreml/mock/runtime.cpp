// The C functions of the Objective-C runtime, which check each call that the backend makes.
#include "runtime.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <fstream>
#include <mutex>

#include "messages.hpp"

namespace mock {

// The encodings of the types with which the backend declares its messages.
namespace backend = depute::coreml;
using backend::ArrayHandler, backend::BytesHandler, backend::Deallocator, backend::Id,
    backend::MutableBytesHandler, backend::ObjcBool, backend::Selector, backend::NSInteger,
    backend::NSUInteger;
MOCK_ENCODING(Id, "@");
MOCK_ENCODING(Id*, "^@");
MOCK_ENCODING(const Id*, "r^@");
MOCK_ENCODING(Selector, ":");
template <class... Arguments>
struct Encoding<const backend::Block<Arguments...>*> : Encoding<const BlockLiteral<Arguments...>*> {
};
template <class Result, class... Arguments>
struct Encoding<Result(Arguments...)> {
  static std::string text() { return encode<Result, Arguments...>(); }
};

int loaded_models = 0;

namespace {

// The backend may use an object only while it has a reference, even if another object retains it.
struct References {
  Ref<NSObject> object;
  int owned = 0, borrowed = 0;
};

struct World {
  std::recursive_mutex mutex;
  std::map<const void*, References> references;
  std::map<std::string, SelectorName> selectors;
  std::map<std::string, Ref<ClassObject>> class_objects;
  int open_pools = 0;
#define MOCK_SIGNATURE(name, selector, ...) {selector, encode<__VA_ARGS__>()},
  const std::map<std::string, std::string> signatures = {COREML_MESSAGES(MOCK_SIGNATURE)};

  World() { declare_classes(); }
};

World& world() {
  static World& the_world = *new World;
  return the_world;
}

thread_local std::vector<std::vector<NSObject*>> pools;
thread_local std::string current_selector;

References& add_reference(const Ref<NSObject>& object) {
  References& entry = world().references[object.get()];
  entry.object = object;
  return entry;
}

void drop_reference(const void* pointer, int References::* kind) {
  References& entry = world().references.at(held(pointer));
  expect(entry.*kind > 0, "an object was released by a caller that does not own it");
  if (--(entry.*kind) == 0 && entry.owned + entry.borrowed == 0) world().references.erase(pointer);
}

bool is_in_family(const std::string& selector, const std::string& family) {
  return selector.rfind(family, 0) == 0 && !std::islower(selector.c_str()[family.size()]);
}

// Runs `action` under the lock. If it breaks a rule, this logs that and returns 0.
template <class Action>
Word guarded(const std::string& name, Action action) {
  const std::lock_guard lock(world().mutex);
  try {
    return action();
  } catch (const Violation& violation) {
    log("violation in " + name + ": " + violation.what);
    return 0;
  }
}

Word dispatch(const void* pointer, const std::string& selector, const Word* arguments) {
  const Ref<NSObject> receiver = held(pointer)->shared_from_this();
  const std::string name = class_name_of(*receiver);
  const bool is_class = dynamic_cast<ClassObject*>(receiver.get());
  const Method* method = find_method(name, (is_class ? "+" : "-") + selector);
  expect(method, name + " does not recognize the selector in this version of iOS");
  const auto declared = world().signatures.find(selector);
  expect(declared != world().signatures.end(), "messages.hpp lacks the selector");
  expect(declared->second == method->encoding,
         "its signature is " + declared->second + ", but Apple's is " + method->encoding);
  expect(!pools.empty(), "there is no autorelease pool");
  const bool is_init = is_in_family(selector, "init");
  expect(receiver->is_initialized != is_init, "an object needs exactly one init, before any use");
  if (is_init) {
    // An initializer consumes its receiver, even if it fails.
    drop_reference(pointer, &References::owned);
    receiver->is_initialized = true;
  }
  struct Sending {
    std::string outer;
    ~Sending() { current_selector = outer; }
  } sending{std::exchange(current_selector, selector)};
  if (fault() == "raise") raise_exception(make_exception("The mock raised this"));
  return fault() == "nil" ? 0 : method->call(*receiver, arguments);
}

struct ObjcTypeInfo : std::type_info {
  explicit ObjcTypeInfo(const char* name) : std::type_info(name) {}
};

}  // namespace

void log(const std::string& line) {
  std::ofstream(setting("COREML_MOCK_LOG"), std::ios::app) << line + "\n";
}

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

double ios_version() {
  const std::string version = setting("COREML_MOCK_IOS");
  return version.empty() ? 26 : std::stod(version);
}

std::string fault() {
  const std::string given = setting("COREML_MOCK_FAULT"), prefix = current_selector + " ";
  return given.rfind(prefix, 0) == 0 ? given.substr(prefix.size()) : "";
}

void raise_exception(Ref<NSObject> exception) {
  static ObjcTypeInfo type("NSException");
  auto** value = static_cast<NSObject**>(abi::__cxa_allocate_exception(sizeof(NSObject*)));
  ++add_reference(exception).borrowed;
  *value = exception.get();
  abi::__cxa_throw(value, &type, [](void* thrown) {
    const std::lock_guard lock(world().mutex);
    drop_reference(*static_cast<NSObject**>(thrown), &References::borrowed);
  });
}

NSObject* autorelease(Ref<NSObject> object) {
  ++add_reference(object).borrowed;
  pools.back().push_back(object.get());
  return object.get();
}

NSObject* held(const void* pointer) {
  for (const auto& [name, object] : world().class_objects) {
    if (object.get() == pointer) return object.get();
  }
  const auto found = world().references.find(pointer);
  expect(found != world().references.end(), "an object is used after its last reference ended");
  return found->second.object.get();
}

Lent::Lent(Ref<NSObject> object) : pointer(object.get()) { ++add_reference(object).borrowed; }
Lent::~Lent() { drop_reference(pointer, &References::borrowed); }

std::map<std::string, Class>& classes() {
  static auto& all = *new std::map<std::string, Class>;
  return all;
}

const Method* find_method(const std::string& class_name, const std::string& key) {
  for (const std::string& name : {class_name, std::string("NSObject")}) {
    const auto& methods = classes().at(name).methods;
    const auto found = methods.find(key);
    if (found != methods.end() && found->second.since <= ios_version()) return &found->second;
  }
  return nullptr;
}

std::string class_name_of(const NSObject& object) {
  if (const auto* the_class = dynamic_cast<const ClassObject*>(&object)) return the_class->name;
  for (const auto& [name, entry] : classes()) {
    if (*entry.type == typeid(object)) return name;
  }
  throw Violation{"an object has no class"};
}

Word result_word(Ref<NSObject> object) {
  if (!object) return 0;
  for (const char* family : {"alloc", "copy", "init", "mutableCopy", "new"}) {
    if (!is_in_family(current_selector, family)) continue;
    ++add_reference(object).owned;
    return reinterpret_cast<Word>(object.get());
  }
  return reinterpret_cast<Word>(autorelease(object));
}

extern "C" {

void* _NSConcreteStackBlock[32];

NSObject* objc_getClass(const char* name) {
  const std::lock_guard lock(world().mutex);
  if (!classes().count(name)) return nullptr;
  Ref<ClassObject>& object = world().class_objects[name];
  if (!object) (object = std::make_shared<ClassObject>())->name = name;
  return object.get();
}

SEL sel_registerName(const char* name) {
  const std::lock_guard lock(world().mutex);
  return &(world().selectors[name] = {name});
}

// Words past the method's own arguments hold garbage, and are not used.
Word objc_msgSend(void* receiver, SEL selector, Word a, Word b, Word c, Word d, Word e, Word f) {
  if (!receiver) return 0;
  const Word arguments[] = {a, b, c, d, e, f};
  const std::lock_guard lock(world().mutex);
  const std::string name = selector->name;
  return guarded(name, [&] { return dispatch(receiver, name, arguments); });
}

void* objc_retain(void* object) {
  if (object) guarded("objc_retain", [&] { return ++world().references.at(held(object)).owned; });
  return object;
}

void objc_release(void* object) {
  if (object)
    guarded("objc_release", [&] { return drop_reference(object, &References::owned), 0; });
}

Word objc_autoreleasePoolPush() {
  const std::lock_guard lock(world().mutex);
  ++world().open_pools;
  pools.emplace_back();
  return pools.size();
}

void objc_autoreleasePoolPop(Word pool) {
  guarded("objc_autoreleasePoolPop", [&] {
    expect(pool && pool == pools.size(), "pools end out of order");
    for (NSObject* object : pools.back()) drop_reference(object, &References::borrowed);
    pools.pop_back();
    auto& left = world().references;
    if (--world().open_pools || loaded_models || left.empty()) return 0;
    const std::string name = class_name_of(*left.begin()->second.object);
    left.clear();
    throw Violation{"an object of the class " + name + " has leaked"};
  });
}

// The number of objects that the backend holds.
size_t mock_held_objects() {
  const std::lock_guard lock(world().mutex);
  return world().references.size();
}

}  // extern "C"

}  // namespace mock
