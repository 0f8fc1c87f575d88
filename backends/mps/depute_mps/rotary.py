"""A pass that replaces `x * cos + rotate_half(x) * sin` with MLX's fused RoPE kernel.

That kernel takes positions and frequencies, so the pass recovers them from the cosines and sines.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from depute.graph import (
    RESHAPES,
    add_constant,
    arguments,
    call,
    constant_of,
    remove_unused,
    replace,
    shape_of,
)

aten = torch.ops.aten

# An op that represents the fused kernel in the graph, and never runs in PyTorch. `axes` are the
# axes of x along which the position varies. `periods` are the reciprocals of the frequencies.
torch.library.define(
    "depute_mps::rope", "(Tensor x, Tensor positions, int[] axes, float[] periods) -> Tensor"
)
torch.library.register_fake("depute_mps::rope", lambda x, *_: torch.empty_like(x))
ROPE = torch.ops.depute_mps.rope.default

_LOOKUPS = (aten.index.Tensor, aten.index_select.default, aten.embedding.default, aten.slice.Tensor)
_CASTS = (aten._to_copy.default, aten.to.dtype)
# The largest allowed difference between the kernel's cosines and those of an fp32 table.
_TOLERANCE = 5e-5


def fuse_rotary(graph: Graph) -> None:
    found: dict[tuple[Node, Node], Any] = {}
    for node in graph.find_nodes(op="call_function", target=aten.add.Tensor):
        for x, cos, sin in _rotations(node):
            axes = _varying_axes(x, cos)
            if axes is None or shape_of(cos) != shape_of(sin):
                continue
            key = _source(cos), _source(sin)
            if key not in found:
                found[key] = _from_angles(*key) or _from_tables(node, *key)
            if found[key]:
                positions, periods = found[key]
                replace(node, call(node, ROPE, x, positions, axes, periods.tolist()))
                break
    remove_unused(graph)


def _is(node: Any, *ops: Any) -> bool:
    return isinstance(node, Node) and node.target in ops


def _dtype(node: Node) -> Any:
    return node.meta["val"].dtype


def _factors(node: Any) -> Iterator[Any]:
    factors = node.args if _is(node, aten.mul.Tensor) else ()
    if factors and all(isinstance(x, Node) and torch.is_tensor(x.meta["val"]) for x in factors):
        yield from itertools.permutations(factors)


def _rotations(add: Node) -> Iterator[tuple[Node, Node, Node]]:
    if arguments(add)["alpha"] != 1 or not _dtype(add).is_floating_point:
        return
    for straight, crossed in itertools.permutations(add.args[:2]):
        for (x, cos), (rotated, sin) in itertools.product(_factors(straight), _factors(crossed)):
            if _dtype(x) == _dtype(add) and (halves := _halves(rotated)):
                negated, low = halves
                high = negated.args[0] if _is(negated, aten.neg.default) else None
                if _is_half(low, x, 0) and _is_half(high, x, 1):
                    yield x, cos, sin


def _halves(node: Any) -> Any:
    """Return the two tensors that a node concatenates along the last dim, or None."""
    if not _is(node, aten.cat.default):
        return None
    parts, dim = arguments(node).values()
    return parts if len(parts) == 2 and dim in (-1, len(shape_of(node)) - 1) else None


def _is_half(part: Any, x: Node, which: int) -> bool:
    shape = shape_of(x)
    if not isinstance(part, Node) or not shape or not isinstance(width := shape[-1], int):
        return False
    if not width or width % 2 or shape_of(part) != (*shape[:-1], width // 2):
        return False
    if _is(part, aten.slice.Tensor):
        source, _, start, _, step = arguments(part).values()
        starts = (width // 2, -width // 2) if which else (None, 0)
        return source is x and step == 1 and start in starts
    split: Any = part.args[0] if part.args else None
    splits = aten.split.Tensor, aten.split_with_sizes.default, aten.chunk.default
    if not _is(split, *splits) or len(split.meta["val"]) != 2:
        return False
    return split.args[0] is x and part.args[1] == which


def _varying_axes(x: Node, cos: Node) -> list[int] | None:
    shape, cos_shape = shape_of(x), shape_of(cos)
    cos_shape = (1,) * (len(shape) - len(cos_shape)) + cos_shape
    axes = [axis for axis, size in enumerate(cos_shape[:-1]) if size != 1]
    fits = len(cos_shape) == len(shape) and all(cos_shape[i] == shape[i] for i in (*axes, -1))
    return axes if fits else None


def _source(node: Any) -> Any:
    """Skip back over float casts, multiplications by 1, and reshapes that keep the last dim."""
    while _is(node, *RESHAPES, *_CASTS) or (_is(node, aten.mul.Tensor) and node.args[1] == 1):
        source = node.args[0]
        if shape_of(source)[-1:] != shape_of(node)[-1:] or not _dtype(source).is_floating_point:
            break
        if not _dtype(node).is_floating_point:
            break
        node = source
    return node


def _from_angles(cos: Node, sin: Node) -> Any:
    """Find positions and periods (1 / frequencies) in `cat([positions * frequencies] * 2)`."""
    if not (_is(cos, aten.cos.default) and _is(sin, aten.sin.default)) or cos.args != sin.args:
        return None
    halves = _halves(cos.args[0])
    if not halves or halves[0] is not halves[1] or _dtype(halves[0]) != torch.float32:
        return None
    angles = halves[0]
    pairs = [pair for pair in _factors(angles) if shape_of(pair[0])[-1:] == (1,)]
    for positions, frequencies in [angles.args] if _is(angles, aten.outer.default) else pairs:
        while _dtype(positions) == torch.float32 and _is(positions, *RESHAPES, *_CASTS):
            positions = positions.args[0]
        values, width = constant_of(frequencies), shape_of(angles)[-1]
        if values is None or _dtype(positions) not in (torch.int32, torch.int64):
            continue
        if values.shape[-1:] == (width,) == (values.numel(),):
            return positions, 1 / values.flatten().float()
    return None


def _from_tables(before: Node, cos: Any, sin: Any) -> Any:
    """Find positions and periods from constant tables with a row for each position."""
    tables: Any = cos, sin
    if looked_up := _is(cos, *_LOOKUPS):
        if (cos.target, cos.args[1:], cos.kwargs) != (sin.target, sin.args[1:], sin.kwargs):
            return None
        tables, given = (cos.args[0], sin.args[0]), arguments(cos)
        several = isinstance(given.get("indices"), list) and len(given["indices"]) > 1
        if len(shape_of(tables[0])) != 2 or given.get("dim", 0) not in (0, -2) or several:
            return None
    cosines, sines = map(constant_of, tables)
    if cosines is None or sines is None or cosines.shape != sines.shape or not cosines.numel():
        return None
    cosines, sines = (x.reshape(-1, x.shape[-1]) for x in (cosines, sines))
    if not cosines.is_floating_point() or (periods := _periods(cosines, sines)) is None:
        return None
    positions = add_constant(before.graph, torch.arange(len(cosines)).int()[:, None], "positions")
    if looked_up:
        positions = call(before, cos.target, positions, *cos.args[1:], **cos.kwargs)
    return positions, periods


def _periods(cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor | None:
    """Return the reciprocal frequencies with which the kernel reproduces the tables, or None."""
    half = cos.shape[1] // 2
    frequencies = torch.zeros(half, dtype=torch.float64)
    # Estimate the frequencies from rows 1, 2, 4, and so on. A row gives its angle only modulo 2 pi,
    # so the estimate so far supplies the whole turns, and the row then refines the estimate.
    for row in (1 << power for power in range((len(cos) - 1).bit_length())):
        phase = torch.atan2(sin[row, :half].double(), cos[row, :half].double())
        missing = phase - row * frequencies
        frequencies += ((missing + math.pi) % math.tau - math.pi) / row
    periods = (1 / frequencies).float()
    angles = torch.outer(torch.arange(len(cos)), 1 / periods).repeat(1, 2)
    error = torch.maximum((angles.cos() - cos).abs(), (angles.sin() - sin).abs()).max()
    return periods if error <= max(_TOLERANCE, torch.finfo(cos.dtype).eps) else None
