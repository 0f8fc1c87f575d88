// LSTM, GRU and plain recurrent networks over whole sequences, padded or packed.
#include "kernels/support/gemm.hpp"

namespace depute {
namespace {

enum Cell { kLstm, kGru, kTanh, kRelu };

struct Network {
  Cell cell;
  const Tensor &in, &hidden, *memory;  // `memory` is an LSTM's cell state
  List<const Tensor&> parameters;
  bool has_biases;
  int64_t layers;
  bool bidirectional, batch_first;
  // Set if `in` is the data of a PackedSequence. Its rows are then grouped by time step, and step t
  // has a row for each of the first batch_sizes[t] sequences.
  const Tensor* batch_sizes = nullptr;

  int64_t directions() const { return bidirectional ? 2 : 1; }
  int64_t steps() const { return batch_sizes ? batch_sizes->numel() : in.size(batch_first); }
  int64_t batch() const { return batch_sizes ? active(0) : in.size(!batch_first); }
  int64_t rows() const { return batch_sizes ? in.size(0) : steps() * batch(); }
  // How many sequences reach a time step.
  int64_t active(int64_t t) const { return batch_sizes ? batch_sizes->as<int64_t>()[t] : batch(); }
  int64_t units() const { return (memory ? *memory : hidden).size(2); }
  int64_t gates() const { return units() * (cell == kLstm ? 4 : cell == kGru ? 3 : 1); }
  // The size of the hidden state and the output. It differs from `units` in a projected LSTM.
  int64_t width() const { return hidden.size(2); }
  bool projects() const { return width() != units(); }
  int64_t parameters_each() const { return 2 + 2 * has_biases + projects(); }
  int64_t inputs(int64_t layer) const { return layer ? directions() * width() : in.size(-1); }
};

Status check_packing(Context& ctx, const Network& net) {
  DEPUTE_CHECK(ctx, net.batch_sizes->type() == DType::kInt64 && net.steps() > 0,
               "the batch sizes are ", net.batch_sizes->type(), net.batch_sizes->shape(),
               "; they must be int64, and not empty");
  int64_t left = net.rows();
  for (int64_t t = 0; t < net.steps(); left -= net.active(t++)) {
    DEPUTE_CHECK(ctx, net.active(t) > 0 && net.active(t) <= net.active(t ? t - 1 : 0),
                 "batch size ", t, " is ", net.active(t), "; they must be positive and not grow");
    DEPUTE_CHECK(ctx, net.active(t) <= left, "the batch sizes add up to more than the ", net.rows(),
                 " rows of the data");
  }
  DEPUTE_CHECK(ctx, left == 0, "the batch sizes add up to ", net.rows() - left,
               ", but the data has ", net.rows(), " rows");
  return {};
}

Status check(Context& ctx, const Network& net) {
  const int32_t rank = net.batch_sizes ? 2 : 3;
  DEPUTE_CHECK(
      ctx, net.in.rank == rank && net.hidden.rank == 3 && (!net.memory || net.memory->rank == 3),
      "the input is ", net.in.shape(), " and the state ", net.hidden.shape(), "; they must have ",
      rank, " and 3 dimensions");
  if (net.batch_sizes) DEPUTE_TRY(check_packing(ctx, net));
  const int64_t count = net.parameters.size();
  DEPUTE_CHECK(ctx,
               net.layers > 0 && net.layers <= count &&
                   count == net.layers * net.directions() * net.parameters_each(),
               "there are ", count, " parameters for ", net.layers, " layers");
  for (const Tensor* state : {&net.hidden, net.memory}) {
    DEPUTE_CHECK(ctx,
                 !state || (state->size(0) == net.layers * net.directions() &&
                            state->size(1) == net.batch() && state->size(2) > 0 &&
                            state->size(2) <= INT32_MAX),
                 "the state ", state->shape(), " does not fit the input ", net.in.shape(), " and ",
                 net.layers, " layers");
  }
  for (int64_t i = 0; i < count; ++i) {
    const int64_t role = i % net.parameters_each();
    const int64_t layer = i / net.parameters_each() / net.directions();
    Ints expected{net.gates()};
    if (role < 2) expected.push_back(role == 0 ? net.inputs(layer) : net.width());
    if (role == 2 + 2 * net.has_biases) expected = {net.width(), net.units()};
    DEPUTE_CHECK(ctx, net.parameters[i].shape() == expected, "parameter ", i, " is ",
                 net.parameters[i].shape(), "; it must be ", Sizes(expected));
  }
  return {};
}

// Runs one time step for `n` units of one sequence. `gates` holds W_ih x + b_ih, and is used as
// scratch. `from_state` holds W_hh h + b_hh, where h is `before`, the previous hidden state. In
// both arrays, consecutive gates are `stride` elements apart.
template <class T>
void step(Cell cell, int64_t n, int64_t stride, T* gates, const T* from_state, const T* before,
          T* hidden, T* memory) {
  const auto& activate = simd::layers<T>().activate;
  const auto gate = [&](int64_t index, simd::Activation function) {
    T* sums = gates + index * stride;
    for (int64_t i = 0; i < n; ++i) sums[i] += from_state[index * stride + i];
    activate[function](sums, sums, n);
    return sums;
  };
  if (cell == kTanh) {
    std::copy_n(gate(0, simd::kTanh), n, hidden);
  } else if (cell == kRelu) {
    for (int64_t i = 0; i < n; ++i) hidden[i] = std::max<T>(gates[i] + from_state[i], 0);
  } else if (cell == kGru) {
    const T *reset = gate(0, simd::kSigmoid), *update = gate(1, simd::kSigmoid);
    T* candidate = gates + 2 * stride;
    for (int64_t i = 0; i < n; ++i) candidate[i] += reset[i] * from_state[2 * stride + i];
    activate[simd::kTanh](candidate, candidate, n);
    for (int64_t i = 0; i < n; ++i)
      hidden[i] = (before[i] - candidate[i]) * update[i] + candidate[i];
  } else {
    const T *input = gate(0, simd::kSigmoid), *forget = gate(1, simd::kSigmoid);
    const T *candidate = gate(2, simd::kTanh), *output = gate(3, simd::kSigmoid);
    for (int64_t i = 0; i < n; ++i) memory[i] = forget[i] * memory[i] + input[i] * candidate[i];
    activate[simd::kTanh](memory, hidden, n);
    for (int64_t i = 0; i < n; ++i) hidden[i] *= output[i];
  }
}

// Multiplies the hidden state by one layer's recurrent weights. Threads divide the units, so each
// keeps its share of the weights in its own cache, and they synchronize only once per time step.
template <class T>
class Recurrence {
 public:
  Recurrence(Staging<T>& io, const Network& net)
      : ctx_(io.ctx),
        units_(net.units()),
        gates_(net.gates()),
        width_(net.width()),
        padded_(round_up(units_, routines_.panel_width)),
        // Packing the weights for the GEMM pays off only if enough input rows reuse them.
        packs_(net.rows() >= 16),
        packed_(io.scratch({packs_, gates_ / units_, padded_, width_})) {}

  void set_weights(const T* weight, const T* bias) {
    weight_ = weight, bias_ = bias;
    if (!packs_) return;
    each_share(1, [&](Band units) {
      for (int64_t gate = 0; gate < gates_ / units_; ++gate) {
        routines_.pack({weight + (gate * units_ + units.begin) * width_, 1, width_}, width_,
                       units.size, panels(gate, units.begin));
      }
    });
  }

  // Calls body(units) in parallel, for ranges that cover all units.
  template <class Body>
  void each_share(int64_t rows, const Body& body) const {
    // Fewer multiplications than this take less time than synchronizing the threads.
    constexpr double kLeastWork = 32 << 10;
    const int64_t panel = routines_.panel_width, count = padded_ / panel;
    const bool is_small = 1.0 * rows * gates_ * width_ < 2 * kLeastWork;
    const int64_t grain = is_small ? count : ceil_div(count, ctx_.threads());
    ctx_.parallel_for(count, grain, [&](int64_t begin, int64_t end, size_t) {
      body(Band{begin * panel, std::min(end * panel, units_) - begin * panel});
    });
  }

  // `backwards` reverses the order of the gates. The caller alternates it, so each time step starts
  // with the gate whose weights are still in the cache.
  void multiply(const T* hidden, int64_t rows, Band units, bool backwards, T* sums) const {
    for (int64_t done = 0, count = gates_ / units_; done < count; ++done) {
      const int64_t gate = backwards ? count - 1 - done : done, first = gate * units_ + units.begin;
      if (packs_) {
        const simd::Panels<T> b = panels(gate, units.begin);
        routines_.multiply({rows,
                            units.size,
                            width_,
                            {hidden, width_, 1},
                            {b.data, b.row_stride, b.panel_stride},
                            sums + first,
                            gates_,
                            false,
                            nullptr,
                            bias_ ? bias_ + first : nullptr});
        continue;
      }
      for (int64_t row = 0; row < rows; ++row) {
        T* to = sums + row * gates_ + first;
        routines_.dots(hidden + row * width_, weight_ + first * width_, width_, width_, units.size,
                       to);
        for (int64_t i = 0; bias_ && i < units.size; ++i) to[i] += bias_[first + i];
      }
    }
  }

 private:
  simd::Panels<T> panels(int64_t gate, int64_t unit) const {
    const int64_t panel = routines_.panel_width;
    return {packed_ + (gate * padded_ + unit) * width_, panel, width_ * panel};
  }

  const simd::GemmRoutines<T>& routines_ = simd::gemm_routines<T>();
  Context& ctx_;
  const int64_t units_, gates_, width_, padded_;
  const bool packs_;
  T* const packed_;
  const T *weight_ = nullptr, *bias_ = nullptr;
};

template <class T>
Status run_layers(Staging<T>& io, const Network& net, Tensor& out, Tensor& last_hidden,
                  Tensor* last_memory) {
  const int64_t steps = net.steps(), batch = net.batch(), units = net.units(), gates = net.gates();
  const int64_t width = net.width(), joined = net.directions() * width, rows = net.rows();
  const T *x = io.read(net.in), *first_hidden = io.read(net.hidden),
          *first_memory = io.read(net.memory);
  T* y = io.write(
      out, net.batch_sizes ? Ints{rows, joined} : Ints{net.in.size(0), net.in.size(1), joined});
  T* hidden = io.write(last_hidden, net.hidden.shape());
  T* memory = last_memory ? io.write(*last_memory, net.memory->shape()) : nullptr;
  T *from_input = io.scratch({rows, gates}), *from_state = io.scratch({batch, gates});
  T *other = io.scratch({net.layers > 1, rows, joined}), *unprojected = io.scratch({batch, units});
  T* projected = io.scratch({net.projects(), batch, width});
  Recurrence<T> recurrence(io, net);
  const Gemm<T> first(io, rows, gates, net.inputs(0)), later(io, rows, gates, joined);
  const Gemm<T> project(io, batch, width, units);
  if (!io.status().ok() || batch == 0) return io.status();
  std::copy_n(first_hidden, net.hidden.numel(), hidden);
  if (memory) std::copy_n(first_memory, net.memory->numel(), memory);
  // Zero this, because the projection also reads the rows of sequences that have not started yet.
  // Their results are ignored.
  std::fill_n(unprojected, batch * units, T(0));

  const auto linear = [](const Gemm<T>& gemm, const T* in, int64_t k_size, const T* weight,
                         const T* bias, T* to, int64_t columns) {
    gemm.run(1, [&](int64_t) {
      return GemmOperands<T>{{in, k_size, 1}, {weight, 1, k_size}, to, columns, false, {}, bias};
    });
  };
  for (int64_t layer = 0, index = 0; layer < net.layers; ++layer) {
    // Layers alternate between two buffers, so that the last writes the output.
    T* result = (net.layers - layer) % 2 ? y : other;
    for (int64_t direction = 0; direction < net.directions(); ++direction) {
      const auto next = [&](bool present) {
        return present ? io.read(net.parameters[index++]) : nullptr;
      };
      const T *input_weight = next(true), *state_weight = next(true);
      const T *input_bias = next(net.has_biases), *state_bias = next(net.has_biases);
      const T* projection = next(net.projects());
      DEPUTE_TRY(io.status());
      linear(layer ? later : first, x, net.inputs(layer), input_weight, input_bias, from_input,
             gates);
      recurrence.set_weights(state_weight, state_bias);
      for (int64_t done = 0, rows_done = 0; done < steps; ++done) {
        if (io.ctx.stopping()) return {DEPUTE_CANCELLED};
        const int64_t t = direction ? steps - 1 - done : done, active = net.active(t);
        const int64_t first_row = direction ? rows - rows_done - active : rows_done;
        const auto row = [&](int64_t item) {
          return net.batch_first ? item * steps + t : first_row + item;
        };
        recurrence.each_share(active, [&](Band share) {
          recurrence.multiply(hidden, active, share, done % 2, from_state);
          for (int64_t i = 0, at = share.begin; i < active; ++i, at += units) {
            step(net.cell, share.size, units, from_input + row(i) * gates + share.begin,
                 from_state + i * gates + share.begin, projection ? nullptr : hidden + at,
                 unprojected + at, memory ? memory + at : nullptr);
          }
        });
        if (projection) linear(project, unprojected, units, projection, nullptr, projected, width);
        std::copy_n(projection ? projected : unprojected, active * width, hidden);
        for (int64_t i = 0; i < active; ++i) {
          std::copy_n(hidden + i * width, width, result + row(i) * joined + direction * width);
        }
        rows_done += active;
      }
      hidden += batch * width;
      if (memory) memory += batch * units;
    }
    x = result;
  }
  return {};
}

Status run(Context& ctx, const Network& net, double dropout, bool train, Tensor& out,
           Tensor& hidden, Tensor* memory) {
  if (train && dropout != 0 && net.layers > 1) {
    return ctx.unsupported("dropout is ", dropout, "; export the model in eval mode");
  }
  DEPUTE_TRY(check(ctx, net));
  return in_floating(ctx, net.in.type(),
                     [&](auto& io) { return run_layers(io, net, out, hidden, memory); });
}

Status lstm(Context& ctx, const Tensor& in, List<const Tensor&> state,
            List<const Tensor&> parameters, bool has_biases, int64_t layers, double dropout,
            bool train, bool bidirectional, bool batch_first, Tensor& out, Tensor& hidden,
            Tensor& memory) {
  DEPUTE_CHECK(ctx, state.size() == 2, "the state has ", state.size(), " tensors, not 2");
  const Network net{kLstm,      in,     state[0],      &state[1],  parameters,
                    has_biases, layers, bidirectional, batch_first};
  return run(ctx, net, dropout, train, out, hidden, &memory);
}

template <Cell Kind>
Status rnn(Context& ctx, const Tensor& in, const Tensor& state, List<const Tensor&> parameters,
           bool has_biases, int64_t layers, double dropout, bool train, bool bidirectional,
           bool batch_first, Tensor& out, Tensor& hidden) {
  const Network net{Kind,       in,     state,         nullptr,    parameters,
                    has_biases, layers, bidirectional, batch_first};
  return run(ctx, net, dropout, train, out, hidden, nullptr);
}

Status packed_lstm(Context& ctx, const Tensor& data, const Tensor& batch_sizes,
                   List<const Tensor&> state, List<const Tensor&> parameters, bool has_biases,
                   int64_t layers, double dropout, bool train, bool bidirectional, Tensor& out,
                   Tensor& hidden, Tensor& memory) {
  DEPUTE_CHECK(ctx, state.size() == 2, "the state has ", state.size(), " tensors, not 2");
  const Network net{kLstm,      data,   state[0],      &state[1], parameters,
                    has_biases, layers, bidirectional, false,     &batch_sizes};
  return run(ctx, net, dropout, train, out, hidden, &memory);
}

template <Cell Kind>
Status packed_rnn(Context& ctx, const Tensor& data, const Tensor& batch_sizes, const Tensor& state,
                  List<const Tensor&> parameters, bool has_biases, int64_t layers, double dropout,
                  bool train, bool bidirectional, Tensor& out, Tensor& hidden) {
  const Network net{Kind,       data,   state,         nullptr, parameters,
                    has_biases, layers, bidirectional, false,   &batch_sizes};
  return run(ctx, net, dropout, train, out, hidden, nullptr);
}

// kFast makes export keep these ops whole. Otherwise a CPU backend could take their decompositions,
// which unroll every time step.
constexpr Kernel kKernels[] = {
    kernel<lstm>("depute::lstm.input_out", kFast),
    kernel<rnn<kGru>>("depute::gru.input_out", kFast),
    kernel<rnn<kTanh>>("depute::rnn_tanh.input_out", kFast),
    kernel<rnn<kRelu>>("depute::rnn_relu.input_out", kFast),
    kernel<packed_lstm>("depute::lstm.data_out", kFast),
    kernel<packed_rnn<kGru>>("depute::gru.data_out", kFast),
    kernel<packed_rnn<kTanh>>("depute::rnn_tanh.data_out", kFast),
    kernel<packed_rnn<kRelu>>("depute::rnn_relu.data_out", kFast),
};

}  // namespace

Span<const Kernel> recurrent_kernels() { return kKernels; }

}  // namespace depute
