"""The blob: a FlatBuffer of `Blob`, and then its CRC-32. runtime/blob.cpp reads it.

It names shaders and sets their constants, so their interfaces are part of its version.
"""

import enum
from dataclasses import dataclass

import torch

from depute.format.flatbuffer import i32, i64, u8, u32, u64

IDENTIFIER = b"DVK1"
NONE = -1
# In the order of their numbers.
DTYPES = (torch.float32, torch.float16, torch.int32, torch.int64, torch.bool)
# What one step may have.
SLOTS, CONSTANTS, CODES, RANK = 8, 12, 24, 8


class Role(enum.IntEnum):
    SCRATCH = 0
    WEIGHT = 1
    STATE = 2
    TEXTURE = 3


class SizeOp(enum.IntEnum):
    """The first three take a value, an input and its dim, and an input. The rest take two sizes."""

    CONSTANT = 0
    DIM = 1
    NUMBER = 2
    ADD = 3
    MUL = 4
    FLOOR_DIV = 5
    MOD = 6
    MAX = 7
    MIN = 8
    # The bits of their quotient as a float32, or 0 for a divisor of 0.
    RATIO = 9


@dataclass
class Storage:
    type: u8
    role: u8
    # Elements, at the most.
    count: u64
    # The named data of a weight, or of a mutable buffer that does not start at zero.
    key: str
    name: str
    # A texture's width, height and depth.
    extent: list[u32]


@dataclass
class Use:
    # NONE for an input that is a number, and for an operand whose values are its addresses.
    storage: i32
    # The shape of an argument, or the walk of an operand (see shaders/operands.glsl).
    numbers: list[u32]


@dataclass
class Step:
    """One dispatch. `constants`, `own`, `count` and each Use's numbers are indices of sizes."""

    shader: str
    # The op that an error names.
    origin: str
    operands: list[Use]
    result: Use
    input_texture: i32
    result_texture: i32
    # The chain: see shaders/chain.glsl.
    first_slot: u32
    code: list[u32]
    result_register: u32
    constants: list[u32]
    # The shader's own specialization constants and parameters.
    options: list[u32]
    own: list[u32]
    # Of invocations, or of matrices for the tiled product.
    count: u32


@dataclass
class Blob:
    # Each is a SizeOp and its two arguments. A size depends only on those before it.
    sizes: list[i64]
    storages: list[Storage]
    inputs: list[Use]
    outputs: list[Use]
    steps: list[Step]
