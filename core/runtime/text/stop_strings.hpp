// StopStrings: ends a stream of text just before the first stop string that appears in it.
#pragma once

#include "runtime/text/unicode.hpp"

namespace depute::text {

class StopStrings {
 public:
  explicit StopStrings(Span<const char* const> stops) {
    for (const char* stop : stops) {
      if (!stop || !*stop || !is_utf8(stop)) {
        fail(DEPUTE_INVALID_ARGUMENT, {"each stop string must be UTF-8, and not empty"});
      }
      stops_.push_back(stop);
    }
  }

  // Returns the text that can be shown. What may be the start of a stop string is held back.
  std::string add(const std::string& fragment) {
    held_ += fragment;
    size_t cut = held_.npos;
    for (const std::string& stop : stops_) cut = std::min(cut, held_.find(stop));
    if ((found_ = cut != held_.npos)) return std::exchange(held_, "").substr(0, cut);
    const auto may_start_at = [&](size_t at) {
      const std::string_view rest = std::string_view(held_).substr(at);
      return std::any_of(stops_.begin(), stops_.end(),
                         [&](const std::string& stop) { return starts_with(stop, rest); });
    };
    for (cut = 0; cut < held_.size() && !may_start_at(cut);) ++cut;
    return std::exchange(held_, held_.substr(cut)).substr(0, cut);
  }

  bool found() const { return found_; }
  // Returns what was held back, once no more text will come.
  std::string flush() { return std::exchange(held_, ""); }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool found_ = false;
};

}  // namespace depute::text
