"""Passes that fuse, remove, reorder and simplify a partition's steps. Each edits the list."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from depute_cadence.steps import Buffer, Matrix, Step, Value, Window


def _pairs(steps: list[Step]) -> Iterator[tuple[Step, Step]]:
    """Each step whose whole result is read by just one other, as its `x`, and that other."""
    readers = Counter(buffer for step in steps for buffer in step.reads)
    writers: dict[Buffer, Step] = {}
    for second in list(steps):
        link, first = second.x.buffer, writers.get(second.x.buffer)
        is_private = link.is_temporary and readers[link] == 1 and second.x.is_whole
        if first and is_private and first.out.is_whole:
            yield first, second
        # The caller may have merged the two.
        for step in (second, first):
            if step and step in steps:
                writers[step.out.buffer] = step


def _absorb(steps: list[Step], first: Step, second: Step) -> None:
    """`first` now gives the result of `second`, which keeps each element in its place."""
    first.out = Value(second.out.buffer, first.out.view)
    first.handles += second.handles
    steps.remove(second)


def remove_dead_steps(steps: list[Step]) -> None:
    """Such as the padding that a convolution has taken over."""
    needed: set[Buffer] = set()
    for step in steps[::-1]:
        if step.out.buffer.is_temporary and step.out.buffer not in needed:
            steps.remove(step)
        else:
            needed.update(step.reads)


def pool_before_lookups(steps: list[Step]) -> None:
    """A rising function commutes with a maximum, and the pool leaves it fewer elements."""
    for lookup, pool in _pairs(steps):
        table, window = lookup.table, pool.shape
        if lookup.kind != "lookup" or pool.kind != "max_pool" or table is None:
            continue
        # A dilated window can miss the image altogether.
        assert isinstance(window, Window)
        if window.dilation_y * window.dilation_x > 1 or (table[1:] < table[:-1]).any():
            continue
        result = pool.out
        pool.x, pool.out = lookup.x, Value(Buffer(result.buffer.size), result.view)
        lookup.x, lookup.out, lookup.shape = pool.out, result, Matrix(1, 1, result.buffer.size)
        lookup.table = table.clip(pool.low, pool.high)
        pool.low, pool.high = -128, 127
        steps.remove(lookup)
        steps.insert(steps.index(pool) + 1, lookup)


def fuse_lookups(steps: list[Step]) -> None:
    """Any chain of functions of one number is one table."""
    for first, second in _pairs(steps):
        if first.kind == second.kind == "lookup":
            assert first.table is not None and second.table is not None
            first.table = second.table[first.table.astype(int) + 128]
            _absorb(steps, first, second)


def simplify(steps: list[Step]) -> None:
    """A table that only clamps is a ReLU, and a 1x1 convolution is a linear layer."""
    for step in steps:
        table, w = step.table, step.shape
        if step.kind == "lookup" and table is not None:
            low, high = int(table[0]), int(table[-1])
            if np.array_equal(table, np.arange(-128, 128).clip(low, high)):
                step.kind, step.table, step.low, step.high = "relu", None, low, high
        elif step.kind == "conv" and isinstance(w, Window):
            pixels = w.batch, w.in_height, w.in_width
            if w == Window(*pixels, w.in_channels, *pixels[1:], w.out_channels, 1, 1):
                step.kind, step.work = "linear", None
                step.shape = Matrix(1, int(np.prod(pixels)), w.in_channels, w.out_channels)


def fuse_relus(steps: list[Step]) -> None:
    """Every kernel that computes also clamps, for free."""
    for first, relu in _pairs(steps):
        if relu.kind == "relu" and first.kind not in ("copy", "lookup"):
            first.low, first.high = (
                min(max(n, relu.low), relu.high) for n in (first.low, first.high)
            )
            _absorb(steps, first, relu)


def remove_output_copies(steps: list[Step]) -> None:
    """A buffer that is already laid out as an output is computed there."""
    for step in list(steps):
        source, port = step.x.buffer, step.out.buffer.port
        if step.kind != "copy" or port is None or not source.is_temporary:
            continue
        if step.x.is_whole and step.x.view.is_contiguous() and step.out.buffer.size == source.size:
            source.port = port
            steps.remove(step)


ALL = (
    remove_dead_steps,
    fuse_lookups,
    pool_before_lookups,
    fuse_lookups,
    simplify,
    fuse_relus,
    remove_output_copies,
)
