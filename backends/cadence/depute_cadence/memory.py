"""Placing a partition's temporary buffers in banks of memory."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from depute import ExportError
from depute.graph import pack_lifetimes
from depute_cadence.instructions import Buffer, Instruction, Matrix, Window

# Buffers are aligned to this many bytes, the size of the widest load on Cadence's HiFi DSPs.
ALIGNMENT = 16


@dataclass
class Plan:
    # The number of bytes used in each bank.
    sizes: dict[str, int]
    # Each buffer's bank index, and its offset in that bank.
    places: dict[Buffer, tuple[int, int]]


def plan(instructions: Sequence[Instruction], banks: Mapping[str, int | None]) -> Plan:
    """Place the buffers in the banks, fastest bank first.

    If a bank cannot hold them all, it gets the buffers with the most accesses per byte.
    """
    lives: dict[Buffer, tuple[int, int]] = {}
    traffic: Counter[Buffer] = Counter()
    for index, op in enumerate(instructions):
        for buffer, accesses in _accesses(op):
            if buffer.is_temporary:
                lives[buffer] = lives.get(buffer, (index,))[0], index
                traffic[buffer] += accesses
    result, left = Plan({}, {}), sorted(lives, key=lambda buffer: -buffer.size)
    for number, (name, size) in enumerate(banks.items()):
        offsets = _pack(left, lives, math.inf)
        needed = _extent(offsets)
        if size is not None and needed > size:
            if number == len(banks) - 1:
                raise ExportError(
                    f'cadence: the bank "{name}" has {size} bytes, but what no earlier bank holds '
                    f"needs {needed}. Give it that many, or add a bank after it"
                )
            offsets = _pack(sorted(left, key=lambda b: -traffic[b] / b.size), lives, size)
        result.sizes[name] = _extent(offsets)
        result.places |= {buffer: (number, offset) for buffer, offset in offsets.items()}
        left = [buffer for buffer in left if buffer not in offsets]
    return result


def _accesses(op: Instruction) -> list[tuple[Buffer, int]]:
    count, shape = op.out.view.numel(), op.shape
    reads = count
    if isinstance(shape, Window):
        reads = math.prod(shape[:1] + shape[4:6]) * shape.height * shape.width * shape.in_channels
    elif isinstance(shape, Matrix):
        reads = math.prod(shape)
    found = [(op.out.buffer, count), *((buffer, reads) for buffer in op.reads)]
    return found + ([(op.scratch.buffer, count * op.scratch.buffer.size)] if op.scratch else [])


def _pack(
    buffers: Sequence[Buffer], lives: Mapping[Buffer, tuple[int, int]], limit: float
) -> dict[Buffer, int]:
    """Return the offset of each buffer that fits under the limit."""
    offsets = pack_lifetimes([(b.size, *lives[b]) for b in buffers], ALIGNMENT, limit)
    return {b: offset for b, offset in zip(buffers, offsets, strict=True) if offset >= 0}


def _extent(offsets: Mapping[Buffer, int]) -> int:
    return max((offset + buffer.size for buffer, offset in offsets.items()), default=0)
