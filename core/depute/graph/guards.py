"""Keeps tracing from recording guards that the exported file does not need.

PyTorch records a guard whenever any code compares a dynamic size. A guard from the model's own
Python decides which ops are in the graph, so it must stay. But most guards come from inside an op,
while PyTorch works out the strides of its result or looks for a fast path. That op is one node in
the graph, and our tensors are always row-major, so such a guard matters only if the op fails or
gives a result of another shape at the sizes that violate the guard.

The guards from inside an op are therefore held back. The op is run on meta tensors at sizes that
violate them, and a guard is recorded only if the op fails there or the traced shape is wrong.
PyTorch never learns of the other guards, so if the model later branches on the same condition, that
branch still records a guard.
"""

import contextlib
import itertools
import linecache
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch
from sympy.logic.boolalg import Boolean, BooleanAtom

from depute import _torch
from depute._torch import no_torch_function, pytree
from depute.graph.grid import Grid, NotEvaluable, Point, blocks_of, evaluate

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# Input sizes are grouped into cases by which of an op's guards they violate. In each case, the op
# is run at this many sizes.
_TRIALS = 4
_MOST_CASES = 64
_MOST_POINTS = 1 << 14
# Path prefixes of the files whose stack frames are not the user's code.
NOT_USERS = (
    os.path.dirname(torch.__file__) + os.sep,
    *(
        os.path.join(os.path.dirname(os.path.dirname(__file__)), d)
        for d in ("graph", "compiler", "_torch")
    ),
    contextlib.__file__,
    "<",
)


@dataclass(frozen=True)
class Declared:
    """What the user's `dynamic_shapes` declares for one dimension."""

    # The dimension as the user would write it, such as "x.shape[1]".
    name: str
    # The size's original symbol, or None if tracing treated the size as static from the start.
    symbol: Any
    example: int
    lower: int
    upper: int | None
    # The Dim itself: a named one, Dim.DYNAMIC or Dim.AUTO.
    dim: Any

    @property
    def is_named(self) -> bool:
        return isinstance(self.dim, torch.export.Dim)


@dataclass(frozen=True)
class Cause:
    # The user's source line, as "file:line" or "file:line: code", or "".
    line: str
    # The op that needs the guard, or None if Python code compared the size.
    op: Any = None
    # False if the user called torch.export themselves, in which case only the line is known.
    is_known: bool = True


def guards_of(shape_env: Any) -> "Guards":
    """The Guards object of a ShapeEnv, which is created on first use."""
    if not hasattr(shape_env, "depute_guards"):
        shape_env.depute_guards = Guards(shape_env)
    guards: Guards = shape_env.depute_guards
    return guards


class Guards:
    """Decides which guards one ShapeEnv records, and remembers where they came from."""

    def __init__(self, shape_env: Any) -> None:
        self.env = shape_env
        # Keyed by (input index, dim); dim is None for an integer input. This is empty if the user
        # called torch.export themselves.
        self.declared: dict[tuple[int, int | None], Declared] = {}
        self.causes: dict[Any, Cause] = {}
        # The guards that were not recorded, though some sizes break them.
        self.dropped: dict[Any, Cause] = {}
        self._replayed: tuple[Any, Callable[[], str]] = None, _users_line
        self._takes_general_paths = False
        self._held: dict[Any, None] | None = None
        self._answers: dict[Any, tuple[Any, Any]] = {}
        self._counterexamples: dict[Any, list[Point] | None] = {}
        self._outcomes: dict[Any, set[bool]] = {}
        self._verdicts: dict[Any, list[Any]] = {}

    def filtering(self) -> _torch.Patch:
        """Route the ShapeEnv's comparisons through this object."""
        return _torch.deciding_comparisons(self.env, self._evaluate, self._simplify)

    @contextlib.contextmanager
    def replaying(self, op: Any, line: Callable[[], str]) -> Iterator[None]:
        """Attribute the guards recorded in this block to an op of a graph and its source line."""
        outer, self._replayed = self._replayed, (op, line)
        try:
            yield
        finally:
            self._replayed = outer

    @contextlib.contextmanager
    def general_paths(self) -> Iterator[None]:
        """Make a decomposition skip its special cases, such as for a size of 1, and their guards.

        PyTorch marks such a branch with `guard_or_false` or `guard_or_true`. This takes the
        branch's default, which is correct for every size.
        """
        self._takes_general_paths = True
        try:
            yield
        finally:
            self._takes_general_paths = False

    def run(self, op: Any, args: Any, kwargs: Any, compute: Callable[[], Any]) -> Any:
        """Call `compute`, which runs the op on fake tensors, and record the guards that matter."""
        if self._held is not None or torch.Tag.inplace_view in op.tags:
            return compute()
        held = self._held = {}
        try:
            result = compute()
        finally:
            self._held = None
            if held:
                # A cached result would skip the comparisons, and so the guards, of a later op.
                self.env.fake_tensor_cache.clear()
        if held:
            needed = self._needed(list(held), op, (args, kwargs), result)
            cause = Cause(self._replayed[1](), self._replayed[0] or op)
            for guard in held:
                if guard in needed:
                    self.record(guard, cause)
                else:
                    self.dropped.setdefault(guard, cause)
        return result

    def record(self, guard: Any, cause: Cause) -> None:
        """Have the ShapeEnv record a guard that holds on the example inputs."""
        if guard in self.causes or self.always(guard):
            return
        count = len(self.env.guards)
        type(self.env).evaluate_expr(self.env, guard)
        for recorded in (guard, *(new.expr for new in self.env.guards[count:])):
            self.causes.setdefault(recorded, cause)

    def cause_of(self, recorded: Any) -> Cause | None:
        """Why a guard was recorded.

        If the user called torch.export themselves, only the source line is known.
        """
        frame = recorded.sloc.framework_loc
        is_users = hasattr(frame, "filename") and not frame.filename.startswith(NOT_USERS)
        line = f"{frame.filename}:{frame.lineno}: {frame.line}" if is_users else ""
        return self.causes.get(recorded.expr) or (Cause(line, is_known=False) if line else None)

    def always(self, condition: Any) -> bool:
        """Whether a bool, a SymBool or a guard holds at every size that the file will accept."""
        guard = condition.node.expr if isinstance(condition, torch.SymBool) else condition
        if isinstance(guard, bool) or not guard.free_symbols:
            return bool(guard)
        return self._breaking(guard) == []

    def is_bounded(self, size: Any) -> bool:
        """Whether a size follows from input sizes that all have an upper bound."""
        symbols = _expression(size).free_symbols
        return self._are_inputs(symbols) and all(self.span(s)[1] is not None for s in symbols)

    def largest(self, size: Any) -> int | None:
        """A size's exact maximum, found by trying every input size. None if there are too many."""
        if not self.is_bounded(size):
            return None
        grid, allowed = self._grid(_expression(size).free_symbols)
        try:
            return int(grid.values(_expression(size))[allowed].max()) if grid.is_complete else None
        except NotEvaluable:
            return None

    def _are_inputs(self, symbols: Iterable[Any]) -> bool:
        return all(s in self.env.backed_var_to_val and s.is_integer for s in symbols)

    def _evaluate(self, expr: Any, hint: Any = None, *rest: Any, **options: Any) -> Any:
        """Stands in for `ShapeEnv.evaluate_expr`."""
        env = self.env
        is_ours = expr in self._answers or self._are_inputs(expr.free_symbols)
        if _torch.guards_are_suppressed(env) or not is_ours:
            return type(env).evaluate_expr(env, expr, hint, *rest, **options)
        if expr not in self._answers:
            self._answers[expr] = self._answer(expr, hint)
        value, guard = self._answers[expr]
        if guard is not None and self._held is not None:
            self._held[guard] = None
        elif guard is not None:
            if self._takes_general_paths and options.get("fallback_value") is not None:
                return options["fallback_value"]
            self.record(guard, Cause(self._replayed[1](), self._replayed[0]))
        return value

    def _simplify(self, expr: Any, **options: Any) -> Any:
        """Stands in for the ShapeEnv's static evaluation, whose symbolic proofs are slow.

        None means that the expression's value depends on the sizes.
        """
        is_plain = isinstance(expr, Boolean) and not expr.is_Atom and not any(options.values())
        if is_plain and "axioms" not in options and self._are_inputs(expr.free_symbols):
            key = expr, len(self.env.guards)
            if key not in self._outcomes:
                self._outcomes[key] = self._outcomes_of(self.env.replace(expr))
            if outcomes := self._outcomes[key]:
                return None if len(outcomes) == 2 else sympy.sympify(*outcomes)
        return _torch.unpatched_static_value(self.env, expr, **options)

    def _outcomes_of(self, condition: Any) -> set[bool]:
        """The values that a condition takes, or an empty set if a small grid does not settle it."""
        if not condition.free_symbols or not self._are_inputs(condition.free_symbols):
            return set()
        grid, allowed = self._grid(condition.free_symbols, most=_MOST_POINTS)
        try:
            values = grid.values(condition)
        except NotEvaluable:
            return set()
        # If only size 1 gives the other outcome, leave it to PyTorch, which assumes sizes above 1.
        larger = allowed & grid.where_all(s >= 2 for s in grid.symbols if s.is_positive)
        if len(outcomes := set(np.unique(values[larger]).tolist())) == 2:
            return outcomes
        everywhere = set(np.unique(values[allowed]).tolist())
        return outcomes if grid.is_complete and everywhere == outcomes else set()

    def _answer(self, expr: Any, hint: Any) -> tuple[Any, Any]:
        """An expression's value on the example inputs, and the guard that this needs, if any."""
        env = self.env
        known = _torch.quick_comparison(env, expr) if expr.free_symbols else expr
        if known is None:
            known = _torch.static_value(env, expr)
        if known is not None:
            return known, None
        value = sympy.sympify(env.guarding_hint_or_throw(expr) if hint is None else hint)
        if isinstance(value, BooleanAtom):
            guard = expr if value else sympy.Not(expr)
        else:
            guard = sympy.Eq(expr, value)
        if not self.always(guard):
            return value, guard
        env.axioms.update(env.get_implications(env.simplify(guard)))
        return value, None

    def span(self, symbol: Any) -> tuple[int, int | None]:
        """The least and the greatest value of an input's symbol. A size is taken to be above 0."""
        known = self.env.var_to_range[symbol]
        if not known.lower.is_Integer:
            return 0, None
        lower = int(known.lower)
        if lower <= 2 and symbol.is_positive:
            # Tracing assumes sizes of at least 2. But the exported file accepts a size of 1, unless
            # the user's Dim sets a higher minimum.
            uses = [own for own in self.declared.values() if own.symbol is not None]
            lower = max([1, *(own.lower for own in uses if self.env.replace(own.symbol) == symbol)])
        return lower, int(known.upper) if known.upper.is_Integer else None

    def _grid(self, symbols: set[Any], **options: Any) -> tuple[Grid, Any]:
        """A grid over the symbols, and the points of it that the recorded guards allow."""
        grid = Grid({symbol: self.span(symbol) for symbol in symbols}, **options)
        return grid, self._allowed(grid)

    def _allowed(self, grid: Grid) -> Any:
        allowed, symbols = grid.where_all(()), set(grid.symbols)
        for guard in (self.env.replace(recorded.expr) for recorded in self.env.guards):
            if guard.free_symbols and guard.free_symbols <= symbols:
                with contextlib.suppress(NotEvaluable):
                    allowed = allowed & grid.values(guard)
        return allowed

    def _breaking(self, guard: Any) -> list[Point] | None:
        """Some sizes that break a guard. Empty if none does, and None if that is not known."""
        guard = self.env.replace(guard)
        key = guard, len(self.env.guards)
        if key not in self._counterexamples:
            self._counterexamples[key] = self._search(guard)
        return self._counterexamples[key]

    def _search(self, guard: Any) -> list[Point] | None:
        if not guard.free_symbols:
            return [] if guard else None
        if not self._are_inputs(guard.free_symbols):
            return None
        ranges = {symbol: self.span(symbol) for symbol in guard.free_symbols}
        # A small sample is enough to refute most guards. Only a proof needs every size.
        sample = Grid(ranges, most=_MOST_POINTS)
        blocks = [] if sample.is_complete else blocks_of(ranges)
        for grid in itertools.chain([sample], map(Grid, blocks or ())):
            try:
                found = grid.points(self._allowed(grid) & ~grid.values(guard), 2)
            except NotEvaluable:
                return None
            if found:
                return found
        return None if blocks is None else []

    def _needed(self, held: list[Any], op: Any, given: Any, result: Any) -> list[Any]:
        """Select the held guards whose violation makes the op fail or return another shape."""
        arguments, nesting = pytree.tree_flatten(given)
        trial = _Trial(op, nesting, _forms(arguments), _forms(pytree.tree_leaves(result)))
        key = trial, tuple(held)
        if key not in self._verdicts:
            # IsNonOverlappingAndDense depends only on strides, so its guards are never needed.
            asked = [
                g for g in held if "IsNonOverlappingAndDense" not in str(g.atoms(sympy.Function))
            ]
            try:
                self._verdicts[key] = self._try(asked, trial) if asked else []
            except NotEvaluable:
                self._verdicts[key] = asked
        return self._verdicts[key]

    def _try(self, held: list[Any], trial: "_Trial") -> list[Any]:
        guards = {guard: self.env.replace(guard) for guard in held if not self.always(guard)}
        symbols = trial.symbols().union(*(guard.free_symbols for guard in guards.values()))
        if not guards or not symbols or not self._are_inputs(symbols) or len(guards) > 62:
            return list(guards)
        known = [point for guard in guards for point in self._breaking(guard) or ()]
        grid, allowed = self._grid(symbols, most=_MOST_POINTS, including=known)
        broken = {guard: allowed & ~grid.values(current) for guard, current in guards.items()}
        # A point's case is the bitmask of the guards that it violates. The example is in case 0.
        cases = sum(mask.astype(np.int64) << bit for bit, mask in enumerate(broken.values()))
        others = [cases == case for case in np.unique(cases) if case]
        if len(others) > _MOST_CASES:
            return list(guards)
        wrong = [case for case in others if not all(map(trial.agrees, grid.points(case, _TRIALS)))]
        right = allowed & ~np.any(wrong, axis=0) if wrong else allowed
        # Keep a guard that no sampled point violates, since it was not tested.
        needed = [guard for guard, mask in broken.items() if not mask.any()]
        for case in wrong:
            refusing = [guard for guard, mask in broken.items() if mask[case].any()]
            if not set(refusing) & set(needed):
                needed.append(min(refusing, key=lambda guard: (broken[guard] & right).sum()))
        return [guard for guard in guards if guard in needed]


@dataclass(frozen=True)
class _Tensor:
    sizes: tuple[Any, ...]
    dtype: torch.dtype


def _expression(value: Any) -> Any:
    return value.node.expr if isinstance(value, _SYMBOLIC) else sympy.sympify(value)


def _forms(values: list[Any]) -> tuple[Any, ...]:
    """Hashable stand-ins for an op's arguments or results."""
    return tuple(
        _Tensor(tuple(map(_expression, value.shape)), value.dtype)
        if isinstance(value, torch.Tensor)
        else _expression(value)
        if isinstance(value, _SYMBOLIC)
        else value
        for value in values
    )


@dataclass(frozen=True)
class _Trial:
    """A traced call of an op, which can be repeated at concrete sizes."""

    op: Any
    nesting: Any
    arguments: tuple[Any, ...]
    results: tuple[Any, ...]

    def symbols(self) -> set[Any]:
        forms = (*self.arguments, *self.results)
        terms = [t for form in forms for t in (form.sizes if isinstance(form, _Tensor) else [form])]
        return {s for term in terms if isinstance(term, sympy.Basic) for s in term.free_symbols}

    def agrees(self, point: Point) -> bool:
        """Whether the op runs at these sizes, and its results have the sizes that were traced."""
        with _torch.no_dispatch_modes(), no_torch_function():
            try:
                given = [_concrete(form, point) for form in self.arguments]
                args, kwargs = pytree.tree_unflatten(given, self.nesting)
                found = pytree.tree_leaves(self.op(*args, **kwargs))
                traced = [_concrete(form, point) for form in self.results]
            except Exception:
                return False
            return [getattr(x, "shape", x) for x in found] == [
                getattr(x, "shape", x) for x in traced
            ]


def _concrete(form: Any, point: Point) -> Any:
    if isinstance(form, _Tensor):
        # Autocast does not apply to meta tensors, so an op could refuse their mixed precisions.
        dtype = torch.float32 if form.dtype.is_floating_point else form.dtype
        return torch.empty([_concrete(n, point) for n in form.sizes], dtype=dtype, device="meta")
    if isinstance(form, sympy.Basic):
        return np.asarray(evaluate(form, point)).item()
    return torch.device("meta") if isinstance(form, torch.device) else form


def _users_line() -> str:
    """The innermost line of the model that is running, as "file:line: code", or ""."""
    frame: Any = sys._getframe()
    innermost = ""
    while frame and frame.f_code.co_name != _torch.TRACING_FRAME:
        if not innermost and not frame.f_code.co_filename.startswith(NOT_USERS):
            file, number = frame.f_code.co_filename, frame.f_lineno
            innermost = f"{file}:{number}: {linecache.getline(file, number).strip()}"
        frame = frame.f_back
    # Without torch.export's frame on the stack, no model is running, so there is no such line.
    return innermost.removesuffix(": ") if frame else ""
