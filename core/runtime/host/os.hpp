// The operating system's services, which posix/ and windows/ each implement. Paths are UTF-8. A
// function that fails returns false or -1, and sets errno.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace depute::os {

struct FileInfo {
  enum { kRegular, kFolder, kOther } kind;
  int64_t size;
  // The time of the last write, in units that depend on the operating system.
  uint64_t modified;
};

// Returns a file descriptor. It does not wait for the writer of a pipe.
int open_to_read(const char* path);
void close(int fd);
bool file_info(int fd, FileInfo& info);
// These transfer exactly `size` bytes, or fail.
bool read_fully(int fd, void* to, size_t size, int64_t offset);
bool write_fully(int fd, const void* from, size_t size);

// Returns the user's folder for caches, or "" if there is none.
std::string user_cache_folder();
// Makes a folder that other users cannot read, unless it exists.
void make_private_folder(const std::string& path);

// Hints to the system about a range of heap memory. They affect only the pages that lie wholly
// inside the range. `release_pages` discards those pages' contents.
void use_huge_pages(void* memory, size_t size, bool on);
void release_pages(void* memory, size_t size);

// Returns the number of cores that the process may use, leaving out slow efficiency cores on POSIX.
size_t default_threads();
// Starts a thread that is never joined, and that gets none of the application's signals. Throws
// std::system_error if it cannot.
void start_worker(std::function<void()> work);

int64_t process_id();
// Registers what to call around each fork. Any may be null. Windows has no fork.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// A monotonic clock that is cheap to read, and exact only to about 10 ms.
int64_t coarse_clock_ms();

}  // namespace depute::os
