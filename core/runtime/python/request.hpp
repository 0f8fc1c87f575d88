// Builds a depute_request from Python's keyword arguments, which are named after its fields.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <list>

#include "depute/pipeline.h"
#include "runtime/python/bindings.hpp"

namespace depute {

template <class T>
using Dense = py::array_t<T, py::array::c_style>;

template <class T>
T field_or(const py::dict& fields, const char* name, T absent) {
  return fields.contains(name) && !fields[name].is_none() ? fields[name].cast<T>() : absent;
}

// Owns all that the request points to.
class PythonRequest : public depute_request {
 public:
  explicit PythonRequest(const py::dict& fields) : depute_request{} {
    const auto get = [&](const char* name, auto absent) { return field_or(fields, name, absent); };
    const auto string = [&](const char* name) {
      const auto given = get(name, std::optional<std::string>());
      return given ? kept(*given) : nullptr;
    };
    struct_size = sizeof(depute_request);
    text = string("text"), text_pair = string("text_pair"), language = string("language");
    messages_json = string("messages_json"), tools = string("tools");
    template_variables = string("template_variables");
    json_schema = string("json_schema"), grammar = string("grammar");
    for (const std::string& one : get("stop", std::vector<std::string>()))
      stops_.push_back(kept(one));
    stop = stops_.data(), stop_count = stops_.size();
    tokens_ = get("tokens", tokens_), tokens = tokens_.data(), token_count = tokens_.size();
    if (pixels_ = get("pixels", pixels_); pixels_.ndim() == 3 && pixels_.shape(2) == 3) {
      pixels = pixels_.data(), height = pixels_.shape(0), width = pixels_.shape(1);
    }
    if (samples_ = get("samples", samples_); samples_.ndim() == 2) {
      samples = samples_.data(), sample_count = samples_.size(), channels = samples_.shape(1);
    }
    sample_rate = get("sample_rate", size_t{}), flags = get("flags", uint64_t{});
    top_k = get("top_k", size_t{}), threshold = get("threshold", 0.0);
    max_tokens = get("max_tokens", size_t{}), beams = get("beams", size_t{});
  }
  PythonRequest(const PythonRequest&) = delete;

 private:
  const char* kept(const std::string& one) { return strings_.emplace_back(one).c_str(); }

  std::list<std::string> strings_;
  std::vector<const char*> stops_;
  std::vector<int64_t> tokens_;
  Dense<uint8_t> pixels_;
  Dense<float> samples_;
};

}  // namespace depute
