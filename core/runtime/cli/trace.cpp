#include "runtime/cli/trace.hpp"

#include <chrono>
#include <iomanip>
#include <sstream>

namespace depute {
namespace {

std::string json_string(const std::string& text) {
  std::string result = "\"";
  for (const unsigned char c : text) {
    if (c < ' ' || c == '"' || c == '\\') {
      result += {'\\', 'u', '0', '0', "0123456789abcdef"[c >> 4], "0123456789abcdef"[c & 15]};
    } else {
      result += static_cast<char>(c);
    }
  }
  return result + '"';
}

double microseconds(uint64_t from, uint64_t to) { return static_cast<int64_t>(to - from) / 1e3; }

}  // namespace

// This must be the clock that the runtime uses for its events.
uint64_t Trace::now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Trace::listen(const Module& module) {
  const auto add = [](void* trace, const depute_event* e) {
    const uint64_t count = DEPUTE_HAS(e, count) ? e->count : 0;
    static_cast<Trace*>(trace)->entries_.push_back(
        {"event", e->name ? e->name : "", e->handle, e->start_ns, e->end_ns, count});
  };
  depute_listen(module.handle(), add, this);
}

std::string Trace::json(size_t alternative) const {
  std::ostringstream out;
  out << std::fixed << std::setprecision(3) << R"({"otherData":{"depute":1,"alternative":)"
      << alternative << R"(},"traceEvents":[)";
  for (const Entry& e : entries_) {
    out << (&e == entries_.data() ? "\n" : ",\n") << R"({"ph":"X","pid":1,"tid":1,"cat":")"
        << e.category << R"(","name":)" << json_string(e.name) << R"(,"ts":)"
        << microseconds(origin_ns_, e.start_ns) << R"(,"dur":)"
        << microseconds(e.start_ns, e.end_ns) << R"(,"args":{"handle":)" << e.handle;
    if (e.count) out << R"(,"count":)" << e.count;
    out << "}}";
  }
  return out.str() + "\n]}\n";
}

}  // namespace depute
