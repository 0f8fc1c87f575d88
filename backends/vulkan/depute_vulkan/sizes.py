"""The table from which the runtime computes every size, stride and count of a run."""

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from depute.graph import SymbolicSize, arithmetic_of, upper_bound
from depute.plugins import Unsupported
from depute_vulkan.schema import SizeOp

Shape = Sequence[Any]


@dataclass(frozen=True)
class Formula:
    """A number that the runtime computes as it stands, with no assumption about its arguments."""

    op: SizeOp
    a: Any
    b: Any


def float_bits(number: float) -> int:
    try:
        return int(struct.unpack("<I", struct.pack("<f", number))[0])
    except OverflowError:
        return float_bits(number * float("inf"))


def largest(size: Any) -> int:
    if (bound := upper_bound(size)) is None:
        raise Unsupported(f"the size {size} has no upper bound")
    return bound


class Sizes:
    def __init__(self) -> None:
        self.entries: dict[tuple[int, int, int], int] = {}
        # The sympy expressions that are inputs' sizes, and all that have been computed.
        self._given: dict[Any, int] = {}
        self._known: dict[Any, int] = {}

    def give(self, size: Any, op: SizeOp, argument: int, dim: int = 0) -> None:
        """Say that an input, or a dim of one, has this size."""
        if isinstance(size, SymbolicSize) and (expr := size.symint.node.expr) not in self._given:
            self._known[expr] = self._given[expr] = self._entry(op, argument, dim)

    def index(self, size: Any) -> int:
        if isinstance(size, Formula):
            return self._entry(size.op, self.index(size.a), self.index(size.b))
        if isinstance(size, SymbolicSize):
            size = size.symint.node.expr
        if isinstance(size, int) or size.is_Integer:
            return self._entry(SizeOp.CONSTANT, int(size), 0)
        if size not in self._known:
            self._known[size] = self._solve(size) if size.is_Symbol else self._compute(size)
        return self._known[size]

    def _entry(self, op: SizeOp, a: int, b: int) -> int:
        return self.entries.setdefault((op, a, b), len(self.entries))

    def _fold(self, op: SizeOp, indices: Sequence[int]) -> int:
        return functools.reduce(functools.partial(self._entry, op), indices)

    def _compute(self, expr: Any) -> int:
        if not (step := arithmetic_of(expr)):
            raise Unsupported(f"the size {expr} is not made by integer arithmetic")
        return self._fold(SizeOp[step[0].upper()], [self.index(term) for term in step[1]])

    def _solve(self, symbol: Any) -> int:
        """The least value that gives the inputs their sizes, which are all that results depend on.

        So `(s - 1) // 4` can be computed from an input of size `(s - 1) // 2`.
        """
        sources = [expr for expr in self._given if symbol in expr.free_symbols]
        if alone := [expr for expr in sources if expr.free_symbols == {symbol}]:
            return self._fold(SizeOp.MAX, [self._invert(e, self._given[e]) for e in alone])
        if len(sources) == 1:
            (expr,) = sources
            others = expr.free_symbols - {symbol}
            # Those that no other input tells apart from it are taken to be 1.
            free = {s for s in others if sum(s in e.free_symbols for e in self._given) == 1}
            if all(s in self._given for s in others - free):
                self._known |= dict.fromkeys(free, self.index(1))
                return self._invert(expr, self._given[expr], symbol)
        raise Unsupported(f"the inputs' shapes do not determine the size {symbol}")

    def _invert(self, expr: Any, value: int, symbol: Any = None) -> int:
        if expr.is_Symbol:
            return value
        symbol = symbol or next(iter(expr.free_symbols))
        op, terms = arithmetic_of(expr) or ("", expr.args)
        inner, *more = [term for term in terms if symbol in term.free_symbols]
        rest = [term for term in terms if term is not inner]
        if not more and op == "add":
            value = self._fold(SizeOp.ADD, [value, *(self.index(-term) for term in rest)])
        elif not more and op == "mul":
            value = self._fold(SizeOp.FLOOR_DIV, [value, *map(self.index, rest)])
        elif not more and op == "floor_div" and inner is terms[0]:
            value = self._entry(SizeOp.MUL, value, self.index(rest[0]))
        else:
            raise Unsupported(f"the size {symbol} cannot be found from an input's size {expr}")
        return self._invert(inner, value, symbol)
