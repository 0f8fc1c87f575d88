"""The types and shapes of a method's inputs and outputs."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ValueMeta:
    """The type and shape of one input or output of a method, from `Module.meta`."""

    name: str
    # Such as "float32". The dtype and both shapes are None if the value is not a tensor.
    dtype: str | None
    min_shape: tuple[int, ...] | None
    # The shape, with the upper bound of each dynamic size. `min_shape` has the lower bounds.
    shape: tuple[int, ...] | None
    # The value of a number or a string at export, or `...` for an integer input that may vary.
    value: Any

    def __str__(self) -> str:
        if self.shape is None or self.min_shape is None:
            return "int" if self.value is ... else repr(self.value)
        bounds = zip(self.min_shape, self.shape, strict=True)
        return f"{self.dtype}[{', '.join(str(b) if a == b else f'{a}..{b}' for a, b in bounds)}]"


@dataclass(frozen=True)
class MethodMeta:
    """A method's name, and its flattened inputs and outputs. `Module.meta` returns it."""

    name: str
    inputs: list[ValueMeta]
    outputs: list[ValueMeta]

    def __str__(self) -> str:
        inputs = ", ".join(f"{v.name}: {v}" if v.name else str(v) for v in self.inputs)
        return f"{self.name}({inputs}) -> {', '.join(map(str, self.outputs))}"
