"""Unrolls recurrent networks, for a runtime or a backend that has no kernel for them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from depute.compiler.decompositions.table import decomposes, distrust
from depute.errors import Unsupported

aten = torch.ops.aten

State = tuple[Tensor, ...]
Cell = Callable[[Tensor, Tensor, State], State]


def _lstm_cell(from_input: Tensor, from_state: Tensor, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = (from_input + from_state).chunk(4, -1)
    memory = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * memory.tanh(), memory


def _gru_cell(from_input: Tensor, from_state: Tensor, state: State) -> State:
    x, h = from_input.chunk(3, -1), from_state.chunk(3, -1)
    reset, update = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    candidate = (x[2] + reset * h[2]).tanh()
    return ((state[0] - candidate) * update + candidate,)


def _tanh_cell(from_input: Tensor, from_state: Tensor, state: State) -> State:
    return ((from_input + from_state).tanh(),)


def _relu_cell(from_input: Tensor, from_state: Tensor, state: State) -> State:
    return ((from_input + from_state).relu(),)


def _as_state(hx: Tensor | Sequence[Tensor]) -> State:
    return (hx,) if isinstance(hx, Tensor) else tuple(hx)


def _one_step(
    cell: Cell, x: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Any:
    state = _as_state(hx)
    state = cell(aten.linear(x, w_ih, b_ih), aten.linear(state[0], w_hh, b_hh), state)
    return state if len(state) > 1 else state[0]


def _sweep(
    cell: Cell, x: Tensor, state: State, params: Sequence[Tensor], has_biases: bool, reverse: bool
) -> tuple[Tensor, State]:
    """Run one layer over the sequence in one direction."""
    w_ih, w_hh, *rest = params
    b_ih, b_hh, *projection = rest if has_biases else (None, None, *rest)
    order = slice(None, None, -1 if reverse else 1)
    outputs = []
    for from_input in aten.linear(x, w_ih, b_ih).unbind(0)[order]:
        state = cell(from_input, aten.linear(state[0], w_hh, b_hh), state)
        if projection:
            state = (aten.linear(state[0], projection[0]), state[1])
        outputs.append(state[0])
    return torch.stack(outputs[order]), state


def _unrolled(
    cell: Cell,
    x: Tensor,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> State:
    x = x.transpose(0, 1) if batch_first else x
    if not isinstance(x.shape[0], int):
        raise Unsupported(f"a sequence of {x.shape[0]} steps cannot be unrolled; fix its length")
    directions = 1 + bidirectional
    each = len(params) // (layers * directions)
    finals = []
    for layer in range(layers):
        if layer and train and dropout:
            x = torch.dropout(x, dropout, True)
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            first, own = tuple(part[i] for part in _as_state(hx)), params[i * each : (i + 1) * each]
            output, final = _sweep(cell, x, first, own, has_biases, reverse=i % directions == 1)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))


_CELLS = {"lstm": _lstm_cell, "gru": _gru_cell, "rnn_tanh": _tanh_cell, "rnn_relu": _relu_cell}
for _name, _cell in _CELLS.items():
    decomposes(getattr(aten, _name).input)(functools.partial(_unrolled, _cell))
    decomposes(getattr(aten, f"{_name}_cell").default)(functools.partial(_one_step, _cell))
    distrust(getattr(aten, _name).input)  # PyTorch's would make the sequence length static
    distrust(getattr(aten, _name).data)  # PyTorch's reads the values of `batch_sizes`
