// The Windows implementation of Draft, a temporary file that is renamed over its target once it is
// complete. It is a .part file that its writer holds open, so that nobody else can delete it.
#include <cstring>

#include "runtime/host/atomic_write.hpp"
#include "runtime/host/os.hpp"
#include "runtime/host/windows/handles.hpp"

namespace depute {
namespace {

void delete_abandoned_drafts(const std::string& folder) {
  const std::wstring start = os::extended_path(folder);
  WIN32_FIND_DATAW entry;
  const HANDLE listing = FindFirstFileW((start + L".depute-*.part").c_str(), &entry);
  if (listing == INVALID_HANDLE_VALUE) return;
  do {
    DeleteFileW((start + entry.cFileName).c_str());
  } while (FindNextFileW(listing, &entry));
  FindClose(listing);
}

// Renames an open file, and replaces the target unless that is open too.
bool rename_open_file(int fd, const std::wstring& target) {
  const size_t bytes = target.size() * sizeof(wchar_t);
  std::vector<FILE_RENAME_INFO> request(2 + bytes / sizeof(FILE_RENAME_INFO));
  request[0].ReplaceIfExists = TRUE;
  request[0].FileNameLength = DWORD(bytes);
  std::memcpy(reinterpret_cast<char*>(request.data()) + offsetof(FILE_RENAME_INFO, FileName),
              target.data(), bytes);
  return SetFileInformationByHandle(os::handle_of(fd), FileRenameInfo, request.data(),
                                    DWORD(request.size() * sizeof(FILE_RENAME_INFO))) ||
         os::failed();
}

}  // namespace

bool Draft::create(const std::string& target) {
  if (target.empty()) return errno = ENOENT, false;
  std::error_code error;
  const std::filesystem::path given = os::extended_path(target);
  if (given.native().rfind(LR"(\\.\)", 0) == 0) {
    fd_ = os::descriptor_of(CreateFileW(given.c_str(), GENERIC_WRITE, os::kShareAll, nullptr,
                                        OPEN_EXISTING, 0, nullptr));
    return fd_ >= 0;
  }
  if (std::filesystem::is_directory(given, error)) return errno = EISDIR, false;
  const std::filesystem::path real = std::filesystem::canonical(given, error);
  target_ = os::utf8_of(error ? given : real);
  folder_ = target_.substr(0, target_.rfind('\\') + 1);
  // Delete abandoned drafts first, as they may be what fills the disk.
  delete_abandoned_drafts(folder_);
  const std::string name = new_name();
  fd_ = os::descriptor_of(CreateFileW(os::extended_path(name).c_str(), GENERIC_WRITE | DELETE, 0,
                                      nullptr, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr));
  if (fd_ >= 0) name_ = name;
  return fd_ >= 0;
}

bool Draft::sync() {
  return target_.empty() || FlushFileBuffers(os::handle_of(fd_)) || os::failed();
}

bool Draft::move_in() {
  if (target_.empty()) return true;
  const std::wstring target = os::extended_path(target_);
  if (!rename_open_file(fd_, target)) {
    // A file that a module has mapped cannot be replaced, but it can be moved aside. If it cannot
    // be deleted yet either, a later save deletes it as an abandoned draft.
    const std::wstring aside = os::extended_path(new_name());
    if (!MoveFileW(target.c_str(), aside.c_str())) return false;
    if (!rename_open_file(fd_, target)) return MoveFileW(aside.c_str(), target.c_str()), false;
    DeleteFileW(aside.c_str());
  }
  name_.clear();
  return true;
}

void Draft::close() {
  if (fd_ >= 0) os::close(fd_);
  if (!name_.empty()) DeleteFileW(os::extended_path(name_).c_str());
  name_.clear();
  fd_ = -1;
}

}  // namespace depute
