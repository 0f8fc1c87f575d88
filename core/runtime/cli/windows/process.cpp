#include "runtime/cli/process.hpp"

#include <algorithm>
#include <cstdio>

#include "depute/system.hpp"

// This needs windows.h first.
#include <shellapi.h>

namespace depute {
namespace {

constexpr char kJobVariable[] = "DEPUTE_RUN_JOB";

}  // namespace

std::vector<std::string> start_process(int, char**) {
  // The console outlives this process, so restore its original code page at exit.
  static const UINT code_page = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] { std::fflush(nullptr), SetConsoleOutputCP(code_page); });
  int count = 0;
  wchar_t** wide = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> words;
  for (int i = 1; i < count; ++i) words.push_back(os::utf8_of(wide[i]));
  LocalFree(wide);
  return words;
}

std::filesystem::path program_path() { return os::file_that_holds(kJobVariable); }

void ignore_interruptions() { SetConsoleCtrlHandler(nullptr, TRUE); }

ChildEnd run_in_child(const std::string& job, const std::function<void()>&, double timeout) {
  // The child inherits this mode, so its crash opens no dialog that would wait for a click.
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  SetEnvironmentVariableW(os::path_of(kJobVariable).c_str(), os::path_of(job).c_str());
  std::wstring command = GetCommandLineW();
  STARTUPINFOW start{};
  start.cb = sizeof(start);
  PROCESS_INFORMATION child;
  std::fflush(nullptr);
  if (!CreateProcessW(program_path().c_str(), command.data(), nullptr, nullptr, FALSE, 0, nullptr,
                      nullptr, &start, &child)) {
    throw std::system_error(int(GetLastError()), std::system_category(), "cannot start a process");
  }
  const DWORD milliseconds = DWORD(std::min(timeout * 1000, INFINITE - 1.0));
  const bool hung = WaitForSingleObject(child.hProcess, milliseconds) == WAIT_TIMEOUT;
  if (hung) TerminateProcess(child.hProcess, 1), WaitForSingleObject(child.hProcess, INFINITE);
  DWORD status = 0;
  GetExitCodeProcess(child.hProcess, &status);
  CloseHandle(child.hThread);
  CloseHandle(child.hProcess);
  if (hung) return {ChildEnd::kHung, ""};
  // The status of a process that crashed is its exception's code, which has the top bit set.
  if (status >> 31 == 0) return {ChildEnd::kExited, "status " + std::to_string(status)};
  char text[32];
  std::snprintf(text, sizeof(text), "exception 0x%lX", status);
  return {ChildEnd::kCrashed, text};
}

std::optional<std::string> job_from_parent() { return os::environment(kJobVariable); }

}  // namespace depute
