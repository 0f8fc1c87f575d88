// The process-level services that depute-run needs. posix/ and windows/ each implement them.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace depute {

#ifdef _WIN32
constexpr char kPathSeparator = ';';
#else
constexpr char kPathSeparator = ':';
#endif

// Returns the arguments of `main`, after the program's name, as UTF-8.
std::vector<std::string> start_process(int argc, char** argv);

// The path of this program, or an empty path if it is unknown.
std::filesystem::path program_path();

// From here on, neither Ctrl-C nor a limit on file size ends the process.
void ignore_interruptions();

struct ChildEnd {
  enum { kExited, kCrashed, kHung } how;
  // Text such as "status 1", "signal 11" or "exception 0xC0000005". It is empty after a hang.
  std::string detail;
};

// Calls `work` in a child process, which is killed after `timeout` seconds. Windows cannot fork, so
// there `work` is ignored, and the child runs this program again with the same arguments. That
// child must call `job_from_parent`, which returns `job`, and do the work itself.
ChildEnd run_in_child(const std::string& job, const std::function<void()>& work, double timeout);
std::optional<std::string> job_from_parent();

}  // namespace depute
