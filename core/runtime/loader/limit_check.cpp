#include "runtime/loader/limit_check.hpp"

#include "runtime/loader/schema.hpp"

namespace depute {
namespace {

using flat::Table;
using Tables = flat::Vector<Table>;

// Preparing a call of a backend is worth many plain items.
constexpr uint64_t kItemsPerDelegate = 100;
// No exporter plans more than a few, and each input is compared with all.
constexpr size_t kMaxArenas = 256;

// Any vector's length: its items take at least a byte each.
size_t length(Table table, int field) { return table.vector<uint8_t>(field).size(); }

// The JSON has an object for the call, and one for each tuple, list or dict.
uint64_t depth_of(std::string_view json) {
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

}  // namespace

Status Counts::add(uint64_t items) {
  if ((items_ += items) <= ctx_.limits.items) return {};
  return ctx_.beyond("items", ctx_.limits.items, items_, "items");
}

Status Counts::named_data(Tables entries) {
  for (Table entry : entries) DEPUTE_TRY(add(1 + length(entry, schema::named::kKey)));
  return {};
}

Status Counts::plans(Tables plans) {
  if (plans.size() > ctx_.limits.methods) {
    return ctx_.beyond("methods", ctx_.limits.methods, plans.size(), "methods");
  }
  for (Table one : plans) DEPUTE_TRY(plan(one));
  return {};
}

Status Counts::plan(Table plan) {
  namespace field = schema::plan;
  if (const size_t inputs = length(plan, field::kInputs); inputs > ctx_.limits.inputs) {
    return ctx_.beyond("inputs", ctx_.limits.inputs, inputs, "inputs");
  }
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
    // Each is looked for among all kernels.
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

Status Counts::instruction(Table entry, Tables delegates) {
  const uint8_t kind = entry.get<uint8_t>(schema::choice::kTag);
  const Table body = entry.table(schema::choice::kValue);
  if (kind == schema::instruction::kKernel) return add(length(body, 1));
  const uint32_t index = body.get<int32_t>(0);
  if (kind != schema::instruction::kDelegate || index >= delegates.size()) return {};
  return add(kItemsPerDelegate + length(body, 1) +
             length(delegates[index], schema::delegate::kSpecs));
}

Status Counts::metadata(Tables methods) {
  if (methods.size() > ctx_.limits.methods) {
    return ctx_.beyond("methods", ctx_.limits.methods, methods.size(), "methods");
  }
  for (Table method : methods) {
    const std::string_view nesting = method.string(schema::method::kNesting);
    DEPUTE_TRY(add(length(method, schema::method::kName) + nesting.size()));
    if (const uint64_t depth = depth_of(nesting); depth > ctx_.limits.nesting) {
      return ctx_.beyond("nesting", ctx_.limits.nesting, depth, "levels of nesting");
    }
    for (Table input : method.vector<Table>(schema::method::kInputs)) {
      DEPUTE_TRY(add(1 + length(input, schema::input::kName)));
    }
    for (Table condition : method.vector<Table>(schema::method::kConditions)) {
      DEPUTE_TRY(add(1 + length(condition, schema::condition::kCode)));
    }
  }
  return {};
}

}  // namespace depute
