"""A method as a flat list of instructions, before memory is planned.

Instructions read and write slots. A slot holds a tensor or a number, and becomes one entry of the
method's value table in the file.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from depute.graph.nodes import State


@dataclass(eq=False)
class Storage:
    """Memory that one tensor and its aliases share."""

    kind: Literal["work", "state", "input", "constant"]
    size: int
    constant: torch.Tensor | None = None
    state: State | None = None
    # Memory planning sets one of these: a storage to reuse in place, or an offset in the arena.
    merged_into: "Storage | None" = None
    offset: int = 0

    @property
    def root(self) -> "Storage":
        root = self
        while root.merged_into:
            root = root.merged_into
        if root is not self:
            self.merged_into = root
        return root


@dataclass(eq=False)
class TensorSlot:
    dtype: torch.dtype
    # `sizes` has each dimension's upper bound, and `shape` its possibly symbolic size.
    sizes: list[int]
    shape: tuple[Any, ...]
    storage: Storage
    offset: int = 0
    # A view gets its base's address at run time, so the file allocates nothing for it.
    is_view: bool = False
    dynamic: bool = False
    channels_last: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.sizes) * self.dtype.itemsize

    @property
    def is_whole(self) -> bool:
        return self.size == self.storage.size


@dataclass(eq=False)
class NumberSlot:
    """A number that is computed at run time. The type of `initial` is the slot's type."""

    initial: int | float | bool


@dataclass(eq=False)
class Instruction:
    kind: Literal["kernel", "delegate", "move", "jump"]
    # A kernel's name, a Delegate, or the index that a jump goes to if its argument is false.
    target: Any
    # Slots, literals and lists of them.
    args: list[Any]
    # The tensors that the instruction writes.
    fills: list[TensorSlot] = field(default_factory=list)
    in_place: bool = False
    source: str = ""
    node: Any = None

    def tensors(self) -> list[TensorSlot]:
        flat = (item for arg in self.args for item in (arg if isinstance(arg, list) else [arg]))
        return [item for item in flat if isinstance(item, TensorSlot)]


class ListOf(list[Any]):
    """A list argument, with its type in the op's schema."""

    def __init__(self, type: str, items: Any) -> None:
        super().__init__(items)
        self.type = type


@dataclass
class Listing:
    """One method's instructions, with its input and output slots."""

    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    # The first and the last instruction of each loop, inner ones first.
    loops: list[tuple[int, int]] = field(default_factory=list)
    # The instructions at the end of the method that copy new values into mutated buffers and
    # inputs.
    write_backs: list[Instruction] = field(default_factory=list)
