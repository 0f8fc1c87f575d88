"""Chains: elementwise formulas that stay unevaluated until their value must be in memory.

A chain may read one kernel's result. It then runs as that kernel's epilogue, in the same dispatch,
which is how biases, activations and residual additions are fused.
"""

from dataclasses import dataclass, field
from typing import Any

import torch

from depute.graph import SymbolicSize
from depute_vulkan import schema
from depute_vulkan.sizes import Formula, float_bits
from depute_vulkan.views import Storage, View

# The opcodes, numbered as in shaders/chain.glsl. Booleans are the integers 0 and 1.
_OPCODES = """
add sub mul div max min pow atan2 copysign floor round sqrt exp expm1 log log1p sin_shifted tanh erf
round_to_half to_real to_integer wrap_to_32 eq lt le ieq ilt iadd isub imul and or xor where
""".split()  # noqa: SIM905


@dataclass(eq=False)
class Kernel:
    """A compute shader with its operands, specialization constants and parameters."""

    shader: str
    operands: list[View]
    options: list[int]
    params: list[Any]
    count: Any
    origin: str = ""
    # A kernel to run instead of this one at some run-time sizes. Both are dispatched, but one of
    # the two always has a `count` (of work items) of 0.
    alternative: "Kernel | None" = None
    # For a convolution on textures: its input texture, and the shape of its result.
    texture: Storage | None = None
    shape: tuple[Any, ...] = ()


def _operator(name: str, swapped: bool = False) -> Any:
    return lambda term, other: op(name, other, term) if swapped else op(name, term, other)


@dataclass(eq=False)
class Term:
    """A node of a formula. `source` is an opcode applied to `args`, or else a leaf.

    A leaf is a View, a Kernel or the bits of a number. A View or a Kernel is read by row-major
    index, whatever its shape. The Python operators are floating-point operations, except for the
    bitwise `&`, `|` and `~`.
    """

    source: Any
    args: tuple["Term", ...] = ()

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> "Term":
        return op("xor", self, Term(1 << 31))

    def __abs__(self) -> "Term":
        return op("copysign", self, 1)

    def __invert__(self) -> "Term":
        return op("xor", self, Term(1))

    def parts(self) -> list["Term"]:
        """Return each distinct term of the formula, with arguments before their users."""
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
    """Apply an opcode. A Python number becomes a float constant; write `Term(3)` for an int."""
    return Term(name, tuple(x if isinstance(x, Term) else real(x) for x in args))


def converted(x: Term, old: torch.dtype, new: torch.dtype) -> Term:
    """Convert between dtypes. A chain holds every float as fp32, so this never rounds to fp16."""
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
    """A formula compiled to the register machine of shaders/chain.glsl."""

    kernel: Kernel | None
    operands: list[View]
    constants: list[Any]
    code: list[int] = field(default_factory=list)
    result_register: int = 0

    @staticmethod
    def of(term: Term, kernel: Kernel | None = None) -> "Chain | None":
        """Compile a formula, or return None if it does not fit in one dispatch.

        If `kernel` is given, such as a scatter, the formula computes the values that it writes.
        """
        kernel, *others = [*filter(None, [kernel]), *term.leaves(Kernel)] or [None]
        fixed, views = kernel.operands if kernel else [], term.leaves(View)
        chain = Chain(kernel, fixed + views, term.leaves((int, SymbolicSize, Formula)))
        registers: dict[Term, int] = {}
        for part in term.parts():
            if part.args:
                fields = [_OPCODES.index(part.source), *(registers[x] for x in part.args)]
                registers[part] = 1 + schema.SLOTS + schema.CONSTANTS + len(chain.code)
                chain.code.append(sum(value << 6 * place for place, value in enumerate(fields)))
            elif isinstance(part.source, View):
                registers[part] = 1 + len(fixed) + views.index(part.source)
            elif isinstance(part.source, Kernel):
                registers[part] = 0
            else:
                registers[part] = 1 + schema.SLOTS + chain.constants.index(part.source)
        chain.result_register = registers[term]
        fits = len(chain.operands) <= schema.SLOTS and len(chain.constants) <= schema.CONSTANTS
        return chain if fits and len(chain.code) <= schema.CODES and not others else None
