#include "runtime/host/atomic_write.hpp"

#include <cerrno>
#include <cstring>
#include <deque>
#include <random>

#include "runtime/host/os.hpp"

namespace depute {
namespace {

// On failure, returns false and sets errno.
bool write_draft(const NewFile& file, Draft& draft) {
  if (!draft.create(file.path)) return false;
  for (const depute_bytes chunk : file.chunks) {
    if (!os::write_fully(draft.fd(), chunk.data, chunk.size)) return false;
  }
  return draft.sync();
}

Status cannot_write(const std::string& path, Message& message) {
  return message.fail(
      DEPUTE_IO_FAILED,
      {"cannot write ", path.c_str(), ": ", std::strerror(errno),
       ". What was there is unchanged; check the folder and its free space, and save again"});
}

}  // namespace

std::string Draft::new_name() const {
  return folder_ + ".depute-" + std::to_string(std::random_device()()) + ".part";
}

Status replace_files(const std::vector<NewFile>& files, Message& message) {
  std::deque<Draft> drafts;
  for (const NewFile& file : files) {
    if (!write_draft(file, drafts.emplace_back())) return cannot_write(file.path, message);
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (!drafts[i].move_in()) return cannot_write(files[i].path, message);
  }
  return {};
}

}  // namespace depute
