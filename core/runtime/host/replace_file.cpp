#include "runtime/host/replace_file.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <deque>

#include "runtime/host/draft.hpp"

namespace depute {
namespace {

// Returns false with errno set.
bool write_draft(const NewFile& file, Draft& draft) {
  if (!draft.create(file.path)) return false;
  for (const depute_bytes chunk : file.chunks) {
    for (size_t done = 0; done < chunk.size;) {
      const ssize_t count = write(draft.fd(), static_cast<const char*>(chunk.data) + done,
                                  std::min<size_t>(chunk.size - done, INT_MAX));
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) done += count;
    }
  }
  return draft.sync();
}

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
    if (!write_draft(file, drafts.emplace_back())) return cannot_write(file.path, message);
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (!drafts[i].move_in()) return cannot_write(files[i].path, message);
  }
  return {};
}

}  // namespace depute
