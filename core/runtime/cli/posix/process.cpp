#include "runtime/cli/process.hpp"

#include <sys/wait.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include <chrono>
#include <climits>
#include <csignal>
#include <cstdio>
#include <thread>

namespace depute {

std::vector<std::string> start_process(int argc, char** argv) { return {argv + 1, argv + argc}; }

std::filesystem::path program_path() {
  char path[PATH_MAX] = "/proc/self/exe";
#ifdef __APPLE__
  uint32_t size = sizeof(path);
  _NSGetExecutablePath(path, &size);
#endif
  std::error_code unknown;
  return std::filesystem::canonical(path, unknown);
}

void ignore_interruptions() {
  for (const int number : {SIGINT, SIGXFSZ}) std::signal(number, SIG_IGN);
}

ChildEnd run_in_child(const std::string&, const std::function<void()>& work, double timeout) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
  if (child == 0) work(), _exit(0);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout);
  int status = 0;
  bool hung = false;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) hung = true, kill(child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (hung) return {ChildEnd::kHung, ""};
  if (WIFSIGNALED(status))
    return {ChildEnd::kCrashed, "signal " + std::to_string(WTERMSIG(status))};
  return {ChildEnd::kExited, "status " + std::to_string(WEXITSTATUS(status))};
}

std::optional<std::string> job_from_parent() { return std::nullopt; }

}  // namespace depute
