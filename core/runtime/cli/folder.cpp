// Forks for each file, so that a backend's crash or hang costs only that file's result.
#include "runtime/cli/folder.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <set>
#include <thread>

#include "depute/module.hpp"

namespace depute {
namespace {

namespace fs = std::filesystem;

std::string on_one_line(std::string text) {
  std::replace_if(text.begin(), text.end(), [](unsigned char c) { return c < ' '; }, ' ');
  return text;
}

// Returns the verdict and the message.
std::string result_of(const std::function<std::string()>& test) {
  try {
    const std::string problem = test();
    return (problem.empty() ? "passed\t" : "wrong\t") + problem;
  } catch (const Error& error) {
    const char* verdict = error.status == DEPUTE_INVALID_ARGUMENT ? "refused\t"
                          : error.status == DEPUTE_UNAVAILABLE    ? "absent\t"
                                                                  : "error\t";
    return verdict + on_one_line(error.what());
  } catch (const std::exception& error) {
    return "error\t" + on_one_line(error.what());
  }
}

// The child leaves its result in `mailbox`, which it shares with this process.
std::string result_in_child(const std::function<std::string()>& test, double timeout,
                            const fs::path& mailbox) {
  std::fflush(nullptr);
  fs::remove(mailbox);
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error(std::string("cannot fork: ") + std::strerror(errno));
  if (child == 0) {
    const std::string result = result_of(test);
    std::ofstream(mailbox) << result;
    _exit(0);
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout);
  int status = 0;
  bool hung = false;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) hung = true, kill(child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  std::string result;
  std::getline(std::ifstream(mailbox), result);
  fs::remove(mailbox);
  if (hung) return "error\tthe process hung, and was stopped at the timeout";
  if (WIFSIGNALED(status)) {
    return "error\tthe process crashed with signal " + std::to_string(WTERMSIG(status));
  }
  if (!result.empty()) return result;
  return "error\tthe process exited with status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace

void verify_folder(const std::string& folder, double timeout,
                   const std::function<std::string(const std::string&)>& test) {
  std::set<fs::path> files;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    // macOS leaves a hidden "._NAME" file beside each file that it copies to some disks.
    if (path.extension() == ".pte" && path.filename().string()[0] != '.') files.insert(path);
  }
  if (files.empty()) throw std::runtime_error(folder + " has no .pte file");
  const fs::path path = fs::path(folder) / "results.txt", mailbox = fs::path(folder) / ".result";
  std::ofstream results(path);
  size_t passed = 0;
  for (const fs::path& file : files) {
    if (!results) break;
    const std::string result = result_in_child([&] { return test(file); }, timeout, mailbox);
    const std::string line = on_one_line(file.filename()) + "\t" + result;
    // Each line is flushed, so that the results survive if a driver takes the whole device down.
    results << line << std::endl;
    std::puts(line.c_str());
    passed += result == "passed\t";
  }
  if (!results) throw std::runtime_error("cannot write " + path.string());
  if (passed == files.size()) return;
  throw std::runtime_error(std::to_string(files.size() - passed) + " of " +
                           std::to_string(files.size()) + " files did not pass; see " +
                           path.string());
}

}  // namespace depute
