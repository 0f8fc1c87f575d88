#include "state.hpp"

#include "foundation.hpp"
#include "multi_array.hpp"

namespace depute::coreml {

State::State(Session& session, const Package& package, Id model)
    : session_(session), package_(package) {
  const Id description = send::model_description(model);
  if (!send::responds_to(description, send::state_descriptions.selector())) return;
  for (Id key : from_ns_array(send::all_keys(send::state_descriptions(description)))) {
    const std::string name = from_ns_string(key);
    const auto shared = package.buffers.find(name);
    // A state with no buffer name belongs to this model alone, so it gets a unique key.
    const std::string own = name + '\0' + std::to_string(reinterpret_cast<uintptr_t>(this));
    buffers_.push_back({name, shared == package.buffers.end() ? own : shared->second});
  }
  if (buffers_.empty()) return;
  state_ = Object::adopt(send::new_state(model));
  if (!state_) fail(DEPUTE_BACKEND_FAILED, "Core ML cannot make the model's state");
}

Id State::acquire() {
  for (const auto& [name, key] : buffers_) {
    const auto holder = session_.holders.find(key);
    if (holder == session_.holders.end()) {
      write(name, package_.initial(name));
    } else if (const auto& [other, name_there] = holder->second; other != this) {
      write(name, other->read(name_there));
    }
    session_.holders[key] = {this, name};
  }
  return state_;
}

void State::reset() {
  for (const Buffer& buffer : buffers_) session_.holders.erase(buffer.key);
}

void State::with_array(const std::string& name, const std::function<void(Id)>& use) const {
  ArrayHandler::lend(
      [&](const ArrayHandler* handler) { send::get_state_array(state_, ns_string(name), handler); },
      use);
}

std::string State::read(const std::string& name) const {
  std::string bytes;
  with_array(name, [&](Id array) {
    read_array(array, [&](const View& from) {
      bytes.resize(element_count(from.shape) * sizeof(uint16_t));
      convert(from, dense_view(bytes.data(), DEPUTE_FLOAT16, from.shape));
    });
  });
  return bytes;
}

void State::write(const std::string& name, std::string_view bytes) const {
  with_array(name, [&](Id array) {
    write_array(array, [&](const View& to) {
      if (bytes.empty()) {
        uint16_t zero = 0;
        return convert({&zero, DEPUTE_FLOAT16, to.shape, Shape(to.shape.size(), 0)}, to);
      }
      check_blob(bytes.size() == element_count(to.shape) * sizeof(uint16_t),
                 "a state's value has the wrong size");
      convert(dense_view(const_cast<char*>(bytes.data()), DEPUTE_FLOAT16, to.shape), to);
    });
  });
}

}  // namespace depute::coreml
