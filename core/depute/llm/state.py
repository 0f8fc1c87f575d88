"""What a decoder keeps between runs, as mutable buffers: keys and values, and recurrent state.

The runtime finds these buffers by name. Under `state.kv`, dimension 2 has a row for each position.
"""

import functools
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from depute._torch import assume, check


class KvBuffer(nn.Module):
    """One layer's keys or values. With fewer rows than the context, it is a ring buffer.

    Position p is in row p % rows. In int8, each head has a scale for each position.
    """

    def __init__(self, like: Tensor, rows: int, int8: bool) -> None:
        super().__init__()
        shape = (*like.shape[:2], rows, like.shape[3])
        self.register_buffer("items", torch.zeros(shape, dtype=torch.int8 if int8 else like.dtype))
        self.register_buffer("scales", torch.zeros(*shape[:3], 1) if int8 else None)
        self.rows = rows

    def forward(self, new: Tensor, rows: Tensor, count: Any) -> Tensor:
        """Write `new` at the indices `rows`. Return the first `count` rows, or all for None."""

        def written(buffer: Tensor, values: Tensor) -> Tensor:
            whole = buffer.index_copy_(2, rows, values)
            return whole if count is None else whole.narrow(2, 0, count)

        if self.scales is None:
            return written(self.items, new)
        scales = (new.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-30)
        integers = written(self.items, (new / scales).round().to(torch.int8))
        return integers * written(self.scales, scales)


class State(nn.Module):
    """All of a decoder's buffers. The first run adds those for keys and values."""

    def __init__(self, context: int, chunk: int | None, static: bool) -> None:
        super().__init__()
        self.context, self.chunk, self.static, self.int8 = context, chunk, static, False
        self.kv = nn.ModuleList()
        # For each tensor that a run stores, in order, the index of its buffer in `kv`.
        self.owners: list[int] = []
        # Convolution windows and recurrent states, under the names that cache.py gives them.
        self.recurrent = nn.Module()
        # One past the highest position written. It is tracked only if rollback is limited.
        self.register_buffer("end", None)

    def rows_for(self, window: int | None) -> int:
        """Return how many rows the KV buffer of a layer with this sliding `window` needs.

        `chunk` is the most tokens in one run. A ring buffer must hold the window of a chunk's first
        token, and the rest of that chunk.
        """
        if window is None or self.chunk is None or self.static:
            return self.context
        return min(window + self.chunk - 1, self.context)

    @property
    def is_recurrent(self) -> bool:
        return any(True for _ in self.recurrent.buffers())

    def limits(self) -> tuple[int, int] | None:
        """Return the limits on rollback, which is starting a run at an earlier position.

        The result is (tokens, length): a run may go back by at most `tokens`, or by any amount
        while the text is no longer than `length`. None means that there is no limit.
        """
        rows = min((buffer.rows for buffer in self.kv), default=self.context)
        if self.is_recurrent:
            return 0, 0
        return (self.chunk, rows) if self.chunk and rows < self.context else None

    def clear(self, int8: bool) -> None:
        """Reset the buffers to the initial values that the exported file will have."""
        self.kv = nn.ModuleList(KvBuffer(buffer.items, buffer.rows, int8) for buffer in self.kv)
        self.int8 = int8
        for buffer in self.recurrent.buffers():
            buffer.zero_()
        self.end = torch.zeros(1, dtype=torch.int64) if self.limits() else None

    def advance(self, positions: Tensor) -> None:
        """Update `end`. Fail if the state no longer holds what a run at these positions needs."""
        if self.end is None or not (limits := self.limits()):
            return
        first, end = positions[:1], positions[-1:] + 1
        can_go_back = (self.end - first <= limits[0]) | (self.end <= limits[1])
        torch.ops.aten._assert_async.msg(
            (first == 0) | ((first <= self.end) & can_go_back),
            "the model's state cannot go to this position. Continue the text, or start at 0",
        )
        self.end.copy_(torch.where(first == 0, end, self.end.maximum(end)))


@dataclass
class Run:
    """One forward pass. Layers claim the state's KV buffers in the order in which they run."""

    state: State
    positions: Tensor
    # Whether the model is given a cache object. Without one, its masks cover only the new tokens.
    has_cache: bool
    claimed: int = 0
    # For each buffer written so far: the new tensor, how it was read, and what attention got.
    written: list[tuple[Tensor, Any, Tensor]] = field(default_factory=list)
    masks: dict[Any, Tensor] = field(default_factory=dict)

    @functools.cached_property
    def length(self) -> Any:
        """The number of positions in use, as a data-dependent symbolic size."""
        length = (self.positions[-1] + 1).item()
        check(length >= 1)
        check(length <= self.state.context)
        assume(length >= self.positions.shape[0])
        return length

    def rows_read(self, window: int | None, skips_masked: bool) -> Any:
        """Return how many rows attention gets, or None for all.

        A kernel that skips masked keys gets the whole buffer, which then needs no copy.
        """
        state = self.state
        is_ring = state.rows_for(window) < state.context
        return None if state.static or is_ring or (skips_masked and not state.int8) else self.length

    def update(self, new: Tensor, window: int | None, count: Any) -> Tensor:
        """Store new keys or values, and return those of the whole text.

        Layers that are given the same tensor share a buffer. The first run finds them, because a
        tensor may lose its identity in tracing.
        """
        state, rows = self.state, self.state.rows_for(window)
        reading = rows, count is None
        if self.claimed == len(state.owners):
            same = (i for i, (x, how, _) in enumerate(self.written) if x is new and how == reading)
            state.owners.append(next(same, len(state.kv)))
        owner = state.owners[self.claimed]
        self.claimed += 1
        if owner == len(state.kv):
            state.kv.append(KvBuffer(new, rows, state.int8))
        if owner == len(self.written):
            at = self.positions if rows == state.context else self.positions % rows
            self.written.append((new, reading, state.kv[owner](new, at, count)))
        return self.written[owner][2]

    def key_positions(self, window: int | None, count: Any) -> Tensor:
        """Return the position that each row holds, which is negative for an unfilled ring row."""
        rows, last = self.state.rows_for(window), self.positions[-1:]
        indices = torch.arange(rows if count is None else count)
        return indices if rows == self.state.context else last - (last - indices) % rows
