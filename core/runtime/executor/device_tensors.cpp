#include "runtime/executor/device_tensors.hpp"

namespace depute {
namespace {

// At most this many live tensors are kept on a device. Loading compares each tensor with all the
// live ones, so without a cap a malicious file could make loading slow.
constexpr size_t kMaxLive = 1024;

bool overlap(const StoredTensor& a, const StoredTensor& b) {
  const auto x = reinterpret_cast<uintptr_t>(a.data), y = reinterpret_cast<uintptr_t>(b.data);
  return x < y + b.max_bytes() && y < x + a.max_bytes();
}

const depute_buffer* buffer_in(const depute_argument& argument) {
  const bool is_buffer = argument.kind == DEPUTE_DEVICE_TENSOR;
  return is_buffer ? static_cast<const depute_buffer*>(argument.data) : nullptr;
}

Status check_size(Context& ctx, const depute_buffer& buffer, size_t size) {
  DEPUTE_CHECK(ctx, size <= buffer.size, "a device buffer has ", buffer.size, " bytes, but ", size,
               " are needed. Allocate a larger one");
  return {};
}

template <class Call>
Status call_owner(Plugins& plugins, const BackendSession& owner, const Call& call) {
  DEPUTE_TRY(plugins.check_fork(owner));
  return plugins.name_backend(owner, plugins.call([&] { return call(*memory_of(owner)); }));
}

// Returns an input's size in bytes, or 0 if its dtype or shape is wrong. `Inputs::bind` reports
// that error later.
size_t bytes_of(const depute_argument& given, const StoredTensor& declared) {
  if (given.dtype != declared.dtype || given.rank != declared.rank) return 0;
  for (int32_t dim = 0; dim < given.rank; ++dim) {
    if (given.sizes[dim] < 0 || given.sizes[dim] > declared.max_sizes[dim]) return 0;
  }
  return product({given.sizes, static_cast<size_t>(given.rank)}) * element_size(declared.type());
}

size_t count_uses(const depute_buffer* buffer, Arguments inputs, Arguments outputs) {
  const auto uses = [&](const depute_argument& argument) { return buffer_in(argument) == buffer; };
  return std::count_if(inputs.begin(), inputs.end(), uses) +
         std::count_if(outputs.begin(), outputs.end(), uses);
}

}  // namespace

Status allocate_buffer(Plugins& plugins, const BackendSession& session, size_t size,
                       depute_buffer& buffer) {
  void* handle = nullptr;
  DEPUTE_TRY(call_owner(plugins, session, [&](const depute_device_memory& memory) {
    return memory.allocate(session.state, plugins.host(), size, &handle);
  }));
  buffer = {session, handle, size};
  return {};
}

void release_buffer(Plugins& plugins, const depute_buffer& buffer) {
  if (!plugins.is_lost_to_fork(buffer.owner)) memory_of(buffer.owner)->release(buffer.handle);
}

Status upload(Context& ctx, Plugins& plugins, const depute_buffer& buffer, depute_bytes from) {
  DEPUTE_TRY(check_size(ctx, buffer, from.size));
  return call_owner(plugins, buffer.owner, [&](const depute_device_memory& memory) {
    return memory.upload(buffer.handle, plugins.host(), from.data, from.size);
  });
}

Status download(Context& ctx, Plugins& plugins, const depute_buffer& buffer, void* to,
                size_t size) {
  DEPUTE_TRY(check_size(ctx, buffer, size));
  return call_owner(plugins, buffer.owner, [&](const depute_device_memory& memory) {
    return memory.download(buffer.handle, plugins.host(), to, size);
  });
}

void DeviceTensors::release() {
  for (const Place& place : places_) {
    if (place.own.handle) release_buffer(plugins_, place.own);
  }
  places_ = {};
}

Status DeviceTensors::begin() {
  const BackendSession* session = plugins_.sessions();
  while (session && !memory_of(*session)) session = session->next;
  if (!session) return {};
  DEPUTE_TRY(ctx_.allocate(values_.tensors().size(), places_));
  DEPUTE_TRY(ctx_.scratch(kMaxLive, live_data_));
  live_count_ = 0;
  return {};
}

// Records that a value is read or written by a partition on the backend `session`, or by the host
// if `session` is null.
void DeviceTensors::use(const Value& value, const BackendSession* session, bool writes) {
  if (value.kind == DEPUTE_LIST) {
    for (const Value* item : Values(value.as.items, value.length)) {
      if (item->kind == DEPUTE_TENSOR) use(*item, nullptr, writes);
    }
  }
  if (value.kind != DEPUTE_TENSOR) return;
  const StoredTensor& tensor = stored(value);
  Place& place = place_of(tensor);
  const bool is_planned = tensor.storage == StoredTensor::kPlanned;
  place.needs_host |= !session || (place.session && place.session != session) || tensor.dim_order;
  place.session = session;
  if (!writes) {
    place.is_read = true;
    if (place.is_written || (tensor.is_input && !is_planned)) return;
    // No instruction wrote this tensor, so it may be a view that shares another tensor's planned
    // memory. Keep it on the host, along with every live tensor that it overlaps.
    place.needs_host = true;
    for (const StoredTensor* live : Span(live_data_, live_count_)) {
      if (overlap(*live, tensor)) place_of(*live).needs_host = true;
    }
    return;
  }
  place.needs_host |= place.is_written || !is_planned || values_.is_state(tensor.data);
  place.is_written = true;
  const auto is_reused = [&](const StoredTensor* live) { return overlap(*live, tensor); };
  live_count_ = std::remove_if(live_data_, live_data_ + live_count_, is_reused) - live_data_;
  place.needs_host |= live_count_ == kMaxLive;
  if (!place.needs_host) live_data_[live_count_++] = &tensor;
}

void DeviceTensors::visit(const Delegate& delegate, Values args) {
  const BackendSession* session = memory_of(delegate.session()) ? &delegate.session() : nullptr;
  for (size_t i = 0; i < args.size() && !places_.empty(); ++i) {
    use(*args[i], session, i >= delegate.input_count());
  }
}

// Records the uses of an instruction that runs on the host. A kernel's last argument is its result.
// The same value also appears earlier as the `out` argument, and both count as writes.
void DeviceTensors::visit(Values args, bool is_kernel) {
  for (size_t i = 0; i < args.size() && !places_.empty(); ++i) {
    use(*args[i], nullptr, is_kernel && i > 0 && args[i] == args.back());
  }
}

Status DeviceTensors::allocate(Values outputs) {
  if (places_.empty()) return {};
  for (const Inputs::Input& input : inputs_.all()) {
    if (input.declared.kind == DEPUTE_TENSOR)
      place_of(stored(input.declared)).needs_host |= input.written;
  }
  for (const Value* output : outputs) {
    if (output->kind != DEPUTE_TENSOR) continue;
    Place& place = place_of(stored(*output));
    if (!place.is_written || place.is_output) use(*output, nullptr, false);
    place.is_output = true;
  }
  live_count_ = 0;
  for (const StoredTensor& tensor : values_.tensors()) {
    Place& place = place_of(tensor);
    if (place.needs_host || !place.is_written || !place.is_read || place.is_output) continue;
    // Keep bool tensors on the host. GPU shaders cannot address single bytes, so bools need a
    // conversion, which is faster on the host.
    if (tensor.type() == DType::kBool) continue;
    for (const StoredTensor* owner : Span(live_data_, live_count_)) {
      const Place& other = place_of(*owner);
      const bool fits = other.session == place.session && other.own.size >= tensor.max_bytes();
      if (fits && owner->data == tensor.data) place.shared = &other.own;
    }
    if (place.shared) continue;
    DEPUTE_TRY(allocate_buffer(plugins_, *place.session, tensor.max_bytes(), place.own));
    place.shared = &place.own;
    if (live_count_ < kMaxLive) live_data_[live_count_++] = &tensor;
  }
  return {};
}

// Uses the application's buffer in place of the tensor, if only that buffer's backend touches it.
bool DeviceTensors::try_bind(const StoredTensor& tensor, const depute_buffer& buffer) {
  if (places_.empty() || ctx_.platform().watching()) return false;
  Place& place = place_of(tensor);
  if (place.needs_host || !place.session) return false;
  if (memory_of(*place.session) != memory_of(buffer.owner)) return false;
  place.bound = &buffer;
  return true;
}

bool DeviceTensors::is_bound(const Value& value) const {
  return !places_.empty() && value.kind == DEPUTE_TENSOR && place_of(stored(value)).bound;
}

Status DeviceTensors::bind(Arguments& inputs, Values outputs, Arguments destinations) {
  for (Place& place : places_) place.bound = nullptr;
  for (const Arguments side : {inputs, destinations}) {
    for (const depute_argument& given : side) {
      DEPUTE_CHECK(ctx_, given.kind != DEPUTE_DEVICE_TENSOR || (given.data && !given.strides),
                   "a device tensor needs a depute_buffer as its data, and no strides");
    }
  }
  for (size_t i = 0; i < destinations.size(); ++i) {
    const depute_buffer* buffer = buffer_in(destinations[i]);
    if (!buffer) continue;
    DEPUTE_CHECK(ctx_, outputs[i]->kind == DEPUTE_TENSOR, "output ", i, " is not a tensor");
    DEPUTE_CHECK(ctx_, count_uses(buffer, inputs, destinations) == 1, "the buffer of output ", i,
                 " is also another argument. Give it a buffer of its own");
    // Check the size before the run, since failing after it would leave the state changed.
    DEPUTE_TRY(check_size(ctx_, *buffer, stored(*outputs[i]).max_bytes()));
    try_bind(stored(*outputs[i]), *buffer);
  }
  const Arguments given = inputs;
  if (given.size() != inputs_.all().size()) return {};
  for (size_t i = 0; i < given.size(); ++i) {
    const depute_buffer* buffer = buffer_in(given[i]);
    if (!buffer) continue;
    if (inputs.data() == given.data()) {
      if (host_inputs_.empty()) DEPUTE_TRY(ctx_.allocate(given.size(), host_inputs_));
      std::copy(given.begin(), given.end(), host_inputs_.begin());
      inputs = host_inputs_;
    }
    host_inputs_[i].kind = DEPUTE_TENSOR;
    const Inputs::Input& input = inputs_.all()[i];
    if (input.declared.kind != DEPUTE_TENSOR) continue;
    DEPUTE_CHECK(ctx_, !input.written || count_uses(buffer, given, {}) == 1, "input ", i,
                 ", which the model writes to, shares its buffer with another input");
    const size_t size = bytes_of(given[i], stored(input.declared));
    DEPUTE_TRY(check_size(ctx_, *buffer, size));
    DEPUTE_TRY(inputs_.staging(ctx_, i, host_inputs_[i].data));
    if (try_bind(stored(input.declared), *buffer)) continue;
    DEPUTE_TRY(download(ctx_, plugins_, *buffer, host_inputs_[i].data, size));
  }
  return {};
}

Status DeviceTensors::buffers_for(const Delegate& delegate, Values args, void* const*& buffers) {
  // Use no device buffers while a debugger watches the tensors, since it reads host memory.
  if (places_.empty() || !memory_of(delegate.session()) || ctx_.platform().watching()) return {};
  void** handles;
  DEPUTE_TRY(ctx_.scratch(args.size(), handles));
  for (size_t i = 0; i < args.size(); ++i) {
    const Place* place = args[i]->kind == DEPUTE_TENSOR ? &place_of(stored(*args[i])) : nullptr;
    const depute_buffer* buffer = !place ? nullptr : place->bound ? place->bound : place->shared;
    handles[i] = buffer ? buffer->handle : nullptr;
  }
  buffers = handles;
  return {};
}

Status DeviceTensors::finish(Arguments inputs, Values outputs, Arguments destinations) {
  const auto copy_out = [&](const depute_argument& to, const Value& value) -> Status {
    if (!buffer_in(to) || value.kind != DEPUTE_TENSOR || is_bound(value)) return {};
    return upload(ctx_, plugins_, *buffer_in(to),
                  {tensor_of(value).data, tensor_of(value).nbytes()});
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs_.all()[i].written) DEPUTE_TRY(copy_out(inputs[i], inputs_.all()[i].declared));
  }
  for (size_t i = 0; i < destinations.size(); ++i) {
    DEPUTE_TRY(copy_out(destinations[i], *outputs[i]));
  }
  return {};
}

}  // namespace depute
