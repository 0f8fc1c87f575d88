#include "runtime/kernel.hpp"

namespace depute::detail {

Status check_arguments(Context& ctx, Values args, std::initializer_list<Fits> parameters) {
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

}  // namespace depute::detail
