"""Puts guards on input sizes into English, such as "x.shape[1] must be a multiple of 4"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from depute.graph.grid import Grid, NotEvaluable, Ranges
from depute.graph.guards import Cause

_LONGEST_LIST = 6
_MOST_RUNS = 16
_LONGEST_PERIOD = 1024
_RELATIONS = {
    "==": "be equal to",
    "!=": "differ from",
    "<": "be less than",
    "<=": "be at most",
    ">": "be greater than",
    ">=": "be at least",
}


@dataclass(frozen=True)
class Requirement:
    words: str  # The guards in English, such as "x.shape[1] must be a multiple of 4".
    # The refused sizes, such as "9 of the 13 sizes from 8 to 20, such as 9, 14 and 19". Empty if
    # the range is too large to try in full and no sampled size is refused.
    refused: str
    # The guards that refuse some size in the range, or are not proved harmless.
    guards: tuple[Any, ...]
    # The accepted values, if the guards concern one size and every value was tried.
    accepted: tuple[int, ...] | None = None


def requirement(
    guards: Sequence[Any], ranges: Ranges, names: Mapping[Any, Any], given: Sequence[Any] = ()
) -> Requirement | None:
    """Describe guards on the symbols of `ranges`, or return None if they refuse nothing.

    `names` maps each symbol to an expression in the user's terms, such as `x.shape[1]`. Sizes that
    violate a guard in `given` are not counted.
    """
    grid = Grid(ranges)
    try:
        allowed = considered = grid.where_all(given)
        binding = []
        for guard in guards:
            narrowed = allowed & grid.values(guard)
            if narrowed.sum() < allowed.sum():
                binding.append(guard)
            allowed = narrowed
    except NotEvaluable:
        return Requirement(_joined(guards, names), "some sizes", tuple(guards))
    # If only a sample was tried, any guard might still refuse a size outside it.
    unproved = () if grid.is_complete else tuple(g for g in guards if g not in binding)
    if not binding:
        return Requirement(_joined(guards, names), "", unproved) if unproved else None
    labels = [formula(names[symbol]) for symbol in grid.symbols]
    examples = [list(point.values()) for point in grid.points(considered & ~allowed, 3)]
    if len(labels) > 1 or not grid.is_complete or not names[grid.symbols[0]].is_Symbol:
        shown = [
            f"{label} = {n}" for row in examples[:1] for label, n in zip(labels, row, strict=True)
        ]
        refused = f"some sizes, such as {' with '.join(shown)}"
        return Requirement(_joined(binding, names), refused, (*binding, *unproved))
    (values,) = grid.axes
    count, listed = int((~allowed).sum()), _listed([row[0] for row in examples], "and")
    refused = f"{count} of the {len(values)} sizes from {values[0]} to {values[-1]}"
    refused += f", such as {listed}" if count > len(examples) else f", namely {listed}"
    pattern = _pattern(values, allowed)
    words = f"{labels[0]} must {pattern}" if pattern else _joined(binding, names)
    return Requirement(words, refused, tuple(binding), tuple(values[allowed].tolist()))


_INFIX = {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}
_INFIX |= {"FloatTrueDiv": "/", "IntTrueDiv": "/", "FloatPow": "**", "PowByNatural": "**"}
_CALLS = {"Min": "min", "Max": "max", "TruncToInt": "int", "RoundToInt": "round", "Abs": "abs"}
_CALLS |= {"FloorToInt": "floor", "CeilToInt": "ceil", "OpaqueUnaryFn_sqrt": "sqrt"}


class _Printer(StrPrinter):
    """Prints PyTorch's SymPy functions as the Python that they stand for."""

    printmethod = None

    def _print(self, term: Any, **options: Any) -> Any:
        name = type(term).__name__
        if name in _INFIX:
            return f" {_INFIX[name]} ".join(map(self._operand, term.args))
        if name in _CALLS:
            return f"{_CALLS[name]}({', '.join(map(self._print, term.args))})"
        if name in ("And", "Or"):
            return f" {name.lower()} ".join(
                self.parenthesize(a, PRECEDENCE["And"]) for a in term.args
            )
        if isinstance(term, sympy.Rel):
            return f"{self._print(term.lhs)} {term.rel_op} {self._print(term.rhs)}"
        if isinstance(term, sympy.Float):
            return repr(float(term))
        return self._print(term.args[0]) if name == "ToFloat" else super()._print(term, **options)

    def _operand(self, term: Any) -> str:
        is_whole = term.is_Atom or type(term).__name__ in _CALLS
        return str(self._print(term) if is_whole else f"({self._print(term)})")

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> Any:
        if type(item).__name__ in _INFIX:
            return self._operand(item)
        return super().parenthesize(item, level, strict)


def formula(expression: Any) -> str:
    return str(_Printer().doprint(expression))


def in_words(guard: Any) -> str:
    """Describe one guard whose symbols are already named in the user's terms."""
    if not isinstance(guard, sympy.Rel):
        return f"the sizes must satisfy {formula(guard)}"
    if guard.lhs.is_number:
        guard = guard.reversed
    is_remainder = type(guard.lhs).__name__ in ("Mod", "PythonMod")
    if is_remainder and guard.rhs == 0 and guard.rel_op in ("==", "!="):
        dividend, divisor = map(formula, guard.lhs.args)
        return f"{dividend} must {'not ' if guard.rel_op == '!=' else ''}be a multiple of {divisor}"
    return f"{formula(guard.lhs)} must {_RELATIONS[guard.rel_op]} {formula(guard.rhs)}"


def because(cause: Cause | None) -> str:
    """A sentence on where a guard came from, and what would remove it."""
    at = f"\n  at {cause.line}" if cause and cause.line else ""
    if cause is None or not cause.is_known:
        return (
            "The ExportedProgram assumes that. If the model does not need it, export the nn.Module "
            f"itself, so that depute can drop the guards that concern only strides{at}"
        )
    if cause.op is not None:
        return f"The op {cause.op} needs that{at}"
    return (
        "The model tests that size in Python, or converts it with int() or float(), and tracing "
        "keeps only the example's outcome. If the other sizes are valid, compute without the "
        f"branch, or use torch.cond, torch.sym_int or torch.sym_float{at}"
    )


def _joined(guards: Sequence[Any], names: Mapping[Any, Any]) -> str:
    return ", and ".join(dict.fromkeys(in_words(guard.xreplace(names)) for guard in guards))


def _listed(numbers: Any, conjunction: str) -> str:
    *most, last = map(str, numbers)
    return f"{', '.join(most)} {conjunction} {last}" if most else last


def _pattern(values: Any, allowed: Any) -> str:
    """Return a phrase for the allowed values, such as "be odd", or "" if no short one fits."""
    accepted = values[allowed]
    if len(accepted) <= 1:
        return f"be {accepted[0]}" if len(accepted) else ""
    first, last = accepted[0], accepted[-1]
    between = (values >= first) & (values <= last)
    holes = values[between & ~allowed]
    if period := _period(allowed[between]):
        remainders = np.unique(accepted % period)
        fitting = values[np.isin(values % period, remainders)]
        parts = _remainders(remainders.tolist(), period)
    elif len(holes) <= min(_LONGEST_LIST, len(accepted)):
        fitting, parts = values, [f"not be {_listed(holes, 'or')}"]
    else:
        runs = np.split(accepted, np.flatnonzero(np.diff(accepted) > 1) + 1)
        shown = [f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in runs]
        return f"be {_listed(shown, 'or')}" if len(runs) <= _MOST_RUNS else ""
    parts += [f"be at least {first}"] if fitting[0] < first else []
    parts += [f"be at most {last}"] if fitting[-1] > last else []
    return " and ".join(sorted(parts, key=lambda part: part.startswith("not")))


def _period(allowed: Any) -> int | None:
    """The shortest period of a boolean mask whose first and last items are true, or None."""
    gaps = np.unique(np.diff(np.flatnonzero(allowed)))
    if len(gaps) == 1:
        return int(gaps[0])
    periods = range(2, min(len(allowed) // 2, _LONGEST_PERIOD) + 1)
    return next((n for n in periods if np.array_equal(allowed[n:], allowed[:-n])), None)


def _remainders(remainders: list[int], period: int) -> list[str]:
    others = sorted(set(range(period)) - set(remainders))
    if not others:
        return []
    if remainders == [0]:
        return [f"be a multiple of {period}"]
    if others == [0]:
        return ["be odd" if period == 2 else f"not be a multiple of {period}"]
    if len(remainders) > 2 and remainders[-1] - remainders[0] == len(remainders) - 1:
        return [
            f"leave a remainder from {remainders[0]} to {remainders[-1]} when divided by {period}"
        ]
    verb, fewer = ("leave", remainders) if len(remainders) <= len(others) else ("not leave", others)
    return [f"{verb} a remainder of {_listed(fewer, 'or')} when divided by {period}"]
