"""Placing a partition's temporary buffers in banks of memory."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from depute import ExportError
from depute_cadence.steps import Buffer, Matrix, Step, Window

# HiFi's widest loads.
ALIGNMENT = 16


@dataclass
class Plan:
    # The bytes used of each bank.
    sizes: dict[str, int]
    # Each buffer's bank, by its index, and its offset there.
    places: dict[Buffer, tuple[int, int]]


def plan(steps: Sequence[Step], banks: Mapping[str, int | None]) -> Plan:
    """Each bank, fastest first, takes all that is left, or else the busiest bytes that fit."""
    lives: dict[Buffer, range] = {}
    traffic: Counter[Buffer] = Counter()
    for index, step in enumerate(steps):
        for buffer, accesses in _accesses(step):
            if buffer.is_temporary:
                lives[buffer] = range(lives[buffer].start if buffer in lives else index, index + 1)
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


def _accesses(step: Step) -> list[tuple[Buffer, int]]:
    count, shape = step.out.view.numel(), step.shape
    reads = count
    if isinstance(shape, Window):
        reads = math.prod(shape[:1] + shape[4:6]) * shape.height * shape.width * shape.in_channels
    elif isinstance(shape, Matrix):
        reads = math.prod(shape)
    found = [(step.out.buffer, count), *((buffer, reads) for buffer in step.reads)]
    return found + ([(step.work.buffer, count * step.work.buffer.size)] if step.work else [])


def _pack(
    buffers: Sequence[Buffer], lives: Mapping[Buffer, range], limit: float
) -> dict[Buffer, int]:
    """Each in turn goes in the lowest gap among those alive with it, if that is under the limit."""
    offsets: dict[Buffer, int] = {}
    for buffer in buffers:
        life, offset = lives[buffer], 0
        for other in sorted(offsets, key=offsets.__getitem__):
            if life.start < lives[other].stop and lives[other].start < life.stop:
                if offset + buffer.size <= offsets[other]:
                    break
                offset = max(offset, offsets[other] + other.size + -other.size % ALIGNMENT)
        if offset + buffer.size <= limit:
            offsets[buffer] = offset
    return offsets


def _extent(offsets: Mapping[Buffer, int]) -> int:
    return max((offset + buffer.size for buffer, offset in offsets.items()), default=0)
