// One delegated subgraph, loaded on the HTP (Qualcomm's NPU).
#pragma once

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
  // Loads the graph, or reloads it if `profiling` changed. The caller must hold the HTP's lock.
  void load(bool profiling);
  // Runs the graph on the staging buffers, and reports its ops if the host is profiling.
  void run(const depute_host* host);

  const Session& session_;
  const Blob blob_;
  // Staging buffers in the HTP's dtypes, for the inputs and then the outputs.
  std::vector<std::vector<char>> buffers_;
  std::vector<void*> addresses_;
  bool can_profile_ = true;
  std::optional<Profile> profile_;
  std::optional<Graph> graph_;
};

}  // namespace depute::qualcomm
