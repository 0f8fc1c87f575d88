"""The blob format: a FlatBuffer, followed by its CRC-32. `runtime/blob.cpp` reads it."""

from dataclasses import dataclass

from depute.format import flatbuffer
from depute.format.envelope import Envelope
from depute.format.flatbuffer import f64, i64, u32

IDENTIFIER = b"DMLX"
VERSION = 1


@dataclass
class Instruction:
    """Computes one tensor or one size, which later instructions refer to by index."""

    op: str
    tensors: list[u32]
    numbers: list[i64]
    # The positions in `numbers` that hold the index of an instruction that computes a size.
    varying: list[u32]
    reals: list[f64]
    dtype: str
    # The name of a mutable buffer, or the key of a large constant in the named data.
    name: str
    data: bytes
    # The debug handle of the graph node, or -1.
    handle: i64


@dataclass
class Blob:
    version: u32
    instructions: list[Instruction]
    outputs: list[u32]


def encode(blob: Blob) -> bytes:
    return Envelope("body checksum").seal(flatbuffer.encode(blob, IDENTIFIER))
