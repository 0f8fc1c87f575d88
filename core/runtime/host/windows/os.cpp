#include "runtime/host/os.hpp"

#include <algorithm>
#include <thread>

#include "runtime/host/windows/handles.hpp"

namespace depute::os {
namespace {

// ReadFile and WriteFile take a 32-bit size, so large transfers are split.
DWORD next_part(size_t left) { return DWORD(std::min<size_t>(left, 1 << 30)); }

}  // namespace

int open_to_read(const char* path) {
  // FILE_FLAG_BACKUP_SEMANTICS lets a folder open too, so the caller can report "it is a folder".
  return descriptor_of(CreateFileW(extended_path(path).c_str(), GENERIC_READ, kShareAll, nullptr,
                                   OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr));
}

void close(int fd) { _close(fd); }

bool file_info(int fd, FileInfo& info) {
  const HANDLE handle = handle_of(fd);
  if (handle == INVALID_HANDLE_VALUE) return errno = EBADF, false;
  info = {FileInfo::kOther, 0, 0};
  if (GetFileType(handle) != FILE_TYPE_DISK) return true;
  BY_HANDLE_FILE_INFORMATION found;
  if (!GetFileInformationByHandle(handle, &found)) return failed();
  const FILETIME written = found.ftLastWriteTime;
  info = {
      found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? FileInfo::kFolder : FileInfo::kRegular,
      int64_t{found.nFileSizeHigh} << 32 | found.nFileSizeLow,
      uint64_t{written.dwHighDateTime} << 32 | written.dwLowDateTime};
  return true;
}

bool read_fully(int fd, void* to, size_t size, int64_t offset) {
  for (size_t done = 0; done < size;) {
    OVERLAPPED place{};
    place.Offset = DWORD(offset + done);
    place.OffsetHigh = DWORD((offset + done) >> 32);
    DWORD count = 0;
    char* next = static_cast<char*>(to) + done;
    if (!ReadFile(handle_of(fd), next, next_part(size - done), &count, &place)) return failed();
    if (count == 0) return errno = EIO, false;
    done += count;
  }
  return true;
}

bool write_fully(int fd, const void* from, size_t size) {
  for (size_t done = 0; done < size;) {
    DWORD count = 0;
    const char* next = static_cast<const char*>(from) + done;
    if (!WriteFile(handle_of(fd), next, next_part(size - done), &count, nullptr)) return failed();
    done += count;
  }
  return true;
}

std::string user_cache_folder() { return environment("LOCALAPPDATA").value_or(""); }

// This sets no permissions: a folder inherits its parent's, and LOCALAPPDATA is already private.
void make_private_folder(const std::string& path) {
  CreateDirectoryW(extended_path(path).c_str(), nullptr);
}

// These do nothing on Windows. Large pages need a privilege that applications lack, and the heap
// already returns large blocks to the system.
void use_huge_pages(void*, size_t, bool) {}
void release_pages(void*, size_t) {}

size_t default_threads() {
  DWORD_PTR allowed = 0, all = 0;
  const bool is_known = GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed;
  return is_known ? __builtin_popcountll(allowed)
                  : std::max(1u, std::thread::hardware_concurrency());
}

void start_worker(std::function<void()> work) {
  // Pin this DLL in memory, since the thread keeps running its code after a FreeLibrary.
  HMODULE own;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<const wchar_t*>(&start_worker), &own);
  std::thread(std::move(work)).detach();
}

int64_t process_id() { return GetCurrentProcessId(); }

void on_fork(void (*)(), void (*)(), void (*)()) {}

int64_t coarse_clock_ms() { return GetTickCount64(); }

}  // namespace depute::os
