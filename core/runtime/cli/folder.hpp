// `depute-run --verify FOLDER`: tests each .pte file of a folder in a process of its own.
#pragma once

#include <functional>
#include <string>

namespace depute {

// `test` loads one file and runs its tests. It returns what is wrong with the outputs, or "".
//
// Writes FOLDER/results.txt, with a line for each file: its name, a verdict and a message, with
// tabs between them. The verdict is "passed", "wrong", "refused" (an input was invalid), "absent"
// (the backend is unavailable) or "error", which includes a crash and a run over `timeout` seconds.
// Throws std::runtime_error at the end unless every file passed.
void verify_folder(const std::string& folder, double timeout,
                   const std::function<std::string(const std::string&)>& test);

}  // namespace depute
