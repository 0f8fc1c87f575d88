"""The blob: a FlatBuffer, then its CRC-32. `runtime/blob.cpp` reads it."""

import struct
import zlib
from dataclasses import dataclass

from depute.format import flatbuffer
from depute.format.flatbuffer import f64, i64, u32

IDENTIFIER = b"DMLX"
VERSION = 1


@dataclass
class Step:
    """It gives one tensor or one size, which later steps name by the step's index."""

    op: str
    tensors: list[u32]
    numbers: list[i64]
    # The positions in `numbers` that hold no number, but the index of a step that gives a size.
    varying: list[u32]
    reals: list[f64]
    dtype: str
    # Of a mutable buffer, or of the named data that holds a constant.
    name: str
    # A small constant.
    data: bytes
    # The debug handle of its node, or -1.
    handle: i64


@dataclass
class Blob:
    version: u32
    steps: list[Step]
    outputs: list[u32]


def encode(blob: Blob) -> bytes:
    table = flatbuffer.encode(blob, IDENTIFIER)
    return table + struct.pack("<I", zlib.crc32(table))
