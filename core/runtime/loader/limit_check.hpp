// Checks the sizes of a file's tables against the load limits, before memory is allocated for them.
#pragma once

#include "depute/flatbuffer.hpp"
#include "runtime/context.hpp"
#include "runtime/loader/schema.hpp"

namespace depute {

using flat::Table;
using Tables = flat::Vector<Table>;

// A delegate call counts as this many items toward `limits.items`, since initializing one costs far
// more than loading anything else.
constexpr uint64_t kItemsPerDelegate = 100;
// The number of memory arenas is capped, because every run compares each input's address with every
// arena. Real files have only a few.
constexpr size_t kMaxArenas = 256;

// Returns the length of a vector of any element type. Reading it as a vector of bytes stays in
// bounds, since every element takes at least a byte.
inline size_t length(Table table, int field) { return table.vector<uint8_t>(field).size(); }

// Returns how deeply a method's inputs and outputs nest. `json` describes them with one outer
// object, and a further object for each tuple, list or dict.
inline uint64_t depth_of(std::string_view json) {
  int64_t depth = -1, deepest = 0;
  bool quoted = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '\\')
      ++i;
    else if (json[i] == '"')
      quoted = !quoted;
    else if (!quoted)
      depth += (json[i] == '{') - (json[i] == '}');
    deepest = std::max(deepest, depth);
  }
  return deepest;
}

inline Status check_limit(Context& ctx, const char* name, uint64_t limit, uint64_t amount) {
  return amount <= limit ? Status{} : ctx.over_limit(name, limit, amount, name);
}

// Many FlatBuffer offsets may point at one table, so a small file can describe a huge program. This
// class counts the items that the file describes, and stops as soon as a limit is exceeded.
class LimitCheck {
 public:
  explicit LimitCheck(Context& ctx) : ctx_(ctx) {}

  Status named_data(flat::Vector<flat::Table> entries) {
    for (Table entry : entries) DEPUTE_TRY(add(1 + length(entry, schema::named::kKey)));
    return {};
  }

  Status plans(flat::Vector<flat::Table> plans) {
    DEPUTE_TRY(check_limit(ctx_, "methods", ctx_.limits.methods, plans.size()));
    for (Table one : plans) DEPUTE_TRY(plan(one));
    return {};
  }

  Status metadata(flat::Vector<flat::Table> methods) {
    DEPUTE_TRY(check_limit(ctx_, "methods", ctx_.limits.methods, methods.size()));
    for (Table method : methods) {
      const std::string_view nesting = method.string(schema::method::kNesting);
      DEPUTE_TRY(add(length(method, schema::method::kName) + nesting.size()));
      if (const uint64_t depth = depth_of(nesting); depth > ctx_.limits.nesting) {
        return ctx_.over_limit("nesting", ctx_.limits.nesting, depth, "levels of nesting");
      }
      for (Table input : method.vector<Table>(schema::method::kInputs)) {
        DEPUTE_TRY(add(1 + length(input, schema::input::kName)));
      }
      for (Table guard : method.vector<Table>(schema::method::kGuards)) {
        DEPUTE_TRY(add(1 + length(guard, schema::guard::kCode)));
      }
    }
    return {};
  }

 private:
  Status add(uint64_t items) {
    return check_limit(ctx_, "items", ctx_.limits.items, items_ += items);
  }

  Status plan(flat::Table plan) {
    namespace field = schema::plan;
    DEPUTE_TRY(check_limit(ctx_, "inputs", ctx_.limits.inputs, length(plan, field::kInputs)));
    if (length(plan, field::kArenaSizes) > kMaxArenas) {
      return ctx_.damaged("a method plans more than ", kMaxArenas, " arenas");
    }
    for (int list : {field::kName, field::kValues, field::kInputs, field::kOutputs, field::kChains,
                     field::kOperators, field::kDelegates}) {
      DEPUTE_TRY(add(length(plan, list)));
    }
    for (Table entry : plan.vector<Table>(field::kValues)) {
      const uint8_t tag = entry.get<uint8_t>(schema::choice::kTag);
      const Table body = entry.table(schema::choice::kValue);
      if (tag > schema::value::kTensor) DEPUTE_TRY(add(length(body, 0)));
      if (tag != schema::value::kTensor) continue;
      DEPUTE_TRY(add(length(body.table(schema::tensor::kExtra), schema::extra::kName)));
    }
    for (Table op : plan.vector<Table>(field::kOperators)) {
      // An operator counts as many items, because loading it searches the tables of all kernels.
      DEPUTE_TRY(add(20 + length(op, schema::op::kName) + length(op, schema::op::kOverload)));
    }
    const Tables delegates = plan.vector<Table>(field::kDelegates);
    for (Table delegate : delegates) DEPUTE_TRY(add(length(delegate, schema::delegate::kId)));
    for (Table chain : plan.vector<Table>(field::kChains)) {
      const Tables entries = chain.vector<Table>(schema::chain::kInstructions);
      DEPUTE_TRY(add(entries.size()));
      for (Table entry : entries) DEPUTE_TRY(instruction(entry, delegates));
    }
    return {};
  }

  Status instruction(flat::Table entry, flat::Vector<flat::Table> delegates) {
    const uint8_t kind = entry.get<uint8_t>(schema::choice::kTag);
    const Table body = entry.table(schema::choice::kValue);
    if (kind == schema::instruction::kKernel) return add(length(body, 1));
    const uint32_t index = body.get<int32_t>(0);
    if (kind != schema::instruction::kDelegate || index >= delegates.size()) return {};
    return add(kItemsPerDelegate + length(body, 1) +
               length(delegates[index], schema::delegate::kSpecs));
  }

  Context& ctx_;
  uint64_t items_ = 0;
};

}  // namespace depute
