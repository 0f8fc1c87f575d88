"""Parses the guards of a saved program, which are Python source, without executing that source."""

import ast
import operator
import re
from collections import defaultdict
from typing import Any

import sympy

from depute._torch import pytree
from depute._torch import size_functions as functions
from depute.compiler.ir.method import Method
from depute.errors import ExportError
from depute.graph.sizes import expression

_SYNTAX: dict[Any, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow},
    **{ast.FloorDiv: functions.FloorDiv, ast.Mod: functions.PythonMod, ast.USub: operator.neg},
    **{ast.Div: functions.FloatTrueDiv, ast.Not: sympy.Not},
    **{ast.Eq: sympy.Eq, ast.NotEq: sympy.Ne, ast.Lt: sympy.Lt, ast.LtE: sympy.Le},
    **{ast.Gt: sympy.Gt, ast.GtE: sympy.Ge, ast.And: sympy.And, ast.Or: sympy.Or},
}
_CALLS: dict[str, Any] = {
    **{"max": functions.Max, "min": functions.Min, "abs": sympy.Abs},
    **{"torch.sym_max": functions.Max, "torch.sym_min": functions.Min},
    **{"torch.sym_float": functions.ToFloat, "float": functions.ToFloat},
    **{"math.trunc": functions.TruncToInt, "round": functions.RoundToInt},
    **{"math.floor": functions.FloorToInt, "math.ceil": functions.CeilToInt},
    **dict.fromkeys(("math.sqrt", "torch._sym_sqrt"), functions.OpaqueUnaryFn_sqrt),
}


def parse_guard(source: str, method: Method, inputs: list[Any]) -> Any:
    """Convert a guard such as "L['x'].size()[0] % 2 == 0" to SymPy, over the inputs' symbols."""
    args, kwargs = pytree.tree_unflatten(inputs, method.in_spec)
    named = dict(zip(method.names, (*args, *kwargs.values()), strict=True))
    # A parameter `*images` has become `images_0`, `images_1` and so on.
    starred = defaultdict(list)
    for name, value in named.items():
        if match := re.fullmatch(r"(.+)_\d+", name):
            starred[match[1]].append(value)
    scope = {"args": args, "flat_args": inputs, "kwargs": kwargs} | starred | named
    try:
        return sympy.sympify(_evaluate(ast.parse(source, mode="eval").body, scope))
    except (KeyError, IndexError, AttributeError, TypeError, SyntaxError) as error:
        raise ExportError(
            f"the saved program assumes {source}, which a run cannot check. Export from the "
            "model itself"
        ) from error


def _evaluate(tree: Any, scope: dict[str, Any]) -> Any:
    def of(*trees: Any) -> list[Any]:
        return [expression(_evaluate(inner, scope)) for inner in trees]

    def numbers(*trees: Any) -> list[Any]:
        return [sympy.sympify(value, strict=True) for value in of(*trees)]

    match tree:
        case ast.Constant(value=int() | float() | str() as value):
            return value
        case ast.Name(id="L"):
            return scope
        case ast.Subscript(value=container, slice=key):
            return operator.getitem(*of(container, key))
        case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[]):
            return of(tensor)[0].shape
        case ast.Call(func=function, args=args):
            return _CALLS[ast.unparse(function)](*numbers(*args))
        case ast.Attribute(value=owner, attr=name) if not name.startswith("_"):
            return getattr(of(owner)[0], name)
        case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
            return _SYNTAX[type(op)](*numbers(a, b))
        case ast.UnaryOp(op=op, operand=operand):
            return _SYNTAX[type(op)](*of(operand))
        case ast.BoolOp(op=op, values=operands):
            return _SYNTAX[type(op)](*of(*operands))
    raise KeyError(tree)
