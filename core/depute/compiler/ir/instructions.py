"""A method as a flat list of instructions over slots, before memory is planned."""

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
    # Set by planning: the storage whose memory this one takes over, or its offset in its arena.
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
    # Its largest sizes, and its sizes as expressions.
    sizes: list[int]
    shape: tuple[Any, ...]
    storage: Storage
    offset: int = 0
    # An instruction points it at its base's memory, so the file gives it none.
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
    """A number that instructions compute. Its first value tells its kind."""

    initial: int | float | bool


@dataclass(eq=False)
class Instruction:
    kind: Literal["kernel", "delegate", "move", "jump"]
    # The kernel's name, the delegate, or for a jump the index to go to if its argument is false.
    target: Any
    # Slots, literals and lists of them.
    args: list[Any]
    # The tensors whose memory it fills.
    fills: list[TensorSlot] = field(default_factory=list)
    in_place: bool = False
    source: str = ""
    # The graph's node that it is for.
    node: Any = None

    def tensors(self) -> list[TensorSlot]:
        flat = (item for arg in self.args for item in (arg if isinstance(arg, list) else [arg]))
        return [item for item in flat if isinstance(item, TensorSlot)]


class ListOf(list[Any]):
    """A list argument, with the schema's type for it."""

    def __init__(self, type: str, items: Any) -> None:
        super().__init__(items)
        self.type = type


@dataclass
class Listing:
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    # The first and the last instruction of each loop, inner ones first.
    loops: list[tuple[int, int]] = field(default_factory=list)
    # The last instructions, which copy new values into mutated buffers and inputs.
    write_backs: list[Instruction] = field(default_factory=list)
