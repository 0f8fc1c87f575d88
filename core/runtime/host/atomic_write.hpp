// Replaces files atomically, so that a crash or a full disk leaves the old contents in place.
#pragma once

#include <string>
#include <vector>

#include "runtime/status.hpp"

namespace depute {

// A temporary file that is renamed over its target once it is complete. posix/ and windows/ each
// implement it. On failure, the methods return false and set errno.
class Draft {
 public:
  Draft() = default;
  Draft(const Draft&) = delete;
  ~Draft() { close(); }

  // Opens the draft, after deleting drafts that killed processes left in the same folder. If the
  // target is a device or a pipe, this opens the target itself.
  bool create(const std::string& target);
  int fd() const { return fd_; }
  bool sync();
  // Renames the draft over the target.
  bool move_in();
  // Closes the draft, and deletes it unless `move_in` has succeeded.
  void close();

 private:
  // POSIX only. The first makes a nameless file with O_TMPFILE, and the second is the fallback.
  bool create_unnamed();
  bool create_named();
  std::string new_name() const;

  // `target_` is empty for a device or a pipe. `name_` is empty while the draft is unnamed.
  std::string target_, folder_, name_;
  int fd_ = -1;
};

struct NewFile {
  std::string path;
  std::vector<depute_bytes> chunks;
};

// Writes a draft of every file, and only then renames them all into place.
Status replace_files(const std::vector<NewFile>& files, Message& message);

}  // namespace depute
