// One partition on the HTP.
#pragma once

#include <optional>

#include "convert.hpp"
#include "profile.hpp"
#include "session.hpp"

namespace depute::qualcomm {

class Partition {
 public:
  Partition(Session& session, const depute_init_args& args);
  ~Partition();
  void execute(const depute_execute_args& args);

 private:
  // The caller holds the lock.
  void load(bool profiling);

  const Session& session_;
  const Blob blob_;
  // For the inputs, and then the outputs.
  std::vector<std::vector<char>> buffers_;
  std::vector<void*> addresses_;
  std::optional<Profile> profile_;
  std::optional<Graph> graph_;
};

}  // namespace depute::qualcomm
