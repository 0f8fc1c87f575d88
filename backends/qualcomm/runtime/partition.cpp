// Loads a subgraph on the HTP (Qualcomm's NPU), and converts its tensors around each run.
#include "partition.hpp"

#include <mutex>
#include <set>

namespace depute::qualcomm {
namespace {

// One lock serves the process: Qualcomm's library has global state, and the HTP runs one graph at a
// time anyway.
struct HtpState {
  std::mutex lock;
  std::set<Partition*> loaded;
};

HtpState& device() {
  static HtpState* instance = new HtpState;
  return *instance;
}

}  // namespace

Partition::Partition(Session& session, const depute_init_args& args)
    : session_(session), blob_(args.blob, args.host) {
  // Compare by prefix, since Android may append a variant to the chip's name.
  if (!blob_.context.empty() && !session.soc.empty() && session.soc.rfind(blob_.soc, 0) != 0) {
    fail(DEPUTE_UNAVAILABLE, "the file was compiled for the ", blob_.soc, ", but this chip is the ",
         session.soc, ". Export it with QnnPartitioner(soc=\"", session.soc,
         "\"), or with precompile=False");
  }
  if (kEmulated && blob_.graph_count > 1) {
    fail(DEPUTE_UNAVAILABLE,
         "Qualcomm's emulator crashes on a context whose graphs share weights, so only a device "
         "runs this file. To check the model here, export it without share_weights");
  }
  if (args.arg_count != blob_.inputs.size() + blob_.outputs.size() ||
      *args.output_count != blob_.outputs.size()) {
    fail(DEPUTE_INVALID_FILE, "the Qualcomm blob does not match the call");
  }
  for (const auto* ports : {&blob_.inputs, &blob_.outputs}) {
    for (const Port& port : *ports) {
      const depute_value& argument = *args.args[buffers_.size()];
      conversion_for(argument, port, ports == &blob_.outputs);
      const size_t bytes = port.count * item_size(port.dtype);
      check_memory(args.host, session.port_bytes + bytes, "the partitions' inputs and outputs");
      session.port_bytes += bytes;
      addresses_.push_back(buffers_.emplace_back(bytes).data());
    }
  }
  const std::lock_guard guard(device().lock);
  load(false);
  args.host->discard(args.host, args.blob);
}

Partition::~Partition() {
  const std::lock_guard guard(device().lock);
  graph_.reset();
  device().loaded.erase(this);
}

void Partition::load(bool profiling) {
  if (graph_ && profiling == profile_.has_value()) return;
  graph_.reset();
  profile_.reset();
  Settings settings = session_.settings;
  if (kEmulated) {
    // The emulator models one chip at a time. Unload other chips' partitions until they next run.
    for (Partition* other : device().loaded) {
      if (other->blob_.soc_model != blob_.soc_model) other->graph_.reset();
    }
    settings["soc_model"] = std::to_string(blob_.soc_model);
  }
  if (profiling) {
    settings["profiling_level"] = "detailed";
    settings["profiling_file_path"] = profile_.emplace().path();
  }
  const std::string model = blob_.context.empty() ? blob_.graph_model() : blob_.context_model();
  try {
    graph_.emplace(model, settings);
  } catch (const Failure& why) {
    // On a device the chip may be the wrong one. The emulator runs any chip, so keep its status.
    fail(kEmulated ? why.status : DEPUTE_UNAVAILABLE,
         "the HTP does not load a partition made for the ", blob_.soc,
         ". Is this another chip, or an older QNN? ", why.message);
  }
  device().loaded.insert(this);
}

void Partition::run(const depute_host* host) {
  const std::lock_guard guard(device().lock);
  load(can_profile_ && host->profiling(host));
  const uint64_t start = host->now_ns(host);
  try {
    graph_->run(blob_, addresses_);
  } catch (const Failure& why) {
    if (!profile_) throw;
    // Qualcomm's profiler fails on some graphs that run well without it, such as many with a Where.
    load(false);
    graph_->run(blob_, addresses_);
    can_profile_ = false;
    const std::string note =
        "a partition is timed only as a whole, since Qualcomm's profiler says: ";
    host->log(host, DEPUTE_LOG_WARNING, (note + why.message).c_str());
  }
  if (profile_) profile_->report(host, start, host->now_ns(host));
}

void Partition::execute(const depute_execute_args& args) {
  const size_t inputs = blob_.inputs.size();
  // A malicious file could pass different arguments than it did at load, so check them in each run.
  for (size_t i = 0; i < inputs; ++i) {
    const Port& port = blob_.inputs[i];
    const Conversion& conversion = conversion_for(*args.inputs[i], port, false);
    conversion.to_device(port, args.inputs[i]->as.tensor->data, addresses_[i]);
  }
  run(args.host);
  for (size_t i = 0; i < args.output_count; ++i) {
    const Port& port = blob_.outputs[i];
    const Conversion& conversion = conversion_for(*args.outputs[i], port, true);
    conversion.to_host(port, addresses_[inputs + i], args.outputs[i]->as.tensor->data);
  }
}

}  // namespace depute::qualcomm
