// Converts between the handles and error codes of Windows, and the C library's.
#pragma once

#include <fcntl.h>
#include <io.h>

#include <cerrno>

#include "depute/system.hpp"

namespace depute::os {

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// Sets errno from the error of the last call to Windows, and returns false.
inline bool failed() {
  const DWORD code = GetLastError();
  const std::error_condition same = std::system_category().default_error_condition(int(code));
  errno = code == ERROR_SHARING_VIOLATION              ? EBUSY
          : same.category() == std::generic_category() ? same.value()
                                                       : EIO;
  return false;
}

// Returns the path in the extended form, which has no limit of 260 characters. That form takes
// neither "/" nor "..", which GetFullPathNameW removes.
inline std::wstring extended_path(const std::string& utf8) {
  const std::wstring given = path_of(utf8);
  std::wstring full(GetFullPathNameW(given.c_str(), 0, nullptr, nullptr), 0);
  if (full.empty()) return given;
  full.resize(GetFullPathNameW(given.c_str(), DWORD(full.size()), full.data(), nullptr));
  if (full.rfind(LR"(\\?\)", 0) == 0 || full.rfind(LR"(\\.\)", 0) == 0) return full;
  return full.rfind(LR"(\\)", 0) == 0 ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

inline HANDLE handle_of(int fd) {
  return fd < 0 ? INVALID_HANDLE_VALUE : reinterpret_cast<HANDLE>(_get_osfhandle(fd));
}

// Takes the result of CreateFileW or ReOpenFile. Returns a descriptor that owns it, or -1.
inline int descriptor_of(HANDLE handle) {
  if (handle == INVALID_HANDLE_VALUE) return failed(), -1;
  const int fd = _open_osfhandle(reinterpret_cast<intptr_t>(handle), _O_BINARY | _O_NOINHERIT);
  if (fd < 0) CloseHandle(handle);
  return fd;
}

}  // namespace depute::os
