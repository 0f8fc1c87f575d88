// The POSIX implementation of Draft, a temporary file that is renamed over its target once it is
// complete. With O_TMPFILE it has no name until then, so a killed process leaves nothing behind.
// Otherwise it is a hidden .part file, which its writer keeps locked.
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "runtime/host/atomic_write.hpp"

namespace depute {
namespace {

std::string link_to(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

// A lock is released when its holder dies, so a draft that can be locked has been abandoned.
void delete_abandoned_drafts(const std::string& folder) {
  DIR* const listing = opendir(folder.c_str());
  if (!listing) return;
  while (const dirent* entry = readdir(listing)) {
    if (fnmatch(".depute-*.part", entry->d_name, 0) != 0) continue;
    const int fd =
        openat(dirfd(listing), entry->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (fd < 0) continue;
    if (flock(fd, LOCK_SH | LOCK_NB) == 0) unlinkat(dirfd(listing), entry->d_name, 0);
    close(fd);
  }
  closedir(listing);
}

}  // namespace

bool Draft::create_unnamed() {
#ifdef O_TMPFILE
  fd_ = open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  // An unnamed file can be given a name only through /proc, which may not be mounted.
  if (fd_ >= 0 && access(link_to(fd_).c_str(), F_OK) != 0) close();
  if (fd_ >= 0) flock(fd_, LOCK_EX);
#endif
  return fd_ >= 0;
}

bool Draft::create_named() {
  for (;; close()) {
    const std::string name = new_name();
    if ((fd_ = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0) return false;
    name_ = name;
    flock(fd_, LOCK_EX);
    // Before the lock was taken, another process may have deleted the file as abandoned.
    if (access(name.c_str(), F_OK) == 0 || errno != ENOENT) return true;
  }
}

bool Draft::create(const std::string& target) {
  struct stat old{};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    return (fd_ = open(target.c_str(), O_WRONLY | O_CLOEXEC)) >= 0;
  }
  if (target.empty()) return errno = ENOENT, false;
  char real[PATH_MAX];
  target_ = realpath(target.c_str(), real) ? real : target;
  folder_ = target_.substr(0, target_.rfind('/') + 1);
  if (folder_.empty()) folder_ = "./";
  // Delete abandoned drafts first, as they may be what fills the disk.
  delete_abandoned_drafts(folder_);
  if (!create_unnamed() && !create_named()) return false;
  // Keep the target's permissions. Failure is ignored, as some file systems have none.
  if (exists) fchmod(fd_, old.st_mode & 0777);
  return true;
}

bool Draft::sync() { return target_.empty() || fsync(fd_) == 0; }

bool Draft::move_in() {
  if (target_.empty()) return true;
  // linkat cannot replace a file, so give the draft a temporary name, and then rename it.
  if (name_.empty()) {
    const std::string name = new_name();
    if (linkat(AT_FDCWD, link_to(fd_).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return false;
    }
    name_ = name;
  }
  if (std::rename(name_.c_str(), target_.c_str()) != 0) return false;
  name_.clear();
  return true;
}

void Draft::close() {
  if (!name_.empty()) unlink(name_.c_str());
  if (fd_ >= 0) ::close(fd_);
  name_.clear();
  fd_ = -1;
}

}  // namespace depute
