#include "runtime/host/replace_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>

namespace depute {
namespace {

// Its calls return false with errno set.
class Draft {
 public:
  ~Draft() {
    if (fd_ >= 0) close(fd_);
    if (!path_.empty()) unlink(path_.c_str());
  }

  bool write(const NewFile& file) {
    if (!create(file.path)) return false;
    for (const depute_bytes chunk : file.chunks) {
      for (size_t done = 0; done < chunk.size;) {
        const ssize_t count = ::write(fd_, static_cast<const char*>(chunk.data) + done,
                                      std::min<size_t>(chunk.size - done, INT_MAX));
        if (count < 0 && errno != EINTR) return false;
        if (count > 0) done += count;
      }
    }
    return path_.empty() || fsync(fd_) == 0;
  }

  bool move_in() {
    if (!path_.empty() && std::rename(path_.c_str(), target_.c_str()) != 0) return false;
    path_.clear();
    return true;
  }

 private:
  bool create(const std::string& target) {
    struct stat old{};
    const bool exists = stat(target.c_str(), &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
      return (fd_ = open(target.c_str(), O_WRONLY | O_CLOEXEC)) >= 0;
    }
    char real[PATH_MAX];
    target_ = realpath(target.c_str(), real) ? real : target;
    const std::string path = target_.substr(0, target_.rfind('/') + 1) + ".depute-" +
                             std::to_string(std::random_device()()) + ".part";
    if ((fd_ = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0) return false;
    path_ = path;
    // Some file systems have no modes.
    if (exists) fchmod(fd_, old.st_mode & 0777);
    return true;
  }

  std::string path_, target_;
  int fd_ = -1;
};

Status cannot_write(const std::string& path, Message& message) {
  const char* why = std::strerror(errno);
  message.clear();
  message.append({"cannot write ", path.c_str(), ": ", why, ". What was there is unchanged; ",
                  "check the folder and its free space, and save again"});
  return {DEPUTE_IO_FAILED};
}

}  // namespace

Status replace_files(const std::vector<NewFile>& files, Message& message) {
  std::deque<Draft> drafts;
  for (const NewFile& file : files) {
    if (!drafts.emplace_back().write(file)) return cannot_write(file.path, message);
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (!drafts[i].move_in()) return cannot_write(files[i].path, message);
  }
  return {};
}

}  // namespace depute
