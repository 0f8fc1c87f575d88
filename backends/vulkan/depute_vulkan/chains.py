"""Elementwise formulas, which are kept unevaluated until a value must be in memory.

A formula may start from one kernel's result. It then runs in that kernel's dispatch, which is how
biases, activations and residual additions are fused.
"""

from dataclasses import dataclass, field
from typing import Any

import torch

from depute.graph import SymbolicSize
from depute_vulkan import schema
from depute_vulkan.sizes import Formula, float_bits
from depute_vulkan.views import Storage, View

# In the order of their numbers in shaders/chain.glsl. Booleans are the integers 0 and 1.
_OPCODES = """
add sub mul div max min pow atan2 copysign floor round sqrt exp expm1 log log1p sin_shifted tanh erf
round_to_half to_real to_integer wrap_to_32 eq lt le ieq ilt iadd isub imul and or xor where
""".split()  # noqa: SIM905


@dataclass(eq=False)
class Kernel:
    """A shader with its own operands, options and parameters, as its source lists them."""

    shader: str
    operands: list[View]
    options: list[int]
    own: list[Any]
    count: Any
    origin: str = ""
    # It runs too, and at any sizes one of the two has a count of 0.
    alternative: "Kernel | None" = None
    # For a convolution of a texture: that, and the shape of the image that it makes.
    texture: Storage | None = None
    shape: tuple[Any, ...] = ()


@dataclass(eq=False)
class Term:
    """An opcode and its arguments; or a leaf, which is a View, a Kernel or a number's bits.

    A leaf's elements are matched with the value's by their row-major index, whatever its shape.
    Python's operators are those of floats, but for `&`, `|` and `~`.
    """

    source: Any
    args: tuple["Term", ...] = ()

    def __add__(self, other: Any) -> "Term":
        return op("add", self, other)

    def __sub__(self, other: Any) -> "Term":
        return op("sub", self, other)

    def __rsub__(self, other: Any) -> "Term":
        return op("sub", other, self)

    def __mul__(self, other: Any) -> "Term":
        return op("mul", self, other)

    def __truediv__(self, other: Any) -> "Term":
        return op("div", self, other)

    def __rtruediv__(self, other: Any) -> "Term":
        return op("div", other, self)

    def __neg__(self) -> "Term":
        return op("xor", self, Term(1 << 31))

    def __abs__(self) -> "Term":
        return op("copysign", self, 1)

    def __lt__(self, other: Any) -> "Term":
        return op("lt", self, other)

    def __gt__(self, other: Any) -> "Term":
        return op("lt", other, self)

    def __and__(self, other: "Term") -> "Term":
        return op("and", self, other)

    def __or__(self, other: "Term") -> "Term":
        return op("or", self, other)

    def __invert__(self) -> "Term":
        return op("xor", self, Term(1))

    __radd__, __rmul__ = __add__, __mul__

    def parts(self) -> list["Term"]:
        """Each distinct term in it, arguments first."""
        found: dict[Term, None] = {}

        def visit(term: Term) -> None:
            if term not in found:
                for argument in term.args:
                    visit(argument)
                found[term] = None

        visit(self)
        return list(found)

    def leaves(self, kind: Any) -> list[Any]:
        sources = (part.source for part in self.parts() if isinstance(part.source, kind))
        return list(dict.fromkeys(sources))


def real(number: Any) -> Term:
    if isinstance(number, SymbolicSize):
        return Term(Formula(schema.SizeOp.RATIO, number, 1))
    return Term(float_bits(number))


def op(name: str, *args: Any) -> Term:
    """A number among the arguments is a float. `Term(3)` is an integer."""
    return Term(name, tuple(x if isinstance(x, Term) else real(x) for x in args))


def converted(x: Term, old: torch.dtype, new: torch.dtype) -> Term:
    """Floats of every dtype are float32 within a chain, so this does not round to float16."""
    if old == new or (old.is_floating_point and new.is_floating_point):
        return x
    if new == torch.bool:
        return ~op("eq" if old.is_floating_point else "ieq", x, 0)
    if new.is_floating_point:
        return op("to_real", x)
    x = op("to_integer", x) if old.is_floating_point else x
    return op("wrap_to_32", x) if new == torch.int32 and old != torch.bool else x


@dataclass
class Chain:
    """A formula in the registers of shaders/chain.glsl."""

    kernel: Kernel | None
    operands: list[View]
    constants: list[Any]
    code: list[int] = field(default_factory=list)
    result_register: int = 0

    @staticmethod
    def of(term: Term, kernel: Kernel | None = None) -> "Chain | None":
        """None if one dispatch cannot hold it. `kernel` is one that takes the formula's values."""
        kernel, *others = [*filter(None, [kernel]), *term.leaves(Kernel)] or [None]
        own, views = kernel.operands if kernel else [], term.leaves(View)
        chain = Chain(kernel, own + views, term.leaves((int, SymbolicSize, Formula)))
        registers: dict[Term, int] = {}
        for part in term.parts():
            if part.args:
                fields = [_OPCODES.index(part.source), *(registers[x] for x in part.args)]
                registers[part] = 1 + schema.SLOTS + schema.CONSTANTS + len(chain.code)
                chain.code.append(sum(value << 6 * place for place, value in enumerate(fields)))
            elif isinstance(part.source, View):
                registers[part] = 1 + len(own) + views.index(part.source)
            elif isinstance(part.source, Kernel):
                registers[part] = 0
            else:
                registers[part] = 1 + schema.SLOTS + chain.constants.index(part.source)
        chain.result_register = registers[term]
        fits = len(chain.operands) <= schema.SLOTS and len(chain.constants) <= schema.CONSTANTS
        return chain if fits and len(chain.code) <= schema.CODES and not others else None
