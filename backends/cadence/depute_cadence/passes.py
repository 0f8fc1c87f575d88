"""Passes that fuse, remove, reorder and simplify a partition's list of instructions, in place."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from depute_cadence.instructions import Buffer, Instruction, Matrix, Value, Window


def _pairs(instructions: list[Instruction]) -> Iterator[tuple[Instruction, Instruction]]:
    """Yield (producer, consumer) pairs of instructions that could be fused.

    In each pair, the consumer reads the producer's whole result as `x`, and nothing else reads it.
    """
    readers = Counter(buffer for op in instructions for buffer in op.reads)
    writers: dict[Buffer, Instruction] = {}
    for second in list(instructions):
        link, first = second.x.buffer, writers.get(second.x.buffer)
        is_private = link.is_temporary and readers[link] == 1 and second.x.is_whole
        if first and is_private and first.out.is_whole:
            yield first, second
        # The caller may have fused the pair, so record whichever of the two is left.
        for op in (second, first):
            if op and op in instructions:
                writers[op.out.buffer] = op


def _absorb(instructions: list[Instruction], first: Instruction, second: Instruction) -> None:
    """Remove the elementwise instruction `second`, and make `first` write to its output buffer."""
    first.out = Value(second.out.buffer, first.out.view)
    first.handles += second.handles
    instructions.remove(second)


def remove_dead_code(instructions: list[Instruction]) -> None:
    needed: set[Buffer] = set()
    for op in instructions[::-1]:
        if op.out.buffer.is_temporary and op.out.buffer not in needed:
            instructions.remove(op)
        else:
            needed.update(op.reads)


def pool_before_lookups(instructions: list[Instruction]) -> None:
    """Swap a monotonic lookup with the max pool after it, so the lookup reads fewer elements."""
    for lookup, pool in _pairs(instructions):
        table, window = lookup.table, pool.shape
        if lookup.kind != "lookup" or pool.kind != "max_pool" or table is None:
            continue
        # A dilated window can lie entirely in the padding, where the swap would change the result.
        assert isinstance(window, Window)
        if window.dilation_y * window.dilation_x > 1 or (table[1:] < table[:-1]).any():
            continue
        result = pool.out
        pool.x, pool.out = lookup.x, Value(Buffer(result.buffer.size), result.view)
        lookup.x, lookup.out, lookup.shape = pool.out, result, Matrix(1, 1, result.buffer.size)
        lookup.table = table.clip(pool.low, pool.high)
        pool.low, pool.high = -128, 127
        instructions.remove(lookup)
        instructions.insert(instructions.index(pool) + 1, lookup)


def fuse_lookups(instructions: list[Instruction]) -> None:
    for first, second in _pairs(instructions):
        if first.kind == second.kind == "lookup":
            assert first.table is not None and second.table is not None
            first.table = second.table[first.table.astype(int) + 128]
            _absorb(instructions, first, second)


def simplify(instructions: list[Instruction]) -> None:
    """Turn a table that only clamps into a ReLU, and a 1x1 convolution into a linear layer."""
    for op in instructions:
        table, w = op.table, op.shape
        if op.kind == "lookup" and table is not None:
            low, high = int(table[0]), int(table[-1])
            if np.array_equal(table, np.arange(-128, 128).clip(low, high)):
                op.kind, op.table, op.low, op.high = "relu", None, low, high
        elif op.kind == "conv" and isinstance(w, Window):
            pixels = w.batch, w.in_height, w.in_width
            if w == Window(*pixels, w.in_channels, *pixels[1:], w.out_channels, 1, 1):
                op.kind, op.scratch = "linear", None
                op.shape = Matrix(1, int(np.prod(pixels)), w.in_channels, w.out_channels)


def fuse_relus(instructions: list[Instruction]) -> None:
    """Fuse a ReLU into the instruction before it, if that kernel already clamps its result."""
    for first, relu in _pairs(instructions):
        if relu.kind == "relu" and first.kind not in ("copy", "lookup"):
            first.low = min(max(first.low, relu.low), relu.high)
            first.high = min(max(first.high, relu.low), relu.high)
            _absorb(instructions, first, relu)


def remove_output_copies(instructions: list[Instruction]) -> None:
    """Compute a buffer directly in the output, if it already has the output's layout."""
    for op in list(instructions):
        source, port = op.x.buffer, op.out.buffer.port
        if op.kind != "copy" or port is None or not source.is_temporary:
            continue
        if op.x.is_whole and op.x.view.is_contiguous() and op.out.buffer.size == source.size:
            source.port = port
            instructions.remove(op)


ALL = (
    remove_dead_code,
    fuse_lookups,
    pool_before_lookups,
    fuse_lookups,
    simplify,
    fuse_relus,
    remove_output_copies,
)
