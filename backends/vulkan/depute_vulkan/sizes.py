"""The table from which the runtime computes every size, stride and count of a run."""

import functools
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from depute.graph import SizeCompiler, SymbolicSize, arithmetic_of
from depute.plugins import Unsupported
from depute_vulkan.schema import SizeOp

Shape = Sequence[Any]


@dataclass(frozen=True)
class Formula:
    """An operation that the runtime evaluates as written, without symbolic simplification."""

    op: SizeOp
    a: Any
    b: Any


def float_bits(number: float) -> int:
    try:
        return int(struct.unpack("<I", struct.pack("<f", number))[0])
    except OverflowError:
        return float_bits(number * float("inf"))


def alignment(size: Any) -> int:
    """The largest power of two, up to 64, that is known to divide a size."""
    if isinstance(size, SymbolicSize):
        factor = size.expr.as_content_primitive()[0]
        size = int(factor) if factor.is_Integer else 1
    return math.gcd(size, 64)


class Sizes(SizeCompiler):
    """Compiles each size to its index in the table, `entries`."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: dict[tuple[int, int, int], int] = {}
        # The table index of each symbolic size that is an integer input or a dim of a tensor input.
        self._given: dict[Any, int] = {}

    def add_input(self, size: Any, op: SizeOp, argument: int, dim: int = 0) -> None:
        """Declare that an integer input, or a dim of an input, has this size."""
        if isinstance(size, SymbolicSize) and size.expr not in self._given:
            self.known[size.expr] = self._given[size.expr] = self._entry(op, argument, dim)

    def compile(self, size: Any) -> int:
        if isinstance(size, Formula):
            return self._entry(size.op, self.compile(size.a), self.compile(size.b))
        return super().compile(size)

    def constant(self, number: int) -> int:
        return self._entry(SizeOp.CONSTANT, number, 0)

    def _entry(self, op: SizeOp, a: int, b: int) -> int:
        return self.entries.setdefault((op, a, b), len(self.entries))

    def fold(self, op: str, operands: Iterable[int]) -> int:
        return functools.reduce(functools.partial(self._entry, SizeOp[op.upper()]), list(operands))

    def solve(self, symbol: Any) -> int:
        """Compile the least value of a symbol that is consistent with the inputs' sizes.

        For example, an input of size `(s - 1) // 2` allows two values of `s`. Either will do, since
        a result's size, such as `(s - 1) // 4`, depends only on the inputs' sizes.
        """
        sources = [expr for expr in self._given if symbol in expr.free_symbols]
        if alone := [expr for expr in sources if expr.free_symbols == {symbol}]:
            return self.fold("max", [self._invert(e, self._given[e]) for e in alone])
        if len(sources) == 1:
            (expr,) = sources
            others = expr.free_symbols - {symbol}
            # Any other symbol that occurs only in this size is taken to be 1.
            free = {s for s in others if sum(s in e.free_symbols for e in self._given) == 1}
            if all(s in self._given for s in others - free):
                self.known |= dict.fromkeys(free, self.compile(1))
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
            value = self.fold("add", [value, *(self.compile(-term) for term in rest)])
        elif not more and op == "mul":
            value = self.fold("floor_div", [value, *map(self.compile, rest)])
        elif not more and op == "floor_div" and inner is terms[0]:
            value = self._entry(SizeOp.MUL, value, self.compile(rest[0]))
        else:
            raise Unsupported(f"the size {symbol} cannot be found from an input's size {expr}")
        return self._invert(inner, value, symbol)
