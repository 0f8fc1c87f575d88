// OpenVINO's C API, loaded at run time. Unlike its C++ API, it works with any compiler.
#pragma once

// Rename OpenVINO's BOOLEAN, because windows.h has a type of that name.
#define BOOLEAN OV_BOOLEAN
#include <openvino/c/ov_core.h>
#undef BOOLEAN

#include <memory>

#include "depute/backend.hpp"

namespace depute::openvino {

// clang-format off
#define DEPUTE_OPENVINO_FUNCTIONS(X) \
  X(available_devices_free) X(compiled_model_create_infer_request) X(compiled_model_free) \
  X(const_port_get_shape) X(core_compile_model_props) X(core_create) \
  X(core_get_available_devices) X(core_get_property) X(core_read_model_from_memory_buffer) \
  X(free) X(get_last_err_msg) X(infer_request_free) X(infer_request_get_output_tensor_by_index) \
  X(infer_request_get_profiling_info) X(infer_request_infer) \
  X(infer_request_set_input_tensor_by_index) X(infer_request_set_output_tensor_by_index) \
  X(model_const_input_by_index) X(model_const_output_by_index) X(model_free) \
  X(model_inputs_size) X(model_outputs_size) X(output_const_port_free) X(port_get_any_name) \
  X(port_get_element_type) X(profiling_info_list_free) X(shape_free) X(tensor_create) \
  X(tensor_create_from_host_ptr) X(tensor_data) X(tensor_free) X(tensor_get_byte_size) \
  X(tensor_get_shape)
// clang-format on

// Each function has OpenVINO's name, without "ov_".
struct Api {
#define DEPUTE_DECLARE(name) decltype(&ov_##name) name;
  DEPUTE_OPENVINO_FUNCTIONS(DEPUTE_DECLARE)
#undef DEPUTE_DECLARE
  ov_core_t* core;
};

// Loads OpenVINO at the first call, or fails with DEPUTE_UNAVAILABLE.
const Api& api();

// Fails with OpenVINO's message, unless the status is OK.
void check(ov_status_e status);

// Calls a function whose last parameter receives its result, and returns that.
template <class Result, class Function, class... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

// These copy what OpenVINO allocated, and free it.
std::string take(const char* text);
std::vector<int64_t> take(ov_shape_t shape);

template <auto Free>
struct FreeWith {
  template <class Object>
  void operator()(Object* object) const {
    (api().*Free)(object);
  }
};
using Model = std::unique_ptr<ov_model_t, FreeWith<&Api::model_free>>;
using CompiledModel = std::unique_ptr<ov_compiled_model_t, FreeWith<&Api::compiled_model_free>>;
using Request = std::unique_ptr<ov_infer_request_t, FreeWith<&Api::infer_request_free>>;
using Port = std::unique_ptr<ov_output_const_port_t, FreeWith<&Api::output_const_port_free>>;
using OvTensor = std::unique_ptr<ov_tensor_t, FreeWith<&Api::tensor_free>>;

// Like `get`, for a result that one of the types above then owns.
template <class Owner, class Function, class... Arguments>
Owner make(Function function, Arguments... arguments) {
  return Owner(get<typename Owner::pointer>(function, arguments...));
}

std::vector<std::string> device_names();

}  // namespace depute::openvino
