"""Serializes a partition's kernel calls and constants, in the layout of runtime/blob.h."""

import struct
from collections.abc import Sequence

import numpy as np

from depute.plugins import Unsupported
from depute_cadence.instructions import MAX_RANK, Instruction, Value
from depute_cadence.memory import ALIGNMENT, Plan

VERSION = 1
MAX_BANKS = 8
KINDS = """copy relu lookup add mul linear matmul conv depthwise max_pool avg_pool softmax
log_softmax layer_norm rms_norm"""
_HEADER = struct.Struct("<4s5I")
_SPACE = struct.Struct("<I12s")
_SHAPE_WORDS = 4 * MAX_RANK
_INSTRUCTION = struct.Struct(f"<11I5i{_SHAPE_WORDS}i")


def write(
    instructions: Sequence[Instruction], plan: Plan, inputs: list[int], outputs: list[int]
) -> bytes:
    spaces = [(size, name.encode()) for name, size in plan.sizes.items()]
    spaces += [(size, b"") for size in (*inputs, *outputs)]
    start = _HEADER.size + _SPACE.size * (1 + len(spaces)) + _INSTRUCTION.size * len(instructions)
    constants = bytearray()
    known: dict[bytes, int] = {}

    def store(array: np.ndarray) -> int:
        data = array.tobytes()
        if data not in known:
            constants.extend(bytes(-(start + len(constants)) % ALIGNMENT))
            known[data] = start + len(constants)
            constants.extend(data)
        return known[data]

    def place(value: Value | None) -> tuple[int, int]:
        if value is None:
            return 0, 0
        buffer, offset = value.buffer, int(value.view.storage_offset())
        if buffer.data is not None:
            return 0, store(buffer.data) + offset
        if buffer.port is not None:
            return 1 + len(plan.sizes) + buffer.port, offset
        bank, base = plan.places[buffer]
        return 1 + bank, base + offset

    records = []
    for op in instructions:
        table = 0, 0 if op.table is None else store(op.table)
        places = *place(op.out), *place(op.x), *place(op.y), *table, *place(op.scratch)
        numbers = op.x_zero, op.y_zero, op.out_zero, op.low, op.high
        shape = [*(op.shape or _walk(op)), *[0] * _SHAPE_WORDS][:_SHAPE_WORDS]
        records.append(_INSTRUCTION.pack(KINDS.split().index(op.kind), *places, *numbers, *shape))
    spaces.insert(0, (start + len(constants), b""))
    if max(spaces)[0] >= 2**30:
        raise Unsupported("its constants or a bank of its memory would be 1 GiB or more")
    counts = len(plan.sizes), len(inputs), len(outputs), len(instructions)
    head = _HEADER.pack(b"DCAD", VERSION, *counts)
    return b"".join([head, *(_SPACE.pack(*space) for space in spaces), *records, constants])


def _walk(op: Instruction) -> list[int]:
    """Return the loop sizes of an elementwise instruction, then the strides of out, x and y.

    The loops follow the result's memory order, and neighbouring dims are merged where possible.
    """
    sizes: list[int] = []
    strides: list[list[int]] = []
    for dim in op.out.order:
        size = op.out.view.shape[dim]
        of_dim = [value.view.stride(dim) if value else 0 for value in (op.out, op.x, op.y)]
        if size == 1:
            continue
        if strides and strides[-1] == [size * stride for stride in of_dim]:
            size *= sizes.pop()
            strides.pop()
        sizes.append(size)
        strides.append(of_dim)
    unused = MAX_RANK - len(sizes)
    by_operand = zip(*[[0, 0, 0]] * unused, *strides, strict=True)
    return [*[1] * unused, *sizes, *(stride for of_dim in by_operand for stride in of_dim)]
