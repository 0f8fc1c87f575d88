"""Compiles the guards on a method's inputs to bytecode for the runtime's stack machine."""

import functools
from typing import Any

import sympy

from depute._torch import bound_sympy
from depute.compiler.capture.guard_messages import formula, in_words, requirement
from depute.compiler.capture.input_rules import Code, InputRules, by_symbols
from depute.errors import ExportError
from depute.format import metadata
from depute.format.metadata import Opcode
from depute.graph.grid import Grid, NotEvaluable
from depute.program import short_source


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


# A guard that the bytecode cannot express is stored as a list of up to this many violating sizes.
_MOST_LISTED = 20_000


def compile_guards(rules: InputRules) -> list[metadata.Condition]:
    relations = rules.relations()
    for read, size in rules.traced.items():
        if rules.reads[read][0] == Opcode.NUMBER:
            bounds = rules.range_of(size)
            relations += [read >= bounds.lower] if bounds.lower.is_Integer else []
            relations += [read <= bounds.upper] if bounds.upper.is_Integer else []
    conditions = [
        metadata.Condition(formula(relation), _code(rules, relation), _words(rules, relation))
        for relation in relations
    ]
    causes = rules.causes()
    for symbols, group in by_symbols(causes).items():
        needs = requirement(group, {s: rules.span(s) for s in symbols}, rules.symbols)
        for guard in needs.guards if needs else ():
            named = guard.xreplace(rules.symbols)
            words = needs.words if needs and needs.accepted is not None else in_words(named)
            source = short_source(cause.line) if (cause := causes[guard]) else ""
            code = _guard_code(rules, guard)
            conditions.append(metadata.Condition(formula(named), code, words, source))
    return list({condition.text: condition for condition in conditions}.values())


def _words(rules: InputRules, relation: Any) -> str:
    """Describe a relation in English. The Dim `4 * n`, for example, gives "a multiple of 4"."""
    read, *others = relation.free_symbols
    if not isinstance(relation, sympy.Eq) or others:
        return in_words(relation)
    needs = requirement([relation], {read: rules.span(rules.traced[read])}, {read: read})
    return needs.words if needs else in_words(relation)


def _code(rules: InputRules, value: Any) -> Code:
    if value.is_Symbol:
        return rules.reads[value]
    if value.is_Integer if isinstance(value, sympy.Expr) else value in (True, False):
        return _constant(value if isinstance(value, sympy.Expr) else bool(value))
    if isinstance(value, sympy.Pow) and value.exp.is_Integer and value.exp > 0:
        return _fold(Opcode.MUL, *[_code(rules, value.base)] * int(value.exp))
    if type(value).__name__ not in _FORMS:
        raise _Untranslatable
    return list(_FORMS[type(value).__name__](*(_code(rules, x) for x in value.args)))


def _guard_code(rules: InputRules, guard: Any) -> Code:
    try:
        return _code(rules, guard.xreplace(rules.symbols))
    except _Untranslatable:
        return _by_enumeration(rules, guard)


def _by_enumeration(rules: InputRules, guard: Any) -> Code:
    """Compile a guard that involves floats by listing the sizes that violate it."""
    grid = Grid({symbol: rules.span(symbol) for symbol in guard.free_symbols})
    try:
        failing = grid.points(~grid.values(guard), _MOST_LISTED + 1) if grid.is_complete else None
    except NotEvaluable:
        failing = _by_substitution(guard, grid)
    if failing is None or len(failing) > _MOST_LISTED:
        ranges = {symbol: rules.range_of(symbol) for symbol in guard.free_symbols}
        if bound_sympy(guard, ranges).lower is sympy.true:
            return _constant(1)
        raise ExportError(
            f"tracing assumed {formula(guard.xreplace(rules.symbols))}, which a run "
            "cannot check. Compute that size with integers, or make it static"
        )
    others = (sympy.Or(*(sympy.Ne(rules.symbols[s], n) for s, n in p.items())) for p in failing)
    return _fold(Opcode.MIN, _constant(1), *(_code(rules, x) for x in others))


def _by_substitution(guard: Any, grid: Grid) -> list[Any] | None:
    """Find the failing sizes with SymPy, which is slow. None if there are too many to try."""
    if grid.size > _MOST_LISTED:
        return None
    return [
        point
        for point in grid.points(grid.where_all(()), grid.size)
        if guard.xreplace({s: sympy.Integer(n) for s, n in point.items()}) is not sympy.true
    ]
