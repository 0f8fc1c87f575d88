#include "runtime/executor/delegate.hpp"

#include "runtime/loader/schema.hpp"
#include "runtime/strided_copy.hpp"

namespace depute {

Status Delegate::init(Context& ctx, const Program& program, Plugins& plugins, flat::Table table,
                      const char* method, Values args) {
  table_ = table;
  const BackendSession* session;
  DEPUTE_TRY(plugins.session(table.string(schema::delegate::kId), session));
  depute_bytes blob;
  DEPUTE_TRY(program.blob(ctx, table.table(schema::delegate::kBlob), blob));
  DEPUTE_TRY(program.allow_overread(ctx, blob));
  DEPUTE_TRY(reorder_arguments(ctx, args));

  const auto entries = table.vector<flat::Table>(schema::delegate::kSpecs);
  Span<depute_spec> specs;
  DEPUTE_TRY(ctx.allocate(entries.size(), specs));
  size_t spec_count = 0, output_count = DEPUTE_UNKNOWN_COUNT;
  for (flat::Table entry : entries) {
    const std::string_view key = entry.string(schema::spec::kKey);
    const auto value = entry.vector<uint8_t>(schema::spec::kValue);
    if (key == schema::kOutputCountKey) {
      output_count = value[0] | value[1] << 8 | value[2] << 16 | size_t{value[3]} << 24;
      if (output_count > args.size()) return ctx.damaged("a call has fewer values than outputs");
    } else {
      specs[spec_count++] = {key.data(), {value.bytes(), value.size()}};
    }
  }
  DEPUTE_TRY(program.check(ctx));

  const depute_init_args init{sizeof(init), plugins.host(), session->state, blob,
                              specs.data(), spec_count,     method,         args_.data(),
                              args_.size(), &output_count};
  const auto call = [&] { return session->backend->init(&init, &handle_); };
  DEPUTE_TRY(plugins.name_backend(*session, plugins.call(call)));
  session_ = session;
  if (output_count > args.size()) {
    return plugins.name_backend(*session,
                                ctx.unsupported("it cannot tell this call's inputs from its ",
                                                "outputs; export the model with depute"));
  }
  input_count_ = args.size() - output_count;
  return {};
}

Status Delegate::reorder_arguments(Context& ctx, Values args) {
  DEPUTE_TRY(ctx.allocate(args.size(), args_));
  DEPUTE_TRY(ctx.allocate(args.size(), reordered_));
  for (size_t i = 0; i < args.size(); ++i) {
    args_[i] = args[i];
    if (args[i]->kind != DEPUTE_TENSOR || !stored(*args[i]).dim_order) continue;
    Span<Reordered> memory;
    DEPUTE_TRY(ctx.allocate(1, memory));
    Reordered& r = *(reordered_[i] = memory.data());
    r.original = args[i];
    r.tensor = stored(*args[i]);
    r.tensor.sizes = r.sizes;
    r.tensor.capacity = r.tensor.max_bytes();
    DEPUTE_TRY(ctx.allocate_data(r.tensor.capacity, r.tensor.data));
    for (int32_t dim = 0; dim < r.tensor.rank; ++dim) {
      r.sizes[dim] = r.tensor.max_sizes[r.tensor.dim_order[dim]];
    }
    r.value.kind = DEPUTE_TENSOR;
    r.value.as.tensor = &r.tensor;
    args_[i] = &r.value;
  }
  return {};
}

void Delegate::copy_inputs() {
  for (Reordered* r : reordered_.first(input_count_)) {
    if (!r) continue;
    const Tensor& source = tensor_of(*r->original);
    int64_t strides[kMaxRank];
    strides_of_order(source.shape(), r->tensor.dim_order, strides);
    for (int32_t dim = 0; dim < source.rank; ++dim) {
      r->sizes[dim] = source.sizes[r->tensor.dim_order[dim]];
    }
    scatter(source.data, source.shape(), element_size(source.type()), r->tensor.data, strides);
  }
}

Status Delegate::copy_outputs(Context& ctx) {
  for (const Reordered* r : reordered_.from(input_count_)) {
    if (!r) continue;
    Tensor& target = tensor_of(*r->original);
    int64_t sizes[kMaxRank], strides[kMaxRank];
    for (int32_t dim = 0; dim < target.rank; ++dim) sizes[r->tensor.dim_order[dim]] = r->sizes[dim];
    DEPUTE_TRY(ctx.resize(target, {sizes, static_cast<size_t>(target.rank)}));
    strides_of_order(target.shape(), r->tensor.dim_order, strides);
    gather(r->tensor.data, strides, target.shape(), element_size(target.type()), target.data);
  }
  return {};
}

Status Delegate::execute(Context& ctx, Plugins& plugins, void* const* buffers) {
  DEPUTE_TRY(plugins.check_fork(*session_));
  // Check the arguments on every run. A move instruction may have replaced one with another value,
  // and a backend writes fixed-shape outputs without calling `resize`, which would check them.
  for (size_t i = 0; i < args_.size(); ++i) {
    if (const Reordered* r = reordered_[i]) {
      const Tensor* now = r->original->kind == DEPUTE_TENSOR ? &tensor_of(*r->original) : nullptr;
      if (!now || now->rank != r->tensor.rank || now->dtype != r->tensor.dtype ||
          now->nbytes() > r->tensor.capacity) {
        return ctx.damaged("argument ", i, " no longer has its declared form");
      }
    } else if (i >= input_count_ && args_[i]->kind == DEPUTE_TENSOR) {
      Tensor& output = tensor_of(*args_[i]);
      DEPUTE_TRY(ctx.resize(output, output.shape()));
    }
  }
  copy_inputs();
  const depute_execute_args args{sizeof(args),
                                 plugins.host(),
                                 args_.data(),
                                 input_count_,
                                 args_.data() + input_count_,
                                 args_.size() - input_count_,
                                 buffers};
  const auto call = [&] { return session_->backend->execute(handle_, &args); };
  DEPUTE_TRY(plugins.name_backend(*session_, plugins.call(call)));
  return copy_outputs(ctx);
}

Status Delegate::reset(Plugins& plugins) {
  const auto reset = DEPUTE_OPTIONAL(session_->backend, reset);
  if (!reset) return {};
  DEPUTE_TRY(plugins.check_fork(*session_));
  return plugins.name_backend(*session_,
                              plugins.call([&] { return reset(handle_, plugins.host()); }));
}

void Delegate::destroy(Plugins& plugins) {
  if (session_) plugins.destroy(*session_, handle_);
  session_ = nullptr;
}

}  // namespace depute
