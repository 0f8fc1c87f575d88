#include "runtime/kernel.hpp"

namespace depute {
namespace {

// Returns the value, or its items if it is a list of tensors. No list mixes numbers and tensors.
Values maybe_tensors(Value* const& value) {
  if (value->kind != DEPUTE_LIST) return {&value, 1};
  if (value->length == 0 || is_number(*value->as.items[0])) return {};
  return {value->as.items, value->length};
}

// A read-only tensor has a capacity of 0, and counts as overlapping only itself.
bool overlap(const Value& first, const Value& second) {
  if (first.kind != DEPUTE_TENSOR || second.kind != DEPUTE_TENSOR) return false;
  const Tensor &a = tensor_of(first), &b = tensor_of(second);
  if (!a.capacity || !b.capacity) return &a == &b;
  const uintptr_t gap = reinterpret_cast<uintptr_t>(a.data) - reinterpret_cast<uintptr_t>(b.data);
  return gap < b.capacity || -gap < a.capacity;
}

}  // namespace

Status check_overlaps(Context& ctx, const Kernel& kernel, Values args) {
  if (kernel.traits & (kInPlace | kView)) return {};
  for (size_t i = kernel.first_output; i < std::min<size_t>(kernel.end, args.size()); ++i) {
    for (size_t j = 0; j < i; ++j) {
      // Skip a pair of lists, which would take quadratic time to compare. No kernel has both a list
      // input and a list output.
      if (args[i]->kind == DEPUTE_LIST && args[j]->kind == DEPUTE_LIST) continue;
      for (const Value* other : maybe_tensors(args[j])) {
        for (const Value* output : maybe_tensors(args[i])) {
          if (overlap(*output, *other)) return ctx.damaged("arguments ", j, " and ", i, " overlap");
        }
      }
    }
  }
  return {};
}

Status detail::check_arguments(Context& ctx, Values args, std::initializer_list<Fits> parameters) {
  // A file repeats an op's results after its arguments, so extra arguments are allowed.
  if (args.size() < parameters.size()) {
    return ctx.damaged("the call has ", args.size(), " arguments, but the kernel takes ",
                       parameters.size());
  }
  size_t index = 0;
  for (Fits fits : parameters) {
    if (!fits(*args[index])) return ctx.damaged("argument ", index, " is of the wrong kind");
    ++index;
  }
  return {};
}

}  // namespace depute
