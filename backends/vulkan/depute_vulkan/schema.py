"""The blob format: a FlatBuffer of `Blob`, and then its CRC-32. runtime/blob.cpp reads it.

A blob names shaders and sets their constants, so changing a shader's interface changes the format.
"""

import enum
from dataclasses import dataclass

import torch

from depute.format.flatbuffer import i32, i64, u8, u32, u64

IDENTIFIER = b"DVK2"
NONE = -1
# The dtypes of quantized tensors. Like a bool, each element takes 32 bits on the device.
BYTES = (torch.int8, torch.uint8)
# A storage's `type` is an index into this tuple. None is the type of an operand with no storage.
DTYPES = (torch.float32, torch.float16, torch.int32, torch.int64, torch.bool, None, *BYTES)
# The most operands, constants and opcodes in one dispatch, and the highest rank of a view.
SLOTS, CONSTANTS, CODES, RANK = 8, 12, 24, 8


class Role(enum.IntEnum):
    SCRATCH = 0
    WEIGHT = 1
    STATE = 2
    TEXTURE = 3


class SizeOp(enum.IntEnum):
    """The operations from which sizes are computed at run time.

    CONSTANT takes a value. DIM takes the index of a tensor input and one of its dims. NUMBER takes
    the index of an integer input. The rest take the indices of two earlier sizes.
    """

    CONSTANT = 0
    DIM = 1
    NUMBER = 2
    ADD = 3
    MUL = 4
    FLOOR_DIV = 5
    MOD = 6
    MAX = 7
    MIN = 8
    # The quotient of two sizes as the bits of a float32, or 0 if the divisor is 0.
    RATIO = 9


@dataclass
class Storage:
    type: u8
    role: u8
    # The upper bound on the number of elements.
    count: u64
    # The model file's key for the data of a weight, or a mutable buffer's nonzero initial value.
    key: str
    name: str
    # A texture's width, height and depth.
    extent: list[u32]


@dataclass
class Use:
    # An index into `Blob.storages`. It is NONE for an integer input, and for an `arange` operand,
    # which needs no memory because each element equals its own address.
    storage: i32
    # The shape of an input or output, or an operand's offset, sizes and strides.
    numbers: list[u32]


@dataclass
class Dispatch:
    """One dispatch. `constants`, `params`, `count` and each Use's numbers index `Blob.sizes`."""

    shader: str
    # The op to name in an error message.
    origin: str
    operands: list[Use]
    result: Use
    input_texture: i32
    result_texture: i32
    # The fused elementwise epilogue, as a program for shaders/chain.glsl.
    first_slot: u32
    code: list[u32]
    result_register: u32
    constants: list[u32]
    options: list[u32]
    params: list[u32]
    # The number of invocations, or for the tiled GEMM and attention the number of matrices.
    count: u32


@dataclass
class Blob:
    # Triples of a SizeOp and its two arguments. A size depends only on earlier sizes.
    sizes: list[i64]
    storages: list[Storage]
    inputs: list[Use]
    outputs: list[Use]
    dispatches: list[Dispatch]
