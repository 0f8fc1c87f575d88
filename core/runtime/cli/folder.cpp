// Tests each .pte file of a folder in its own process, so that a backend's crash or hang loses only
// that file's result.
#include "runtime/cli/folder.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "depute/module.hpp"
#include "depute/system.hpp"
#include "runtime/cli/process.hpp"

namespace depute {
namespace {

namespace fs = std::filesystem;

std::string on_one_line(std::string text) {
  std::replace_if(text.begin(), text.end(), [](unsigned char c) { return c < ' '; }, ' ');
  return text;
}

// Runs `test`, and returns a verdict such as "passed", then a tab, then a message.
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

// Returns the result that a child process left in `mailbox`, or else how that process ended.
std::string collect_result(const ChildEnd& end, const fs::path& mailbox) {
  std::string result;
  std::getline(std::ifstream(mailbox), result);
  fs::remove(mailbox);
  if (end.how == ChildEnd::kHung) return "error\tthe process hung, and was stopped at the timeout";
  if (end.how == ChildEnd::kCrashed) return "error\tthe process crashed with " + end.detail;
  return result.empty() ? "error\tthe process exited with " + end.detail : result;
}

}  // namespace

void verify_folder(const std::string& folder, double timeout,
                   const std::function<std::string(const std::string&)>& test) {
  const fs::path root = os::path_of(folder), path = root / "results.txt",
                 mailbox = root / ".result";
  const auto post_result = [&](const std::string& file) {
    const std::string result = result_of([&] { return test(file); });
    std::ofstream(mailbox) << result;
  };
  if (const auto file = job_from_parent()) post_result(*file), std::_Exit(0);

  std::set<fs::path> files;
  for (const fs::path& path : fs::directory_iterator(root)) {
    // macOS leaves a hidden "._NAME" file beside each file that it copies to some disks.
    if (path.extension() == ".pte" && path.filename().native()[0] != '.') files.insert(path);
  }
  if (files.empty()) throw std::runtime_error(folder + " has no .pte file");
  std::ofstream results(path, std::ios::binary);
  size_t passed = 0;
  for (const fs::path& file : files) {
    if (!results) break;
    const std::string name = os::utf8_of(file);
    fs::remove(mailbox);
    const ChildEnd end = run_in_child(name, [&] { post_result(name); }, timeout);
    const std::string result = collect_result(end, mailbox);
    const std::string line = on_one_line(os::utf8_of(file.filename())) + "\t" + result;
    // Each line is flushed, so that the results survive if a driver takes the whole device down.
    results << line << std::endl;
    std::puts(line.c_str());
    passed += result == "passed\t";
  }
  if (!results) throw std::runtime_error("cannot write " + os::utf8_of(path));
  if (passed == files.size()) return;
  throw std::runtime_error(std::to_string(files.size() - passed) + " of " +
                           std::to_string(files.size()) + " files did not pass; see " +
                           os::utf8_of(path));
}

}  // namespace depute
