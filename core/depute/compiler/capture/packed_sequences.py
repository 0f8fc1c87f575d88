"""Packed sequences for torch.export, which cannot trace PyTorch's own handling of them.

These functions give the same tensors as eager PyTorch, so a model may also work on the `data` of a
PackedSequence. The numbers of rows and of time steps depend on the sequences' lengths, and are
bounded by the padded input's sizes.
"""

import sys
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from depute._torch import check, recurrent_weights

aten = torch.ops.aten

# The attribute of a `batch_sizes` tensor that holds the number of sequences, if that is known.
_COUNT = "_depute_sequence_count"


def pack(padded: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """Stands in for `torch._pack_padded_sequence`."""
    padded = padded.transpose(0, 1) if batch_first else padded
    steps, count = padded.shape[:2]
    check(lengths.shape[0] == count, lambda: "there must be a length for each sequence")
    aten._assert_async.msg(
        ((lengths > 0) & (lengths <= steps)).all(),
        "pack_padded_sequence needs every length to be from 1 to the padded length",
    )
    indices = torch.arange(count)
    aten._assert_async.msg(
        (lengths.index_select(0, (indices - 1).clamp(min=0)) >= lengths).all(),
        "pack_padded_sequence needs the lengths in decreasing order, unless enforce_sorted=False",
    )
    present = torch.arange(steps)[:, None] < lengths
    longest = lengths.max().item()
    check(longest >= 1)
    check(longest <= steps)
    batch_sizes = present.sum(1).index_select(0, torch.arange(longest))
    setattr(batch_sizes, _COUNT, count)
    data = padded[present]
    check(data.shape[0] >= 1)
    return data, batch_sizes


def pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, value: Any, steps: Any
) -> tuple[Tensor, Tensor]:
    """Stands in for `torch._pad_packed_sequence`."""
    indices = torch.arange(_sequence_count(data, batch_sizes))
    sizes = F.pad(batch_sizes, (0, steps - batch_sizes.shape[0]))
    present = indices < sizes[:, None]
    rows = torch.where(present, (sizes.cumsum(0) - sizes)[:, None] + indices, 0)
    absent = ~present
    for _ in data.shape[1:]:
        absent = absent.unsqueeze(-1)
    padded = data[rows].masked_fill(absent, value)
    return padded.transpose(0, 1) if batch_first else padded, present.sum(0)


def size(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `Tensor.size`, to make one test in pad_packed_sequence a run-time check.

    pad_packed_sequence raises an error if the number of time steps exceeds its `total_length`, and
    tracing cannot branch on that test. Models import the function by name, so it cannot be patched.
    But it calls `size` just before the test, so the run-time check is added here.
    """
    frame: Any = sys._getframe() if hasattr(tensor, _COUNT) else None
    while frame and frame.f_code is not pad_packed_sequence.__code__:
        frame = frame.f_back
    if frame and (total_length := frame.f_locals["total_length"]) is not None:
        check(tensor.shape[0] <= total_length)
    return torch.Tensor.size(tensor, *args, **kwargs)


def run_network(network: Any, sequence: PackedSequence, hx: Any = None) -> Any:
    """Stands in for the `forward` of nn.LSTM, nn.GRU and nn.RNN on a PackedSequence."""
    data, batch_sizes, order, inverse = sequence
    is_lstm = network.mode == "LSTM"
    if hx is not None:
        hx = network.permute_hidden(hx, order)
    else:
        count = _sequence_count(data, batch_sizes) if order is None else order.shape[0]
        states = network.num_layers * (2 if network.bidirectional else 1)
        hx = data.new_zeros(states, count, network.proj_size or network.hidden_size)
        hx = (hx, data.new_zeros(states, count, network.hidden_size)) if is_lstm else hx
    output, *last = getattr(aten, network.mode.lower()).data(
        *(data, batch_sizes, hx, recurrent_weights(network), network.bias, network.num_layers),
        *(network.dropout, network.training, network.bidirectional),
    )
    hidden = network.permute_hidden(tuple(last) if is_lstm else last[0], inverse)
    return PackedSequence(output, batch_sizes, order, inverse), hidden


def _sequence_count(data: Tensor, batch_sizes: Tensor) -> Any:
    if not hasattr(batch_sizes, _COUNT):
        # The PackedSequence is an input of the model. Its first time step holds every sequence.
        count = batch_sizes[0].item()
        check(count >= 1)
        check(count <= data.shape[0])
        setattr(batch_sizes, _COUNT, count)
    return getattr(batch_sizes, _COUNT)
