// Portable access to shared libraries, paths and environment variables, on POSIX and Windows.
//
// Every path and value in depute's APIs is UTF-8. Windows reads a plain `char` string in a legacy
// code page, so there such strings must go through these functions.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace depute::os {

inline std::filesystem::path path_of(const std::string& utf8) {
#ifdef __cpp_char8_t
  return std::u8string(utf8.begin(), utf8.end());
#else
  return std::filesystem::u8path(utf8);
#endif
}

inline std::string utf8_of(const std::filesystem::path& path) {
  const auto text = path.u8string();
  return {text.begin(), text.end()};
}

// Returns the value of an environment variable, or nothing if it is not set.
inline std::optional<std::string> environment(const char* name) {
#ifdef _WIN32
  const std::wstring wide = path_of(name);
  std::wstring value(GetEnvironmentVariableW(wide.c_str(), nullptr, 0), 0);
  if (value.empty()) return std::nullopt;
  value.resize(GetEnvironmentVariableW(wide.c_str(), value.data(), DWORD(value.size())));
  return utf8_of(value);
#else
  const char* value = std::getenv(name);
  return value ? std::optional<std::string>(value) : std::nullopt;
#endif
}

// Returns the path of the shared library or the program that holds this address.
inline std::filesystem::path file_that_holds(const void* address) {
#ifdef _WIN32
  HMODULE module = nullptr;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      static_cast<const wchar_t*>(address), &module);
  std::wstring path(1 << 15, 0);
  path.resize(GetModuleFileNameW(module, path.data(), DWORD(path.size())));
  return path;
#else
  Dl_info info;
  return dladdr(address, &info) && info.dli_fname ? info.dli_fname : "";
#endif
}

// A shared library, which stays loaded for the life of the process.
class Library {
 public:
  // A bare file name is looked up on the system's library search path. On Windows, the DLLs that a
  // library needs may be in its own folder.
  explicit Library(const std::string& path) {
#ifdef _WIN32
    std::filesystem::path file = path_of(path);
    DWORD places = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    if (file.has_parent_path()) {
      file = std::filesystem::absolute(file);
      places |= LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
    }
    handle_ = LoadLibraryExW(file.c_str(), nullptr, places);
    if (const int code = int(GetLastError()); !handle_) {
      error_ = path + ": " + std::system_category().message(code);
    }
#else
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!handle_) error_ = dlerror();
#endif
  }

  bool is_loaded() const { return handle_ != nullptr; }
  // Why the library could not be loaded.
  const std::string& error() const { return error_; }

  // Returns null if the library is not loaded, or lacks the symbol.
  void* find(const char* name) const { return handle_ ? find_in(handle_, name) : nullptr; }

  // Returns a symbol that the program itself exports, or null.
  static void* find_in_program(const char* name) {
#ifdef _WIN32
    return find_in(GetModuleHandleW(nullptr), name);
#else
    return find_in(RTLD_DEFAULT, name);
#endif
  }

 private:
  static void* find_in(void* handle, const char* name) {
#ifdef _WIN32
    return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle), name));
#else
    return dlsym(handle, name);
#endif
  }

  void* handle_ = nullptr;
  std::string error_;
};

}  // namespace depute::os
