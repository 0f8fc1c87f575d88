// Tensors in a backend's device memory: those that the application binds as inputs and outputs,
// and those that pass from one partition to another partition of the same backend.
#pragma once

#include "runtime/executor/delegate.hpp"
#include "runtime/executor/inputs.hpp"

struct depute_buffer {
  // Only its `plugin` and `backend` fields may be used, since the buffer may outlive the session.
  depute::BackendSession owner;
  void* handle;
  size_t size;
};

namespace depute {

// Returns null if the backend has no device memory.
inline const depute_device_memory* memory_of(const BackendSession& session) {
  return DEPUTE_OPTIONAL(session.backend, memory);
}

Status allocate_buffer(Plugins& plugins, const BackendSession& session, size_t size,
                       depute_buffer& buffer);
void release_buffer(Plugins& plugins, const depute_buffer& buffer);
Status upload(Context& ctx, Plugins& plugins, const depute_buffer& buffer, depute_bytes from);
Status download(Context& ctx, Plugins& plugins, const depute_buffer& buffer, void* to, size_t size);

// The device buffers of one method. A tensor may stay on a device if only one backend's partitions
// use it. Any other tensor is in host memory. If the application passes a device buffer for such a
// tensor, the data is copied.
class DeviceTensors {
 public:
  DeviceTensors(Context& ctx, Plugins& plugins, const ValueTable& values, Inputs& inputs)
      : ctx_(ctx), plugins_(plugins), values_(values), inputs_(inputs) {}

  // To load, call `begin`, then `visit` for each instruction in order, and then `allocate`.
  Status begin();
  void visit(const Delegate& delegate, Values args);
  void visit(Values args, bool is_kernel);
  Status allocate(Values outputs);
  void release();
  // Forgets the buffers without releasing them.
  void abandon() { places_ = {}; }

  // Starts a run. Each device tensor in `inputs` is replaced with a host tensor of the same shape.
  // Its data is downloaded, unless the backend can use the device buffer directly.
  Status bind(Arguments& inputs, Values outputs, Arguments destinations);
  // Sets `buffers` to the device handle of each argument, unless the partition uses host memory.
  Status buffers_for(const Delegate& delegate, Values args, void* const*& buffers);
  // Ends a run. Uploads each result that is in host memory but is wanted in a device buffer.
  Status finish(Arguments inputs, Values outputs, Arguments destinations);

 private:
  struct Place {
    // The backend that uses the tensor, and whether the tensor must be in host memory regardless.
    const BackendSession* session;
    bool needs_host;
    bool is_written, is_read, is_output;
    // The buffer of a tensor that passes between partitions: `own`, or the `own` of another tensor
    // that the memory plan puts at the same address.
    const depute_buffer* shared;
    depute_buffer own;
    // The application's buffer, if this run uses it directly.
    const depute_buffer* bound;
  };

  Place& place_of(const StoredTensor& tensor) const {
    return places_[&tensor - values_.tensors().data()];
  }
  void use(const Value& value, const BackendSession* session, bool writes);
  bool try_bind(const StoredTensor& tensor, const depute_buffer& buffer);
  bool is_bound(const Value& value) const;

  Context& ctx_;
  Plugins& plugins_;
  const ValueTable& values_;
  Inputs& inputs_;
  // One for each tensor of the method. Empty if none of the module's backends has device memory.
  Span<Place> places_;
  // Scratch for loading. During `visit` it lists the partitions' outputs whose host memory no later
  // tensor has reused. During `allocate` it lists the tensors that own a buffer.
  const StoredTensor** live_data_ = nullptr;
  size_t live_count_ = 0;
  Span<depute_argument> host_inputs_;
};

}  // namespace depute
