#include "runtime/llm/state_buffers.hpp"

#include <map>
#include <string>

#include "runtime/loader/schema.hpp"

namespace depute {

void StateBuffers::find(const Executor& executor, size_t count, size_t context) {
  using flat::Table;
  const Arena arena = executor.state();
  const size_t alternative = executor.alternative();
  const std::string wanted =
      "forward" + (alternative ? schema::kAlternativeMark + std::to_string(alternative) : "");
  std::map<std::string_view, Buffer> found;
  for (Table plan : executor.program().plans()) {
    if (plan.string(schema::plan::kName) != wanted) continue;
    for (Table value : plan.vector<Table>(schema::plan::kValues)) {
      if (value.get<uint8_t>(schema::choice::kTag) != schema::value::kTensor) continue;
      const Table tensor = value.table(schema::choice::kValue);
      const Table place = tensor.table(schema::tensor::kAllocation);
      const std::string_view name =
          tensor.table(schema::tensor::kExtra).string(schema::extra::kName);
      if (place.get<uint32_t>(schema::allocation::kArena) != schema::kStateArena ||
          name.find("state.") == name.npos) {
        continue;
      }
      const auto sizes = tensor.vector<int32_t>(schema::tensor::kSizes);
      const uint64_t offset = place.get<uint32_t>(schema::allocation::kOffsetLow) |
                              uint64_t{place.get<uint32_t>(schema::allocation::kOffsetHigh)} << 32;
      size_t bytes = element_size(DType(tensor.get<int8_t>(schema::tensor::kType)));
      for (const int32_t size : sizes) {
        if (size < 1 || __builtin_mul_overflow(bytes, size, &bytes)) return;
      }
      if (offset > arena.size() || bytes > arena.size() - offset) return;
      const bool is_kv = name.find("state.kv.") != name.npos && sizes.size() == 4;
      found[name] = {{arena.data() + offset, bytes},
                     is_kv ? size_t(sizes[0]) * sizes[1] : 0,
                     is_kv ? size_t(sizes[2]) : 0};
    }
  }
  if (found.size() != count) return;
  context_ = context;
  for (const auto& [name, buffer] : found) buffers_.push_back(buffer);
}

std::vector<Span<char>> StateBuffers::pieces(Filled filled, bool everything) const {
  std::vector<Span<char>> pieces;
  for (const auto& [bytes, heads, rows] : buffers_) {
    if (!rows) pieces.push_back(bytes);
    if (!rows || (rows >= context_ && !everything)) continue;
    const size_t row_bytes = bytes.size() / heads / rows;
    for (size_t head = 0; head < heads; ++head) {
      for (size_t at = filled.end - std::min(filled.end, rows); at < filled.count;) {
        const size_t run = std::min(filled.count - at, rows - at % rows);
        pieces.push_back({bytes.data() + (head * rows + at % rows) * row_bytes, run * row_bytes});
        at += run;
      }
    }
  }
  return pieces;
}

}  // namespace depute
