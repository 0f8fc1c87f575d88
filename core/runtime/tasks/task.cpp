#include "runtime/tasks/task.hpp"

namespace depute::tasks {
namespace {

Json settings_of(depute_module* module) {
  if (!module) fail(DEPUTE_INVALID_ARGUMENT, {"the module is null"});
  if (module->executor->find("get_task"))
    return Json::parse(text::string_method(module, "get_task"));
  if (module->executor->find("get_max_context_len")) {
    return {{"version", 1},
            {"task", "text-generation"},
            {"driver", "language-model"},
            {"input", "text"}};
  }
  fail(DEPUTE_INVALID_FILE,
       {"the file holds no task. Write one with `depute export hf:NAME`, or run it "
        "on tensors"});
}

}  // namespace

Array::Array(depute_dtype dtype, std::vector<int64_t> given)
    : dtype(dtype), sizes(std::move(given)), size_(depute_dtype_size(dtype)) {
  for (const int64_t size : sizes) size_ *= size;
  data_.reset(new char[size_ + 1]);
}

Array Array::rows(const std::vector<size_t>& indices) const {
  if (sizes.empty()) fail_damaged("a tensor has no batch");
  std::vector<int64_t> wanted = sizes;
  wanted[0] = indices.size();
  Array result(dtype, wanted);
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] >= static_cast<size_t>(sizes[0])) fail_damaged("a tensor lacks a row");
    const size_t row = size_ / sizes[0];
    std::memcpy(result.data() + i * row, data() + indices[i] * row, row);
  }
  return result;
}

const Array& Values::get(const std::string& name) const {
  const auto found = find(name);
  if (found == end()) fail_damaged(("nothing gives " + name).c_str());
  return found->second;
}

Task::Task(depute_module* module) : module(module), settings(settings_of(module)) {
  if (settings.at("version") != 1) {
    fail(DEPUTE_UNSUPPORTED, {"the file's task is from a later release of depute. Upgrade depute"});
  }
  if (has_method("get_tokenizer")) text_ = text::TextModel::of(module);
}

void Task::run(const char* method, Values& values) const {
  size_t input_count, output_count;
  text::check_call(depute_method_arity(module, method, &input_count, &output_count));
  std::vector<Array> given;
  std::vector<depute_argument> inputs, outputs(output_count);
  size_t batch = 1;
  for (size_t i = 0; i < input_count; ++i) {
    const char* name;
    int64_t least[DEPUTE_MAX_RANK] = {};
    text::check_call(depute_input_details(module, method, i, &name, least));
    Array& array = given.emplace_back(values.get(name));
    if (least[0] > 1 && !array.sizes.empty() && array.sizes[0] == 1) {
      array = array.rows(std::vector<size_t>(batch = least[0], 0));
    }
    inputs.push_back(tensor(array.data(), array.dtype, array.sizes));
  }
  text::check_call(
      depute_run(module, method, inputs.data(), input_count, outputs.data(), output_count));
  for (size_t i = 0; i < output_count; ++i) {
    const depute_argument& output = outputs[i];
    if (output.kind != DEPUTE_TENSOR) fail_damaged("an output is not a tensor");
    Array array(output.dtype, {output.sizes, output.sizes + output.rank});
    if (array.bytes()) std::memcpy(array.data(), output.data, array.bytes());
    const bool is_repeated =
        batch > 1 && output.rank && output.sizes[0] == static_cast<int64_t>(batch);
    values.insert_or_assign(settings.at("outputs").at(method).at(i),
                            is_repeated ? array.rows({0}) : array);
  }
}

std::pair<int64_t, int64_t> Task::bounds(const char* method, int32_t dim) const {
  depute_argument largest{};
  int64_t least[DEPUTE_MAX_RANK] = {};
  text::check_call(depute_describe_input(module, method, 0, &largest));
  text::check_call(depute_input_details(module, method, 0, nullptr, least));
  return {least[dim], largest.sizes[dim]};
}

const text::TextModel& Task::text() const {
  if (!text_)
    fail(DEPUTE_INVALID_FILE, {"the file has no tokenizer. Give token ids, or export it with one"});
  return *text_;
}

depute_generator* Task::generator() {
  if (!generator_) {
    depute_generator* made;
    text::check_call(depute_generator_create(module, &made));
    generator_.reset(made, depute_generator_free);
  }
  return generator_.get();
}

std::string Task::decode(const std::vector<int64_t>& ids) const {
  return tidied(text().tokenizer.decode(ids, false));
}

std::string Task::tidied(std::string text) const {
  if (!member(settings, "tidies_spaces", false)) return text;
  for (const std::string spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = text::replaced(text, spaced, text::replaced(spaced, " ", ""));
  }
  return text;
}

Values run_whole(const Task& task, const Request& request) {
  // A model that uses token types may have a separate method for pairs of texts. If it has none,
  // "forward" takes the pair.
  const char* method =
      request.text_pair && task.has_method("forward_pair") ? "forward_pair" : "forward";
  Values values;
  if (task.settings.at("input") == "image") {
    values = prepare_image(task, request);
  } else {
    prepare_text(task, request, method, values);
  }
  task.run(method, values);
  task.run("postprocess", values);
  return values;
}

}  // namespace depute::tasks
