#include "partition.hpp"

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

ov::element::Type type_of(depute_dtype dtype) {
  using namespace ov::element;
  static const std::map<depute_dtype, Type> types = {
      {DEPUTE_FLOAT32, f32}, {DEPUTE_FLOAT16, f16}, {DEPUTE_BFLOAT16, bf16},
      {DEPUTE_INT64, i64},   {DEPUTE_INT32, i32},   {DEPUTE_INT8, i8},
      {DEPUTE_UINT8, u8},    {DEPUTE_BOOL, boolean}};
  check_blob(types.count(dtype), "an argument has a dtype that OpenVINO lacks");
  return types.at(dtype);
}

// Wraps an argument's memory without a copy. OpenVINO checks it against the model's own form.
ov::Tensor wrap(const depute_value& value) {
  if (value.kind == DEPUTE_INT)
    return {ov::element::i64, {}, const_cast<int64_t*>(&value.as.integer)};
  check_blob(value.kind == DEPUTE_TENSOR, "an argument is neither a tensor nor an integer");
  const depute_tensor& tensor = *value.as.tensor;
  return {type_of(tensor.dtype), ov::Shape(tensor.sizes, tensor.sizes + tensor.rank), tensor.data};
}

void resize(const depute_host* host, depute_value& output, const ov::Shape& shape) {
  const std::vector<int64_t> sizes(shape.begin(), shape.end());
  check_host(host->resize(host, output.as.tensor, sizes.data(), sizes.size()));
}

// OpenVINO narrows int64 to int32, and would give a wrong answer for a number that does not fit.
void check_range(const ov::Tensor& input, size_t index) {
  if (input.get_element_type() != ov::element::i64) return;
  const int64_t *first = input.data<const int64_t>(), *last = first + input.get_size();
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
  model_ = core().read_model(xml, ov::Tensor(ov::element::u8, {weights.size}, weights.data));

  check_blob(*args.output_count <= args.arg_count, "its call does not count its outputs");
  const size_t inputs = args.arg_count - *args.output_count;
  while (reader.rest().size) {
    const std::string name = read_string(reader);
    check_blob(inputs + buffers_.size() < model_->inputs().size(), "it has too many buffers");
    add_buffer(session, host, name, read_named_data(reader, host),
               model_->input(inputs + buffers_.size()));
  }
  check_blob(model_->inputs().size() == inputs + buffers_.size() &&
                 model_->outputs().size() == *args.output_count + buffers_.size(),
             "its inputs and outputs do not match the call");
  for (size_t i = 0; i < *args.output_count; ++i) {
    is_dynamic_.push_back(model_->output(i).get_partial_shape().is_dynamic());
  }

  settings_ = {ov::hint::performance_mode(ov::hint::PerformanceMode::LATENCY)};
  // By default, OpenVINO would choose bf16 or fp16, and quantize the inputs of int8 weights.
  if (device_.rfind("NPU", 0) != 0) {
    settings_.insert({ov::hint::inference_precision(ov::element::Type(precision)),
                      ov::hint::dynamic_quantization_group_size(0)});
  }
  // Snippets, the CPU plugin's fuser, crashes on masked attention and is wrong on some int8 layers.
  if (device_ == "CPU") {
    settings_.insert({ov::inference_num_threads(host->threads), {"SNIPPETS_MODE", "DISABLE"}});
  }
  if (session.caches ? session.caches == "true" : device_ != "CPU") {
    settings_.insert(ov::cache_dir(cache_folder(host, "openvino")));
  }
  try {
    compile(false);
  } catch (const ov::Exception& error) {
    // Export asks only the CPU plugin, so another device may still refuse the model.
    fail(device_ == "CPU" ? DEPUTE_BACKEND_FAILED : DEPUTE_UNAVAILABLE,
         "OpenVINO cannot compile a partition for the ", device_, ": ", error.what());
  }
}

void Partition::add_buffer(Session& session, const depute_host* host, const std::string& name,
                           depute_bytes initial, const ov::Output<ov::Node>& port) {
  const ov::element::Type type = port.get_element_type();
  check_blob(initial.size == ov::shape_size(port.get_shape()) * type.size(),
             "a buffer has the wrong size");
  if (!session.buffers.count(name)) {
    check_memory(host, 2 * uint64_t{initial.size}, "a mutable buffer");
    session.buffers[name] = {{type, port.get_shape()}, {type, port.get_shape()}, initial};
    session.buffers[name].reset();
  }
  buffers_.push_back(&session.buffers[name]);
}

// Timing each layer slows a model down, so that takes a compilation of its own.
void Partition::compile(bool profiling) {
  settings_[ov::enable_profiling.name()] = profiling;
  request_ = core().compile_model(model_, device_, settings_).create_infer_request();
  profiling_ = profiling;
}

void Partition::execute(const depute_execute_args& args) {
  const depute_host* host = args.host;
  if (bool(host->profiling(host)) != profiling_) compile(!profiling_);
  for (size_t i = 0; i < args.input_count; ++i) {
    const ov::Tensor input = wrap(*args.inputs[i]);
    check_range(input, i);
    request_.set_input_tensor(i, input);
  }
  for (size_t i = 0; i < args.output_count; ++i) {
    check_blob(args.outputs[i]->kind == DEPUTE_TENSOR, "an output is not a tensor");
    if (is_dynamic_[i]) continue;
    resize(host, *args.outputs[i], model_->get_output_shape(i));
    request_.set_output_tensor(i, wrap(*args.outputs[i]));
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    request_.set_input_tensor(args.input_count + i, buffers_[i]->value);
    request_.set_output_tensor(args.output_count + i, buffers_[i]->next);
  }
  const uint64_t start_ns = profiling_ ? host->now_ns(host) : 0;
  request_.infer();
  if (profiling_) report_layers(host, start_ns);
  for (size_t i = 0; i < args.output_count; ++i) {
    if (!is_dynamic_[i]) continue;
    const ov::Tensor result = request_.get_output_tensor(i);
    resize(host, *args.outputs[i], result.get_shape());
    if (result.get_size()) result.copy_to(wrap(*args.outputs[i]));
  }
  for (MutableBuffer* buffer : buffers_) std::swap(buffer->value, buffer->next);
}

// OpenVINO gives only each layer's duration, so the events are laid end to end.
void Partition::report_layers(const depute_host* host, uint64_t start_ns) {
  for (const ov::ProfilingInfo& layer : request_.get_profiling_info()) {
    if (layer.status != ov::ProfilingInfo::Status::EXECUTED) continue;
    // Export starts each layer's name with its op's handle. OpenVINO's own layers have none.
    const char* name = layer.node_name.c_str();
    const int64_t handle = std::isdigit(static_cast<unsigned char>(*name)) ? std::atoll(name) : -1;
    const uint64_t end_ns = start_ns + std::chrono::nanoseconds(layer.real_time).count();
    const depute_event event{sizeof(event), layer.node_type.c_str(), handle, start_ns, end_ns};
    host->event(host, &event);
    start_ns = end_ns;
  }
}

}  // namespace depute::openvino
