// The next version of a file, which takes the old one's place only once it is whole.
#pragma once

#include <string>

namespace depute {

// Where the system allows, a draft has no name until the moment it moves in, so a process that is
// killed leaves nothing behind. Elsewhere it is a hidden .part file, locked while its writer lives.
//
// Its calls return false with errno set.
class Draft {
 public:
  Draft() = default;
  Draft(const Draft&) = delete;
  ~Draft() { close(); }

  // A target that is a device or a pipe has nothing to lose, and is opened to be written directly.
  // Drafts that killed processes have left in the same folder are deleted.
  bool create(const std::string& target);
  int fd() const { return fd_; }
  // Flushes what was written to the disk.
  bool sync();
  bool move_in();
  // Deletes the draft, unless it has moved in.
  void close();

 private:
  bool create_unnamed();
  bool create_named();
  std::string new_name() const;

  // `target_` is empty if it is written directly. `name_` is empty while the draft has none.
  std::string target_, folder_, name_;
  int fd_ = -1;
};

}  // namespace depute
