// Maps a file on Windows. The file is opened without write sharing, so the mapping never changes.
#include "runtime/host/mapped_file.hpp"

#include "runtime/host/os.hpp"
#include "runtime/host/windows/handles.hpp"

namespace depute {
namespace {

class LockedMapping final : public MappedFile {
 public:
  bool open(int fd, int64_t offset, size_t size) {
    // This refuses later writers, and fails if there is one now. The file can still be renamed.
    fd_ = os::descriptor_of(
        ReOpenFile(os::handle_of(fd), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, 0));
    if (fd_ < 0) return false;
    section_ = CreateFileMappingW(os::handle_of(fd_), nullptr, PAGE_READONLY, 0, 0, nullptr);
    if (!section_) return os::failed();
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    const int64_t lead = offset % system.dwAllocationGranularity, start = offset - lead;
    view_ = MapViewOfFile(section_, FILE_MAP_READ, DWORD(start >> 32), DWORD(start), lead + size);
    if (!view_) return os::failed();
    bytes_ = {static_cast<char*>(view_) + lead, size};
    offset_ = offset;
    return true;
  }

  ~LockedMapping() override {
    const int saved = errno;
    if (view_) UnmapViewOfFile(view_);
    if (section_) CloseHandle(section_);
    if (fd_ >= 0) os::close(fd_);
    errno = saved;
  }

  // Unlocking pages that are not locked takes them out of the process's working set.
  void discard(depute_bytes range) const override {
    VirtualUnlock(const_cast<void*>(range.data), range.size);
  }

  bool is_intact(size_t, bool) override { return !changed_; }

 private:
  HANDLE section_ = nullptr;
  void* view_ = nullptr;
};

}  // namespace

std::unique_ptr<MappedFile> MappedFile::map(int fd, int64_t offset, size_t size) {
  auto file = std::make_unique<LockedMapping>();
  return file->open(fd, offset, size) ? std::move(file) : nullptr;
}

}  // namespace depute
