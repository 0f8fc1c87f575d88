// Checks the sizes of a file's tables against the limits, before any memory is taken for them.
#pragma once

#include "depute/flatbuffer.hpp"
#include "runtime/context.hpp"

namespace depute {

// Many offsets may point at one table, so a small file can describe a vast program. This counts
// what it describes, and takes no longer than the limit on items allows.
class Counts {
 public:
  explicit Counts(Context& ctx) : ctx_(ctx) {}

  Status named_data(flat::Vector<flat::Table> entries);
  Status plans(flat::Vector<flat::Table> plans);
  Status metadata(flat::Vector<flat::Table> methods);

 private:
  Status add(uint64_t items);
  Status plan(flat::Table plan);
  Status instruction(flat::Table entry, flat::Vector<flat::Table> delegates);

  Context& ctx_;
  uint64_t items_ = 0;
};

}  // namespace depute
