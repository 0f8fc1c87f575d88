#include "partition.hpp"

#include <algorithm>
#include <cctype>

namespace depute::openvino {
namespace {

std::string read_string(BlobReader& reader) {
  const depute_bytes text = reader.take(reader.read());
  return {static_cast<const char*>(text.data), text.size};
}

depute_bytes read_named_data(BlobReader& reader, const depute_host* host) {
  depute_bytes found;
  check_host(host->named_data(host, read_string(reader).c_str(), &found));
  return found;
}

ov_element_type_e type_of(depute_dtype dtype) {
  static const std::map<depute_dtype, ov_element_type_e> types = {
      {DEPUTE_FLOAT32, F32}, {DEPUTE_FLOAT16, F16},    {DEPUTE_BFLOAT16, BF16},
      {DEPUTE_INT64, I64},   {DEPUTE_INT32, I32},      {DEPUTE_INT8, I8},
      {DEPUTE_UINT8, U8},    {DEPUTE_BOOL, OV_BOOLEAN}};
  check_blob(types.count(dtype), "an argument has a dtype that OpenVINO lacks");
  return types.at(dtype);
}

OvTensor wrap(ov_element_type_e type, const int64_t* sizes, int64_t rank, const void* data) {
  // OpenVINO refuses a null pointer, even for an empty tensor.
  static const int64_t kNothing = 0;
  if (!data) data = &kNothing;
  return make<OvTensor>(api().tensor_create_from_host_ptr, type,
                        ov_shape_t{rank, const_cast<int64_t*>(sizes)}, const_cast<void*>(data));
}

// Wraps an argument's memory without a copy. OpenVINO checks its dtype and shape.
OvTensor wrap(const depute_value& value) {
  if (value.kind == DEPUTE_INT) return wrap(I64, nullptr, 0, &value.as.integer);
  check_blob(value.kind == DEPUTE_TENSOR, "an argument is neither a tensor nor an integer");
  const depute_tensor& tensor = *value.as.tensor;
  return wrap(type_of(tensor.dtype), tensor.sizes, tensor.rank, tensor.data);
}

size_t bytes_of(const OvTensor& tensor) {
  return get<size_t>(api().tensor_get_byte_size, tensor.get());
}
void* data_of(const OvTensor& tensor) { return get<void*>(api().tensor_data, tensor.get()); }

void resize(const depute_host* host, depute_value& output, const std::vector<int64_t>& sizes) {
  check_host(host->resize(host, output.as.tensor, sizes.data(), sizes.size()));
}

// Returns a port's sizes, or nothing if they vary.
std::optional<std::vector<int64_t>> sizes_of(const Port& port) {
  ov_shape_t shape{};
  if (api().const_port_get_shape(port.get(), &shape) != OK) return std::nullopt;
  return take(shape);
}

// OpenVINO narrows int64 to int32, and would give a wrong answer for a number that does not fit.
void check_range(const depute_value& value, const OvTensor& input, size_t index) {
  if (value.kind == DEPUTE_TENSOR && value.as.tensor->dtype != DEPUTE_INT64) return;
  const int64_t* first = static_cast<const int64_t*>(data_of(input));
  const int64_t* last = first + bytes_of(input) / sizeof(int64_t);
  const int64_t* wide = std::find_if(first, last, [](int64_t x) { return x != int32_t(x); });
  if (wide == last) return;
  fail(DEPUTE_INVALID_ARGUMENT, "the partition's input ", index, " holds ", *wide,
       ", but OpenVINO's integers have 32 bits. Leave its ops to another backend, with skip_ops");
}

}  // namespace

Partition::Partition(Session& session, const depute_init_args& args) {
  const depute_host* host = args.host;
  BlobReader reader(args.blob);
  reader.expect_magic("DOV1");
  check_version(reader.read(), 1, "depute-openvino");
  const uint32_t checksum = reader.read();
  check_crc(reader.rest(), checksum);
  device_ = session.choose(read_string(reader));
  const std::string precision = read_string(reader), xml = read_string(reader);
  const depute_bytes weights = read_named_data(reader, host);
  const int64_t weight_bytes = weights.size;
  model_ = make<Model>(api().core_read_model_from_memory_buffer, api().core, xml.data(), xml.size(),
                       wrap(U8, &weight_bytes, 1, weights.data).get());

  check_blob(*args.output_count <= args.arg_count, "its call does not count its outputs");
  const size_t inputs = args.arg_count - *args.output_count;
  const size_t model_inputs = get<size_t>(api().model_inputs_size, model_.get());
  const size_t model_outputs = get<size_t>(api().model_outputs_size, model_.get());
  while (reader.rest().size) {
    const std::string name = read_string(reader);
    check_blob(inputs + buffers_.size() < model_inputs, "it has too many buffers");
    add_buffer(session, host, name, read_named_data(reader, host), inputs + buffers_.size());
  }
  check_blob(model_inputs == inputs + buffers_.size() &&
                 model_outputs >= *args.output_count + buffers_.size(),
             "its inputs and outputs do not match the call");
  for (size_t i = 0; i < *args.output_count; ++i) {
    output_sizes_.push_back(
        sizes_of(make<Port>(api().model_const_output_by_index, model_.get(), i)));
  }
  for (size_t i = *args.output_count + buffers_.size(); i < model_outputs; ++i) {
    nan_checks_.push_back(i);
  }

  settings_ = {{"PERFORMANCE_HINT", "LATENCY"}};
  // Fix the precision. By default, OpenVINO would choose bf16 or fp16, and would quantize the
  // activations of layers that have int8 weights.
  if (device_.rfind("NPU", 0) != 0) {
    settings_["INFERENCE_PRECISION_HINT"] = precision;
    settings_["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0";
  }
  // Disable Snippets, the CPU plugin's op fuser. It crashes on masked attention, and gives wrong
  // results for some int8 layers.
  if (device_ == "CPU") {
    settings_["SNIPPETS_MODE"] = "DISABLE";
    settings_["INFERENCE_NUM_THREADS"] = std::to_string(host->threads);
  }
  if (session.caches ? session.caches == "true" : device_ != "CPU") {
    settings_["CACHE_DIR"] = cache_folder(host, "openvino");
  }
  try {
    compile(false);
  } catch (const Failure& failure) {
    // Export checks the model only against OpenVINO's CPU plugin, so another device may refuse it.
    fail(device_ == "CPU" ? DEPUTE_BACKEND_FAILED : DEPUTE_UNAVAILABLE,
         "OpenVINO cannot compile a partition for the ", device_, ": ", failure.message);
  }
}

void Partition::add_buffer(Session& session, const depute_host* host, const std::string& name,
                           depute_bytes initial, size_t input) {
  const Port port = make<Port>(api().model_const_input_by_index, model_.get(), input);
  const auto type = get<ov_element_type_e>(api().port_get_element_type, port.get());
  auto sizes = sizes_of(port);
  check_blob(
      sizes && initial.size == bytes_of(wrap(type, sizes->data(), sizes->size(), initial.data)),
      "a buffer has the wrong size");
  if (!session.buffers.count(name)) {
    check_memory(host, 2 * uint64_t{initial.size}, "a mutable buffer");
    const ov_shape_t shape{int64_t(sizes->size()), sizes->data()};
    const auto allocate = [&] { return make<OvTensor>(api().tensor_create, type, shape); };
    session.buffers[name] = {allocate(), allocate(), initial};
    session.buffers[name].reset();
  }
  buffers_.push_back(&session.buffers[name]);
}

// Per-layer timing is a compile option that slows a model down, so the model is compiled again
// whenever profiling is turned on or off.
void Partition::compile(bool profiling) {
  settings_["PERF_COUNT"] = profiling ? "YES" : "NO";
  std::vector<ov_property_t> properties;
  for (const auto& [key, value] : settings_) properties.push_back({key.c_str(), value.c_str()});
  const auto compiled =
      make<CompiledModel>(api().core_compile_model_props, api().core, model_.get(), device_.c_str(),
                          properties.size(), properties.data());
  request_ = make<Request>(api().compiled_model_create_infer_request, compiled.get());
  profiling_ = profiling;
}

void Partition::execute(const depute_execute_args& args) {
  const depute_host* host = args.host;
  refuse_nan(args, "OpenVINO");
  if (bool(host->profiling(host)) != profiling_) compile(!profiling_);
  const auto set_input = [&](size_t index, const OvTensor& tensor) {
    check(api().infer_request_set_input_tensor_by_index(request_.get(), index, tensor.get()));
  };
  const auto set_output = [&](size_t index, const OvTensor& tensor) {
    check(api().infer_request_set_output_tensor_by_index(request_.get(), index, tensor.get()));
  };
  for (size_t i = 0; i < args.input_count; ++i) {
    const OvTensor input = wrap(*args.inputs[i]);
    check_range(*args.inputs[i], input, i);
    set_input(i, input);
  }
  for (size_t i = 0; i < args.output_count; ++i) {
    check_blob(args.outputs[i]->kind == DEPUTE_TENSOR, "an output is not a tensor");
    if (!output_sizes_[i]) continue;
    resize(host, *args.outputs[i], *output_sizes_[i]);
    set_output(i, wrap(*args.outputs[i]));
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    set_input(args.input_count + i, buffers_[i]->value);
    set_output(args.output_count + i, buffers_[i]->next);
  }
  const uint64_t start_ns = profiling_ ? host->now_ns(host) : 0;
  check(api().infer_request_infer(request_.get()));
  if (profiling_) report_layers(host, start_ns);
  for (size_t output : nan_checks_) refuse_computed_nan(output);
  for (size_t i = 0; i < args.output_count; ++i) {
    if (output_sizes_[i]) continue;
    const auto result =
        make<OvTensor>(api().infer_request_get_output_tensor_by_index, request_.get(), i);
    resize(host, *args.outputs[i], take(get<ov_shape_t>(api().tensor_get_shape, result.get())));
    const size_t bytes = bytes_of(result);
    check_blob(bytes == bytes_of(wrap(*args.outputs[i])), "an output has the wrong dtype");
    if (bytes) std::memcpy(args.outputs[i]->as.tensor->data, data_of(result), bytes);
  }
  for (MutableBuffer* buffer : buffers_) std::swap(buffer->value, buffer->next);
}

// Fails if the model computed a NaN. Export adds boolean outputs that report this, each named after
// the op that may have made the NaN.
void Partition::refuse_computed_nan(size_t output) {
  const auto found =
      make<OvTensor>(api().infer_request_get_output_tensor_by_index, request_.get(), output);
  check_blob(bytes_of(found) == 1, "a check for NaN is not one boolean");
  if (!*static_cast<const char*>(data_of(found))) return;
  const Port port = make<Port>(api().model_const_output_by_index, model_.get(), output);
  fail(DEPUTE_INVALID_ARGUMENT, "for this input, the partition's ",
       take(get<char*>(api().port_get_any_name, port.get())),
       ", or arithmetic after it, meets an infinity or gives NaN, and OpenVINO would turn NaN into "
       "a number. Leave that op and those that read it to another backend, with skip_ops");
}

// OpenVINO gives only each layer's duration, so the events are laid end to end.
void Partition::report_layers(const depute_host* host, uint64_t start_ns) {
  auto layers =
      get<ov_profiling_info_list_t>(api().infer_request_get_profiling_info, request_.get());
  for (size_t i = 0; i < layers.size; ++i) {
    const ov_profiling_info_t& layer = layers.profiling_infos[i];
    if (layer.status != ov_profiling_info_t::EXECUTED) continue;
    // A layer's name starts with its op's debug handle, unless OpenVINO added the layer.
    const char* name = layer.node_name;
    const int64_t handle = std::isdigit(static_cast<unsigned char>(*name)) ? std::atoll(name) : -1;
    const uint64_t end_ns = start_ns + 1000 * layer.real_time;
    const depute_event event{sizeof(event), layer.node_type, handle, start_ns, end_ns};
    host->event(host, &event);
    start_ns = end_ns;
  }
  api().profiling_info_list_free(&layers);
}

}  // namespace depute::openvino
