// Does with any bytes what an application does with a model, through the C API.
#pragma once

#include <string_view>

#include "depute/depute.h"

namespace fuzz {

// One thread, and limits that keep any file quick.
depute_load_options small_options();

// Loads a copy of the files, which must then be freed. `weights` may be empty. Null if refused.
struct Loaded {
  Loaded(std::string_view program, std::string_view weights);
  Loaded(const Loaded&) = delete;
  ~Loaded();

  depute_module* module = nullptr;
  // Exactly as long as the files, so that the sanitizer sees their ends.
  char *program, *weights = nullptr;
};

// Runs each method on several kinds of input, and reads all that it gives. Returns how many runs
// succeeded. The backends are those that are linked in or registered.
int load_and_run(std::string_view program, std::string_view weights = {});

}  // namespace fuzz
