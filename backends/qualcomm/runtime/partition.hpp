// One partition on the HTP.
#pragma once

#include <optional>

#include "convert.hpp"
#include "ort.hpp"
#include "profile.hpp"

namespace depute::qualcomm {

// What the partitions of a module share.
struct Session {
  // The chip of this machine, or the one to emulate. Empty if it is not known.
  std::string soc;
  Settings settings;
};

class Partition {
 public:
  Partition(const Session& session, const depute_init_args& args);
  ~Partition();
  void execute(const depute_execute_args& args);

 private:
  // The caller holds the lock.
  void load(bool profiling);

  const Session& session_;
  const Blob blob_;
  // For the inputs, and then the outputs.
  std::vector<const Conversion*> conversions_;
  std::vector<std::vector<char>> buffers_;
  std::vector<void*> addresses_;
  std::optional<Profile> profile_;
  std::optional<Graph> graph_;
};

}  // namespace depute::qualcomm
