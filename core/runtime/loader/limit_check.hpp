// Checks the sizes of a file's tables against the load limits, before memory is allocated for them.
#pragma once

#include "depute/flatbuffer.hpp"
#include "runtime/context.hpp"

namespace depute {

// Many FlatBuffer offsets may point at one table, so a small file can describe a huge program. This
// class counts the items that the file describes, and stops as soon as a limit is exceeded.
class LimitCheck {
 public:
  explicit LimitCheck(Context& ctx) : ctx_(ctx) {}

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
