"""Evaluates a symbolic size or a guard at every size in a range at once, with NumPy.

SymPy cannot prove much about floor division and remainders. Dynamic sizes have bounds, so trying
every size settles most questions exactly, and faster.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

Point = dict[Any, int]
# Each symbol's lower and upper bound. The upper bound is None if there is none.
Ranges = Mapping[Any, tuple[int, int | None]]

_MOST_POINTS = 1 << 20
_MOST_BLOCKS = 16
# A symbol with no upper bound is cut off this far above its lower bound.
_UNBOUNDED_SPAN = 4096


class NotEvaluable(Exception):
    """The expression uses a function that `evaluate` does not know."""


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


def _to_integer(rounding: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: np.asarray(rounding(x)).astype(np.int64)


def _power(base: Any, exponent: Any) -> Any:
    return np.float_power(base, exponent) if np.any(exponent < 0) else np.power(base, exponent)


# The NumPy function for each SymPy function, by the name of its class.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _folded(np.add),
    "Mul": _folded(np.multiply),
    "Min": _folded(np.minimum),
    "Max": _folded(np.maximum),
    "And": _folded(np.logical_and),
    "Or": _folded(np.logical_or),
    "Not": np.logical_not,
    "Abs": np.abs,
    "Equality": np.equal,
    "Unequality": np.not_equal,
    "StrictLessThan": np.less,
    "StrictGreaterThan": np.greater,
    "LessThan": np.less_equal,
    "GreaterThan": np.greater_equal,
    "ToFloat": lambda x: np.asarray(x, np.float64),
    "OpaqueUnaryFn_sqrt": np.sqrt,
    "RoundToInt": _to_integer(np.rint),
    "TruncToInt": _to_integer(np.trunc),
    **dict.fromkeys(("FloorToInt", "floor"), _to_integer(np.floor)),
    **dict.fromkeys(("CeilToInt", "ceiling"), _to_integer(np.ceil)),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), np.floor_divide),
    **dict.fromkeys(("Mod", "PythonMod"), np.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), np.true_divide),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), _power),
}


def evaluate(expression: Any, values: Mapping[Any, Any]) -> Any:
    """The value of a SymPy expression, given a number or an array for each of its symbols."""
    known = dict(values)

    def visit(term: Any) -> Any:
        if term not in known:
            name = type(term).__name__
            if name in ("BooleanTrue", "BooleanFalse"):
                return bool(term)
            if term.is_Number:
                return int(term) if term.is_Integer else float(term)
            if name not in _FUNCTIONS:
                raise NotEvaluable(name)
            known[term] = _FUNCTIONS[name](*map(visit, term.args))
        return known[term]

    with np.errstate(all="ignore"):
        return visit(expression)


def blocks_of(ranges: Ranges) -> list[Ranges] | None:
    """Split the ranges into blocks, each small enough for a Grid to cover without sampling.

    Returns None if there would be too many blocks.
    """
    lengths = {s: math.inf if high is None else high - low + 1 for s, (low, high) in ranges.items()}
    longest = max(sorted(lengths, key=str), key=lengths.__getitem__)
    others = math.prod(length for symbol, length in lengths.items() if symbol is not longest)
    if others > _MOST_POINTS or others * lengths[longest] > _MOST_POINTS * _MOST_BLOCKS:
        return None
    low, step = ranges[longest][0], int(_MOST_POINTS // others)
    stop = low + int(lengths[longest])
    return [{**ranges, longest: (n, min(n + step, stop) - 1)} for n in range(low, stop, step)]


class Grid:
    """Every combination of the symbols' values, or a sample if there are more than `most`.

    A symbol with no upper bound is cut off at `_UNBOUNDED_SPAN` above its lower bound.
    `is_complete` is false if any symbol was cut off or sampled.

    For each symbol, a sample has the smallest values (where most special cases lie), the largest
    value, and random values in between. It also has the symbol's value at each point in
    `including`, unless that value is outside the range or past the cutoff.
    """

    def __init__(
        self, ranges: Ranges, most: int = _MOST_POINTS, including: Iterable[Point] = ()
    ) -> None:
        self.symbols = sorted(ranges, key=str)
        self.is_complete = all(high is not None for _, high in ranges.values())
        spans = {
            symbol: range(low, (low + _UNBOUNDED_SPAN if high is None else high) + 1)
            for symbol, (low, high) in ranges.items()
        }
        points, axes = list(including), {}
        fits = math.prod(map(len, spans.values())) <= most
        # Divide the budget of points among the axes, shortest first, so long ones get what is left.
        for done, symbol in enumerate(sorted(self.symbols, key=lambda s: len(spans[s]))):
            span, share = spans[symbol], max(4, int(most ** (1 / (len(spans) - done))))
            if len(span) <= share or fits:
                axes[symbol] = np.arange(span.start, span.stop)
            else:
                self.is_complete = False
                between = np.random.default_rng(0).integers(span.start, span.stop, share // 2)
                wanted = [point[symbol] for point in points if point.get(symbol, -1) in span]
                axes[symbol] = np.union1d(between, [*span[: share // 2], span[-1], *wanted])
            most //= max(len(axes[symbol]), 1)
        self.axes = [axes[symbol] for symbol in self.symbols]
        self.shape = tuple(map(len, self.axes))
        self.size = math.prod(self.shape)
        self._values = dict(zip(self.symbols, np.ix_(*self.axes), strict=True))

    def values(self, expression: Any) -> Any:
        """The expression's value at each point, as an array of this grid's shape."""
        return np.broadcast_to(evaluate(expression, self._values), self.shape)

    def where_all(self, guards: Iterable[Any]) -> Any:
        return functools.reduce(np.logical_and, map(self.values, guards), np.ones(self.shape, bool))

    def points(self, mask: Any, count: int) -> list[Point]:
        """Up to `count` of the points where the mask is true, spread from the first to the last."""
        found = np.flatnonzero(mask)
        if len(found) > count:
            found = found[np.linspace(0, len(found) - 1, count).astype(np.int64)]
        columns = zip(self.axes, np.unravel_index(found, self.shape), strict=True)
        rows = zip(*(axis[indices].tolist() for axis, indices in columns), strict=True)
        return [dict(zip(self.symbols, row, strict=True)) for row in rows]
