"""What a run's inputs must satisfy beyond their bounds: the guards that tracing recorded."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.value_ranges import bound_sympy

from depute.compiler.method import Method
from depute.compiler.saved_guards import parse_guard
from depute.compiler.wording import formula, in_words, requirement
from depute.errors import ExportError
from depute.format import metadata, schema
from depute.format.metadata import Opcode
from depute.graph.grid import Grid, NotEvaluable
from depute.graph.guards import Cause, guards_of
from depute.graph.nodes import fake_mode_of
from depute.graph.sizes import expression, expressions, linear_in
from depute.program import short_source

Code = list[int]


class _Untranslatable(Exception):
    pass


def _constant(value: int) -> Code:
    return [Opcode.CONSTANT, int(value)]


def _fold(opcode: Opcode, *operands: Code) -> Code:
    return functools.reduce(lambda left, right: [*left, *right, opcode, 0], operands)


def _negate(truth: Code) -> Code:
    return _fold(Opcode.EQUAL, truth, _constant(0))


def _remainder(a: Code, b: Code) -> Code:
    return _fold(Opcode.ADD, a, _fold(Opcode.MUL, _fold(Opcode.FLOOR_DIV, a, b), b, _constant(-1)))


_FORMS: dict[str, Any] = {
    "Add": functools.partial(_fold, Opcode.ADD),
    "Mul": functools.partial(_fold, Opcode.MUL),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), functools.partial(_fold, Opcode.FLOOR_DIV)),
    **dict.fromkeys(("Min", "And"), functools.partial(_fold, Opcode.MIN)),
    **dict.fromkeys(("Max", "Or"), functools.partial(_fold, Opcode.MAX)),
    **dict.fromkeys(("Mod", "PythonMod"), _remainder),
    "Not": _negate,
    "Equality": functools.partial(_fold, Opcode.EQUAL),
    "Unequality": lambda a, b: _negate(_fold(Opcode.EQUAL, a, b)),
    "StrictLessThan": lambda a, b: _fold(Opcode.LESS, a, b),
    "StrictGreaterThan": lambda a, b: _fold(Opcode.LESS, b, a),
    "LessThan": lambda a, b: _negate(_fold(Opcode.LESS, b, a)),
    "GreaterThan": lambda a, b: _negate(_fold(Opcode.LESS, a, b)),
}


# A guard that the runtime cannot compute is written as a list of at most this many refused sizes.
_MOST_LISTED = 20_000


def by_symbols(guards: Iterable[Any]) -> dict[frozenset[Any], list[Any]]:
    """Guards grouped by the symbols that they concern."""
    groups = defaultdict(list)
    for guard in guards:
        groups[frozenset(guard.free_symbols)].append(guard)
    return groups


class InputRules:
    """Each symbol is read from the first input that shows it. All other uses must agree."""

    def __init__(self, method: Method) -> None:
        self.method = method
        self.shape_env = fake_mode_of(method.graph).shape_env
        self.inputs = method.input_names()
        # A stand-in symbol for each size or number that varies, named as the user would write it.
        self.reads: dict[Any, Code] = {}
        self.traced: dict[Any, Any] = {}
        for index, (node, name) in enumerate(self.inputs.items()):
            value = node.meta["val"]
            if isinstance(value, torch.Tensor):
                for dim, size in enumerate(expressions(value)):
                    place = index * schema.MAX_RANK + dim
                    self._add(f"{name}.shape[{dim}]", size, [Opcode.SIZE, place])
            elif isinstance(value, torch.SymInt):
                self._add(name, expression(value), [Opcode.NUMBER, index])
        self.symbols: dict[Any, Any] = {}
        for read, size in sorted(self.traced.items(), key=lambda item: not item[1].is_Symbol):
            if (line := linear_in(size)) and line[0] not in self.symbols:
                self.symbols[line[0]] = FloorDiv(read - line[2], line[1])

    def _add(self, name: str, size: Any, code: Code) -> None:
        if not isinstance(size, int):
            read = sympy.Symbol(name, integer=True)
            self.reads[read], self.traced[read] = code, size

    def range_of(self, size: Any) -> Any:
        known = self.shape_env.var_to_range if self.shape_env else {}
        return bound_sympy(
            size, {s: self.method.ranges.get(s, known[s]) for s in size.free_symbols}
        )

    def min_sizes(self, node: Node) -> list[int]:
        return [
            size if isinstance(size, int) else int(max(self.range_of(size).lower, 0))
            for size in expressions(node.meta["val"])
        ]

    def span(self, size: Any) -> tuple[int, int | None]:
        """`range_of` for a Grid, which only samples a range that is open at either end."""
        bounds = self.range_of(size)
        if not bounds.lower.is_Integer:
            return 0, None
        return int(bounds.lower), int(bounds.upper) if bounds.upper.is_Integer else None

    def guards(self) -> list[Any]:
        """Over the traced symbols."""
        return list(self.causes())

    def causes(self) -> dict[Any, Cause | None]:
        """Each of `guards`, with why it was recorded if that is known."""
        if self.shape_env is None:
            return {}
        values = [node.meta["val"] for node in self.inputs]
        saved = [parse_guard(text, self.method, values) for text in self.method.guard_sources]
        found: dict[Any, Cause | None] = dict.fromkeys(saved)
        known = guards_of(self.shape_env)
        for guard in self.shape_env.guards:
            found.setdefault(guard.expr, known.cause_of(guard))
        current: dict[Any, Cause | None] = {}
        for guard, cause in found.items():
            guard = self.shape_env.replace(guard)
            if guard.free_symbols and guard.free_symbols <= self.symbols.keys():
                current.setdefault(guard, cause)
        return current

    def relations(self) -> list[Any]:
        """How the inputs' sizes depend on one another, over the stand-in symbols of `reads`."""
        sizes = {
            r: size for r, size in self.traced.items() if size.free_symbols <= self.symbols.keys()
        }
        found = (sympy.Eq(read, size.xreplace(self.symbols)) for read, size in sizes.items())
        return [relation for relation in found if relation is not sympy.true]

    def conditions(self) -> list[metadata.Condition]:
        """The checks for the file."""
        relations = self.relations()
        for read, size in self.traced.items():
            if self.reads[read][0] == Opcode.NUMBER:
                bounds = self.range_of(size)
                relations += [read >= bounds.lower] if bounds.lower.is_Integer else []
                relations += [read <= bounds.upper] if bounds.upper.is_Integer else []
        conditions = [
            metadata.Condition(formula(relation), self._code(relation), self._words(relation))
            for relation in relations
        ]
        causes = self.causes()
        for symbols, group in by_symbols(causes).items():
            needs = requirement(group, {s: self.span(s) for s in symbols}, self.symbols)
            for guard in needs.guards if needs else ():
                named = guard.xreplace(self.symbols)
                words = needs.words if needs and needs.accepted is not None else in_words(named)
                source = short_source(cause.line) if (cause := causes[guard]) else ""
                code = self._guard_code(guard)
                conditions.append(metadata.Condition(formula(named), code, words, source))
        return list({condition.text: condition for condition in conditions}.values())

    def _words(self, relation: Any) -> str:
        """A relation of a size with itself, as from the Dim `4 * n`, is said as a multiple."""
        read, *others = relation.free_symbols
        if isinstance(relation, sympy.Eq) and not others:
            needs = requirement([relation], {read: self.span(self.traced[read])}, {read: read})
            return needs.words if needs else in_words(relation)
        return in_words(relation)

    def _code(self, value: Any) -> Code:
        if value.is_Symbol:
            return self.reads[value]
        if value.is_Integer if isinstance(value, sympy.Expr) else value in (True, False):
            return _constant(value if isinstance(value, sympy.Expr) else bool(value))
        if isinstance(value, sympy.Pow) and value.exp.is_Integer and value.exp > 0:
            return _fold(Opcode.MUL, *[self._code(value.base)] * int(value.exp))
        if type(value).__name__ not in _FORMS:
            raise _Untranslatable
        return list(_FORMS[type(value).__name__](*map(self._code, value.args)))

    def _guard_code(self, guard: Any) -> Code:
        try:
            return self._code(guard.xreplace(self.symbols))
        except _Untranslatable:
            return self._by_enumeration(guard)

    def _by_enumeration(self, guard: Any) -> Code:
        """A guard on real numbers, such as a scaled size, becomes a list of the sizes that fail."""
        grid = Grid({symbol: self.span(symbol) for symbol in guard.free_symbols})
        try:
            failing = (
                grid.points(~grid.values(guard), _MOST_LISTED + 1) if grid.is_complete else None
            )
        except NotEvaluable:
            failing = self._by_substitution(guard, grid)
        if failing is None or len(failing) > _MOST_LISTED:
            ranges = {symbol: self.range_of(symbol) for symbol in guard.free_symbols}
            if bound_sympy(guard, ranges).lower is sympy.true:
                return _constant(1)
            raise ExportError(
                f"tracing assumed {formula(guard.xreplace(self.symbols))}, which a run cannot "
                "check. Compute that size with integers, or make it static"
            )
        others = (sympy.Or(*(sympy.Ne(self.symbols[s], n) for s, n in p.items())) for p in failing)
        return _fold(Opcode.MIN, _constant(1), *map(self._code, others))

    def _by_substitution(self, guard: Any, grid: Grid) -> list[Any] | None:
        """The points that fail, found slowly by SymPy, or None if there are too many to try."""
        if grid.size > _MOST_LISTED:
            return None
        return [
            point
            for point in grid.points(grid.where_all(()), grid.size)
            if guard.xreplace({s: sympy.Integer(n) for s, n in point.items()}) is not sympy.true
        ]
