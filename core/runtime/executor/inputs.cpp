#include "runtime/executor/inputs.hpp"

#include <functional>
#include <numeric>
#include <utility>

#include "runtime/executor/guards.hpp"
#include "runtime/loader/schema.hpp"
#include "runtime/strided_copy.hpp"

namespace depute {
namespace {

using Input = Inputs::Input;

Sizes shape_of(const depute_argument& tensor) {
  return {tensor.sizes, static_cast<size_t>(std::clamp<int32_t>(tensor.rank, 0, kMaxRank))};
}

void append(Message& message, const depute_argument& value) {
  switch (value.kind) {
    case DEPUTE_TENSOR:
      return message.append({"a tensor ", static_cast<DType>(value.dtype), shape_of(value)});
    case DEPUTE_INT:
      return message.append({value.integer});
    case DEPUTE_BOOLEAN:
      return message.append({value.integer ? "True" : "False"});
    case DEPUTE_REAL:
      return message.append({value.real});
    case DEPUTE_STRING:
      return message.append({"\"", value.string, "\""});
  }
  message.append({"None"});
}

// Appends what an input must be, such as "a tensor float32[1, 3, 8..64]".
void append_expected(Message& message, const Input& input) {
  if (input.declared.kind != DEPUTE_TENSOR) return append(message, describe(input.declared, true));
  const StoredTensor& tensor = stored(input.declared);
  message.append({"a tensor ", tensor.type(), "["});
  for (int32_t dim = 0; dim < tensor.rank; ++dim) {
    if (dim) message.append({", "});
    if (min_size(tensor, input.info, dim) != tensor.max_sizes[dim])
      message.append({min_size(tensor, input.info, dim), ".."});
    message.append({tensor.max_sizes[dim]});
  }
  message.append({"]"});
}

// The same as a cast, which on a 32-bit chip would link in 600 bytes of software floating point.
double to_double(int64_t n) { return int32_t(n >> 32) * 0x1p32 + uint32_t(n); }

bool same_number(const depute_argument& a, const depute_argument& b) {
  if (a.kind != DEPUTE_REAL && b.kind != DEPUTE_REAL) return a.integer == b.integer;
  const double x = a.kind == DEPUTE_REAL ? a.real : to_double(a.integer);
  const double y = b.kind == DEPUTE_REAL ? b.real : to_double(b.integer);
  return x == y || (x != x && y != y);
}

// Whether a tensor is dense, with its dims in this order in memory. An empty order allows anything.
bool has_dim_order(const depute_argument& tensor, flat::Vector<int64_t> order) {
  const Sizes sizes = shape_of(tensor);
  int64_t expected = 1;
  for (size_t i = order.size(); i-- && product(sizes);) {
    const uint64_t dim = order[i];
    if (dim >= sizes.size() || order.size() != sizes.size()) return false;
    const int64_t stride = tensor.strides ? tensor.strides[dim] : product(sizes.from(dim + 1));
    if (sizes[dim] != 1 && stride != expected) return false;
    if (__builtin_mul_overflow(expected, sizes[dim], &expected)) return false;
  }
  return true;
}

// Returns null if `given` fits the input, and otherwise advice for the error message.
const char* mismatch(const Input& input, const depute_argument& given) {
  const char* const kFixed = "Its value was fixed at export: make it a tensor to let it vary";
  const depute_kind kind = input.declared.kind;
  if (kind != DEPUTE_TENSOR) {
    if (input.info.get<uint8_t>(schema::input::kVaries)) {
      return given.kind == kind ? nullptr : "Give an integer";
    }
    const depute_argument declared = describe(input.declared, true);
    if (is_number(input.declared)) {
      return is_number({given.kind, 0, {}}) && same_number(given, declared) ? nullptr : kFixed;
    }
    if (given.kind != kind) return kFixed;
    const bool same = kind != DEPUTE_STRING ||
                      (given.string && std::string_view(given.string) == declared.string);
    return same ? nullptr : kFixed;
  }
  const StoredTensor& tensor = stored(input.declared);
  if (given.kind != DEPUTE_TENSOR) return "Give an array of that dtype and shape";
  if (given.dtype != tensor.dtype) return "Convert it to that dtype";
  if (given.rank != tensor.rank) return "Give it that many dimensions";
  for (int32_t dim = 0; dim < tensor.rank; ++dim) {
    if (given.sizes[dim] < min_size(tensor, input.info, dim) ||
        given.sizes[dim] > tensor.max_sizes[dim]) {
      return "Resize it, or export with dynamic_shapes that allow these sizes";
    }
  }
  return given.data || product(shape_of(given)) == 0 ? nullptr : "Its data pointer is null";
}

// Explains a failed guard, as in "x.shape[1] must be a multiple of 4, but is 10".
Status explain_guard(Context& ctx, flat::Table guard, Span<Input> inputs, Arguments given) {
  const std::string_view requirement = guard.string(schema::guard::kRequirement);
  const Status status = ctx.invalid(requirement, ", but");
  GuardRead reads[kMaxGuardReads];
  const size_t count = reads_of(guard.vector<int64_t>(schema::guard::kCode), given, reads);
  for (size_t i = 0; i < count; ++i) {
    Message name;
    name.append({inputs[reads[i].input].name});
    if (reads[i].dim >= 0) name.append({".shape[", reads[i].dim, "]"});
    const bool is_subject =
        count == 1 && requirement.substr(0, requirement.find(" must ")) == name.text();
    if (!is_subject) ctx.message().append({i ? " and " : " ", name.text()});
    ctx.message().append({" is ", reads[i].value});
  }
  const std::string_view source = guard.string(schema::guard::kSource);
  if (!source.empty()) ctx.message().append({". That was assumed when tracing ", source});
  ctx.message().append({". Change the inputs, or export with other dynamic_shapes"});
  return status;
}

struct Extent {
  uintptr_t begin, end;
};

Extent extent_of(const depute_argument& tensor) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(tensor.data);
  if (tensor.kind != DEPUTE_TENSOR || product(shape_of(tensor)) == 0) return {0, 0};
  const int64_t item = element_size(static_cast<DType>(tensor.dtype));
  if (!tensor.strides)
    return {start, start + static_cast<size_t>(product(shape_of(tensor)) * item)};
  Extent extent{start, start + static_cast<size_t>(item)};
  for (int32_t dim = 0; dim < tensor.rank; ++dim) {
    const int64_t reach = (tensor.sizes[dim] - 1) * tensor.strides[dim] * item;
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

// Kernels need each bool to be 0 or 1, but an array may hold any byte: Pillow's True is 255.
bool has_other_bools(const StoredTensor& tensor, const void* data) {
  if (kBareMetal || tensor.type() != DType::kBool) return false;
  const auto* bytes = static_cast<const uint8_t*>(data);
  return std::accumulate(bytes, bytes + tensor.nbytes(), uint8_t{0}, std::bit_or<uint8_t>()) > 1;
}

void normalize_bools(StoredTensor& tensor) {
  if (kBareMetal || tensor.type() != DType::kBool) return;
  for (uint8_t& byte : Span<uint8_t>(static_cast<uint8_t*>(tensor.data), tensor.nbytes()))
    byte = byte != 0;
}

}  // namespace

int64_t min_size(const StoredTensor& tensor, flat::Table info, int32_t dim) {
  if (!tensor.dynamic) return tensor.max_sizes[dim];
  return info ? info.vector<int64_t>(schema::input::kMinSizes)[dim] : 0;
}

void explain_input(Message& message, const Input& input, size_t index, std::string_view problem,
                   const char* remedy) {
  message.append({"input ", index});
  if (*input.name) message.append({" (", input.name, ")"});
  message.append({" ", problem, ", but "});
  append_expected(message, input);
  message.append({" was expected. ", remedy});
}

depute_argument describe(const Value& value, bool upper_bounds) {
  depute_argument shown{};
  shown.kind = value.kind;
  if (is_number(value)) {
    shown.integer = scalar_of(value).integer;
    shown.real = value.kind == DEPUTE_REAL ? scalar_of(value).real : to_double(shown.integer);
  } else if (value.kind == DEPUTE_STRING) {
    shown.string = value.as.string;
  } else if (value.kind == DEPUTE_TENSOR) {
    const StoredTensor& tensor = stored(value);
    shown.dtype = tensor.dtype;
    shown.rank = tensor.rank;
    std::copy_n(upper_bounds ? tensor.max_sizes : tensor.sizes, tensor.rank, shown.sizes);
    if (!upper_bounds) shown.data = tensor.data;
  }
  return shown;
}

Status Inputs::load(Context& ctx, const ValueTable& values, flat::Table plan,
                    flat::Table metadata) {
  const auto indices = plan.vector<int32_t>(schema::plan::kInputs);
  const auto infos = metadata.vector<flat::Table>(schema::method::kInputs);
  guards_ = metadata.vector<flat::Table>(schema::method::kGuards);
  DEPUTE_TRY(ctx.allocate(indices.size(), inputs_));
  for (size_t i = 0; i < indices.size(); ++i) {
    Input& input = inputs_[i];
    DEPUTE_TRY(values.at(ctx, indices[i], input.value));
    input.declared = *input.value;
    input.info = metadata ? infos[i] : flat::Table();
    input.name = input.info.string(schema::input::kName).data();
    input.written = input.info.get<uint8_t>(schema::input::kWritten);
    const depute_kind kind = input.declared.kind;
    if (kind == DEPUTE_LIST ||
        (kind == DEPUTE_TENSOR && stored(input.declared).storage == StoredTensor::kConstant)) {
      return ctx.damaged("input ", i, " is a list or a constant");
    }
    if (kind == DEPUTE_TENSOR && std::exchange(stored(input.declared).is_input, true)) {
      return ctx.damaged("input ", i, " is also an earlier input");
    }
  }
  return {};
}

Status Inputs::check(Context& ctx, Arguments given) const {
  Message& message = ctx.message();
  if (given.size() != inputs_.size()) {
    const Status status = ctx.invalid("got ", given.size(), " inputs, but it takes ",
                                      inputs_.size(), inputs_.empty() ? "" : ". Give, in order: ");
    for (size_t i = 0; i < inputs_.size(); ++i) {
      message.append({i ? "; " : "", inputs_[i].name, *inputs_[i].name ? ", " : ""});
      append_expected(message, inputs_[i]);
    }
    return status;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const char* remedy = mismatch(inputs_[i], given[i]);
    if (!remedy) continue;
    Message problem;
    problem.append({"is "});
    append(problem, given[i]);
    const Status status = ctx.invalid();
    explain_input(message, inputs_[i], i, problem.text(), remedy);
    return status;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const auto order = inputs_[i].info.vector<int64_t>(schema::input::kDimOrder);
    DEPUTE_CHECK(ctx, given[i].kind != DEPUTE_TENSOR || has_dim_order(given[i], order), "input ", i,
                 " (", inputs_[i].name,
                 ") has another layout in memory than its example, and the model's answer depends "
                 "on that. Copy it to the example's layout, or export with it as the example");
  }
  for (flat::Table guard : guards_) {
    if (guard_holds(guard.vector<int64_t>(schema::guard::kCode), given)) continue;
    // To save flash, bare metal leaves out the explanation, and prints the guard's formula.
    if (!kBareMetal && !guard.string(schema::guard::kRequirement).empty()) {
      return explain_guard(ctx, guard, inputs_, given);
    }
    // The file may hold only the guard's formula, with no requirement in words.
    const Status status =
        ctx.invalid("it was exported for ", guard.string(schema::guard::kText), ", but got");
    for (size_t i = 0; i < given.size(); ++i) {
      message.append({i ? ", " : " ", inputs_[i].name, " as "});
      append(message, given[i]);
    }
    message.append({". Change the inputs, or export with other dynamic_shapes"});
    return status;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    for (size_t j = 0; inputs_[i].written && j < given.size(); ++j) {
      const Extent a = extent_of(given[i]), b = extent_of(given[j]);
      DEPUTE_CHECK(ctx, i == j || a.end <= b.begin || b.end <= a.begin, "input ", i,
                   ", which the model writes to, shares memory with input ", j,
                   ". Copy one of them");
    }
  }
  return {};
}

Status Inputs::staging(Context& ctx, size_t index, void*& memory) {
  Input& input = inputs_[index];
  if (!input.staging) {
    DEPUTE_TRY(ctx.allocate_data(stored(input.declared).max_bytes(), input.staging));
  }
  memory = input.staging;
  return {};
}

Status Inputs::bind(Context& ctx, const ValueTable& values, Arguments given) {
  DEPUTE_TRY(check(ctx, given));
  for (size_t i = 0; i < given.size(); ++i) {
    Input& input = inputs_[i];
    *input.value = input.declared;
    if (input.declared.kind == DEPUTE_INT && given[i].kind == DEPUTE_INT) {
      input.value->as.integer = given[i].integer;
    }
    if (input.declared.kind != DEPUTE_TENSOR) continue;
    StoredTensor& tensor = stored(input.declared);
    const Sizes shape = shape_of(given[i]);
    std::copy(shape.begin(), shape.end(), const_cast<int64_t*>(tensor.sizes));
    const size_t item = element_size(tensor.type()), size = tensor.nbytes();
    const bool planned = tensor.storage == StoredTensor::kPlanned;
    // An earlier output that is passed back as an input lies in an arena, which the run overwrites.
    input.was_output = values.owns(given[i].data);
    const bool readable =
        is_row_major(shape, given[i].strides) &&
        reinterpret_cast<uintptr_t>(given[i].data) % item == 0 &&
        (given[i].data == input.staging ||
         (page_allows_overread(given[i].data, size) && !has_other_bools(tensor, given[i].data)));
    void* data = given[i].data;
    if (input.was_output || (!planned && !readable)) {
      DEPUTE_TRY(staging(ctx, i, data));
      gather(given[i].data, given[i].strides, shape, item, data);
    }
    if (planned) continue;
    tensor.data = data;
    if (data != given[i].data) normalize_bools(tensor);
    tensor.capacity = input.written || data == input.staging ? size : 0;
  }
  // A file from ExecuTorch gives its inputs a place in the arena. Copy them there last, since that
  // could overwrite another input, which the loop above must first copy out.
  for (size_t i = 0; i < given.size(); ++i) {
    if (inputs_[i].declared.kind != DEPUTE_TENSOR) continue;
    StoredTensor& tensor = stored(inputs_[i].declared);
    if (tensor.storage != StoredTensor::kPlanned) continue;
    const bool staged = inputs_[i].was_output;
    gather(staged ? inputs_[i].staging : given[i].data, staged ? nullptr : given[i].strides,
           tensor.shape(), element_size(tensor.type()), tensor.data);
    normalize_bools(tensor);
  }
  return {};
}

void Inputs::write_back(Arguments given) const {
  for (size_t i = 0; i < given.size(); ++i) {
    if (!inputs_[i].written || inputs_[i].declared.kind != DEPUTE_TENSOR) continue;
    if (inputs_[i].was_output) continue;  // Its memory may now hold one of this run's outputs.
    const Tensor& tensor = tensor_of(inputs_[i].declared);
    if (tensor.data == given[i].data || tensor.shape() != shape_of(given[i])) continue;
    scatter(tensor.data, tensor.shape(), element_size(tensor.type()), given[i].data,
            given[i].strides);
  }
}

}  // namespace depute
