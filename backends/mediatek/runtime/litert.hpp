// The part of LiteRT's C API that this backend calls. LiteRT's wheel has no headers, so the API is
// declared here, and the library is opened at run time.
#pragma once

#include <memory>

#include "depute/backend.hpp"

namespace depute::mediatek {

using Handle = void*;
using Owned = std::unique_ptr<void, void (*)(Handle)>;

struct EnvironmentOption {
  enum Tag : int32_t {
    kCompilerFolder = 0,
    kDispatchFolder = 1,
    kCacheFolder = 18,
    kHardware = 24,
    kLogLevel = 25
  };

  EnvironmentOption(Tag tag, int64_t number) : tag(tag), type(2), number(number) {}
  EnvironmentOption(Tag tag, const std::string& text) : tag(tag), type(8), text(text.c_str()) {}

  Tag tag;
  alignas(8) int32_t type;
  union {
    int64_t number;
    const char* text;
  };
};

struct TensorType {
  enum Element : int32_t { kFloat32 = 1, kBool = 6, kInt16 = 7, kInt8 = 9 };

  int32_t element;
  uint32_t rank : 7, has_strides : 1;
  int32_t sizes[8];
  uint32_t strides[8];
};

enum Hardware : int { kCpu = 1, kNpu = 4 };
enum LockMode : int { kRead = 0, kWrite = 1 };

// Each entry is F(result, name, parameters...). An int result is a status: 0 means success.
#define DEPUTE_LITERT_FUNCTIONS(F)                                                              \
  F(int, CreateEnvironment, int, const EnvironmentOption*, Handle*)                             \
  F(void, DestroyEnvironment, Handle)                                                           \
  F(int, CreateModelFromBuffer, Handle, const void*, size_t, Handle*)                           \
  F(void, DestroyModel, Handle)                                                                 \
  F(int, GetModelSignature, Handle, size_t, Handle*)                                            \
  F(int, GetNumSignatureInputs, Handle, size_t*)                                                \
  F(int, GetNumSignatureOutputs, Handle, size_t*)                                               \
  F(int, GetSignatureInputTensorByIndex, Handle, size_t, Handle*)                               \
  F(int, GetSignatureOutputTensorByIndex, Handle, size_t, Handle*)                              \
  F(int, GetRankedTensorType, Handle, TensorType*)                                              \
  F(int, CreateOptions, Handle*)                                                                \
  F(void, DestroyOptions, Handle)                                                               \
  F(int, SetOptionsHardwareAccelerators, Handle, int)                                           \
  F(int, CreateOpaqueOptions, const char*, void*, void (*)(void*), Handle*)                     \
  F(int, AddOpaqueOptions, Handle, Handle)                                                      \
  F(int, CreateCompiledModel, Handle, Handle, Handle, Handle*)                                  \
  F(void, DestroyCompiledModel, Handle)                                                         \
  F(int, CompiledModelIsNonCpuFullyAccelerated, Handle, bool*)                                  \
  F(int, GetCompiledModelInputBufferRequirements, Handle, size_t, size_t, Handle*)              \
  F(int, GetCompiledModelOutputBufferRequirements, Handle, size_t, size_t, Handle*)             \
  F(int, CreateManagedTensorBufferFromRequirements, Handle, const TensorType*, Handle, Handle*) \
  F(void, DestroyTensorBuffer, Handle)                                                          \
  F(int, LockTensorBuffer, Handle, void**, LockMode)                                            \
  F(int, UnlockTensorBuffer, Handle)                                                            \
  F(int, RunCompiledModel, Handle, size_t, size_t, Handle*, size_t, Handle*)

struct LiteRt {
#define DEPUTE_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
  DEPUTE_LITERT_FUNCTIONS(DEPUTE_DECLARE)
#undef DEPUTE_DECLARE

  std::string folder;
};

// Opens the library on first use, or fails with a message that says how to install it.
const LiteRt& litert();

// Fails unless a LiteRT status means success. `doing` completes "LiteRT could not ...".
void check(int status, const char* doing, depute_status failure = DEPUTE_BACKEND_FAILED);

}  // namespace depute::mediatek
