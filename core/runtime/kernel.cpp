#include "runtime/kernel.hpp"

namespace depute {
namespace {

// A value, or a list's items. Kernels take no list that has both numbers and tensors.
Values maybe_tensors(Value* const& value) {
  if (value->kind != DEPUTE_LIST) return {&value, 1};
  if (value->length == 0 || is_number(*value->as.items[0])) return {};
  return {value->as.items, value->length};
}

// What cannot be written has no capacity, and so overlaps only itself.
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
      // No kernel takes both, and comparing them would take the product of their lengths.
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
  // Files repeat an op's results after its arguments, so there may be more.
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
