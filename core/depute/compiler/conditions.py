"""What a run's inputs must satisfy beyond their bounds: the relations that tracing assumed."""

import ast
import functools
import itertools
import operator
from typing import Any

import sympy
import torch
import torch.utils._pytree as pytree
from torch.fx import Node
from torch.utils._sympy.functions import FloorDiv, PythonMod
from torch.utils._sympy.value_ranges import bound_sympy

from depute.compiler.method import Method
from depute.errors import ExportError
from depute.format import metadata, schema
from depute.format.metadata import Opcode
from depute.graph.nodes import fake_mode_of
from depute.graph.sizes import expression, expressions, linear_in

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

    def guards(self) -> list[Any]:
        """Over the traced symbols."""
        found = [guard.expr for guard in self.shape_env.guards] if self.shape_env else []
        if not found:
            found = [self._parse(source) for source in self.method.guard_sources]
        replaced = (self.shape_env.replace(guard) if self.shape_env else guard for guard in found)
        return [g for g in replaced if g.free_symbols and g.free_symbols <= self.symbols.keys()]

    def conditions(self) -> list[metadata.Condition]:
        relations = []
        for read, size in self.traced.items():
            if size.free_symbols <= self.symbols.keys():
                relations.append(sympy.Eq(read, size.xreplace(self.symbols)))
            if self.reads[read][0] == Opcode.NUMBER:
                bounds = self.range_of(size)
                relations += [read >= bounds.lower] if bounds.lower.is_Integer else []
                relations += [read <= bounds.upper] if bounds.upper.is_Integer else []
        conditions = [self._condition(r) for r in relations if r is not sympy.true]
        for guard in self.guards():
            try:
                conditions.append(self._condition(guard.xreplace(self.symbols)))
            except _Untranslatable:
                conditions += self._by_enumeration(guard)
        return list({condition.text: condition for condition in conditions}.values())

    def _condition(self, relation: Any) -> metadata.Condition:
        text = str(relation)
        if isinstance(relation, sympy.Rel):
            text = f"{relation.lhs} {relation.rel_op} {relation.rhs}"
        return metadata.Condition(text.replace("PythonMod", "Mod"), self._code(relation))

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

    def _by_enumeration(self, guard: Any) -> list[metadata.Condition]:
        """A guard on real numbers, such as a scaled size, becomes a list of the sizes that fail."""
        symbols = sorted(guard.free_symbols, key=str)
        ranges = [self.range_of(symbol) for symbol in symbols]
        if sympy.prod(r.upper - r.lower + 1 for r in ranges) > _MAX_ENUMERATED:
            if bound_sympy(guard, dict(zip(symbols, ranges, strict=True))).lower is sympy.true:
                return []
            raise ExportError(
                f"tracing assumed {guard.xreplace(self.symbols)}, which a run cannot check. "
                "Compute that size with integers, or make it static"
            )
        failing = [
            sympy.Or(*(sympy.Ne(self.symbols[s], n) for s, n in zip(symbols, point, strict=True)))
            for point in itertools.product(*(range(r.lower, r.upper + 1) for r in ranges))
            if guard.xreplace(dict(zip(symbols, map(sympy.Integer, point), strict=True))) != True  # noqa: E712
        ]
        code = _fold(Opcode.MIN, _constant(1), *map(self._code, failing))
        return [metadata.Condition(str(guard.xreplace(self.symbols)), code)] if failing else []

    def _parse(self, source: str) -> Any:
        """Read a guard such as "L['x'].size()[0] % 2 == 0" without running it."""
        values = [node.meta["val"] for node in self.inputs]
        args, kwargs = pytree.tree_unflatten(values, self.method.in_spec)
        scope = dict(zip(self.method.names, (*args, *kwargs.values()), strict=True))
        try:
            tree = ast.parse(source, mode="eval").body
            return sympy.sympify(_evaluate(tree, {"args": args, "flat_args": values} | scope))
        except (KeyError, IndexError, AttributeError, TypeError, SyntaxError) as error:
            raise ExportError(
                f"the saved program assumes {source}, which a run cannot check. Export from the "
                "model itself"
            ) from error


_MAX_ENUMERATED = 20_000
_SYNTAX: dict[Any, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow},
    **{ast.FloorDiv: FloorDiv, ast.Mod: PythonMod, ast.USub: operator.neg, ast.Not: sympy.Not},
    **{ast.Eq: sympy.Eq, ast.NotEq: sympy.Ne, ast.Lt: sympy.Lt, ast.LtE: sympy.Le},
    **{ast.Gt: sympy.Gt, ast.GtE: sympy.Ge, ast.And: sympy.And, ast.Or: sympy.Or},
    **{"max": sympy.Max, "min": sympy.Min},
}


def _evaluate(tree: Any, scope: dict[str, Any]) -> Any:
    def of(*trees: Any) -> list[Any]:
        return [expression(_evaluate(inner, scope)) for inner in trees]

    match tree:
        case ast.Constant(value=int() | str() as value):
            return value
        case ast.Name(id="L"):
            return scope
        case ast.Subscript(value=container, slice=key):
            return operator.getitem(*of(container, key))
        case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[]):
            return of(tensor)[0].shape
        case ast.Call(func=ast.Name(id=name), args=args):
            return _SYNTAX[name](*of(*args))
        case ast.Attribute(value=owner, attr=name) if not name.startswith("_"):
            return getattr(of(owner)[0], name)
        case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
            return _SYNTAX[type(op)](*map(sympy.sympify, of(a, b)))
        case ast.UnaryOp(op=op, operand=operand):
            return _SYNTAX[type(op)](*of(operand))
        case ast.BoolOp(op=op, values=operands):
            return _SYNTAX[type(op)](*of(*operands))
    raise KeyError(tree)
