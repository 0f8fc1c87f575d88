"""Reads the user's `dynamic_shapes`, and explains in plain words why a model violates them."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import sympy
import torch

from depute._torch import (
    DimHint,
    ValueRanges,
    arguments_by_name,
    int_oo,
    map_dynamic_shapes,
    narrow_range,
    original_symbol,
    pytree,
)
from depute.compiler.capture.guard_messages import Requirement, because, formula, requirement
from depute.errors import ExportError
from depute.graph.guards import Cause, Declared, Guards


def declare(guards: Guards, model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> None:
    """Give `guards` the declared ranges and equalities. `args` and `kwargs` are the fake inputs.

    torch.export applies the range of a Dim.DYNAMIC, and equates the uses of one named Dim, only
    after tracing. Applying both beforehand avoids guards that hold on the whole range anyway.
    """
    env = guards.env
    by_name: dict[str, Declared] = {}
    for place, name, size, dim in _dynamic_dims(model, args, kwargs, dynamic_shapes):
        symbol = original_symbol(size) if isinstance(size, torch.SymInt) else None
        example = size.node.hint if isinstance(size, torch.SymInt) else size
        upper = None if dim.max in (None, int_oo) else int(dim.max)
        own = guards.declared[place] = Declared(
            name, symbol, example, int(dim.min or 0), upper, dim
        )
        _check_example(own)
        if symbol is None:
            continue
        if not own.is_named and max(own.lower, 2) != upper:
            narrow_range(env, symbol, ValueRanges(own.lower, int_oo if upper is None else upper))
        elif own.is_named and (first := by_name.setdefault(dim.__name__, own)) is not own:
            if first.example != example:
                raise ExportError(
                    f'{first.name} and {name} are both the Dim "{dim.__name__}", but in the '
                    f"example they are {first.example} and {example}. Give them a Dim each"
                )
            env.evaluate_expr(sympy.Eq(symbol, first.symbol))


def _dynamic_dims(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> list[Any]:
    """For each dynamic dimension: its (input index, dim), its name, its size and its Dim."""
    named = arguments_by_name(model, args, kwargs)
    names = {
        id(leaf): f"{path[0].key}{pytree.keystr(path[1:])}"
        for path, leaf in pytree.tree_flatten_with_path(named)[0]
    }
    indices = {id(leaf): index for index, leaf in enumerate(pytree.tree_leaves((args, kwargs)))}
    found: list[Any] = []

    def visit(_: Any, leaf: Any, spec: Any) -> None:
        if isinstance(leaf, torch.SymInt):
            found.append(((indices[id(leaf)], None), names[id(leaf)], leaf, spec))
        elif isinstance(leaf, torch.Tensor) and spec:
            for dim, dim_spec in spec.items() if isinstance(spec, dict) else enumerate(spec):
                place, name = (indices[id(leaf)], dim), f"{names[id(leaf)]}.shape[{dim}]"
                if dim < 0 and _may_vary(dim_spec):
                    raise ExportError(
                        f"dynamic_shapes names {name}, but torch.export ignores a negative dim. "
                        f"Write it as {dim + leaf.dim()}"
                    )
                found.append((place, name, leaf.shape[dim], dim_spec))

    inputs = named if isinstance(dynamic_shapes, dict) else type(dynamic_shapes)(named.values())
    map_dynamic_shapes(visit, inputs, dynamic_shapes)
    return [entry for entry in found if _may_vary(entry[-1])]


def _may_vary(dim: Any) -> bool:
    if isinstance(dim, DimHint):
        return bool(dim.type.name != "STATIC")
    return isinstance(dim, torch.export.Dim) and dim.min != dim.max


def is_auto(declared: Declared) -> bool:
    """Whether the dimension is Dim.AUTO, which tracing is allowed to make static."""
    return not declared.is_named and declared.dim.type.name == "AUTO"


def _check_example(own: Declared) -> None:
    if own.example < own.lower or (own.upper is not None and own.example > own.upper):
        bound = f"min={own.lower}" if own.example < own.lower else f"max={own.upper}"
        raise ExportError(
            f"{own.name} is {own.example} in the example, but dynamic_shapes gives it {bound}. "
            "Widen the range, or give an example inside it"
        )
    if own.upper == 2 and own.symbol is not None and not own.is_named and not is_auto(own):
        raise ExportError(
            f"{own.name} has max=2, and tracing takes a dynamic size to be at least 2, so PyTorch "
            "would fix it. Give it max=3 or more"
        )
    if own.symbol is None and not is_auto(own):
        raise ExportError(
            f"{own.name} is dynamic, but it is {own.example} in the example, and tracing takes a "
            "size of 0 or 1 to be static. Give an example in which it is at least 2; the file will "
            "still accept 1"
        )


def single_guards(guards: Guards, symbol: Any) -> dict[Any, Cause | None]:
    """The recorded guards that concern only this symbol, each with its cause."""
    current = {guards.env.replace(g.expr): guards.causes.get(g.expr) for g in guards.env.guards}
    return {guard: cause for guard, cause in current.items() if guard.free_symbols == {symbol}}


def harmless_guards(guards: Guards) -> list[Any]:
    """Return the guards on one named Dim that hold for every declared size above 1.

    PyTorch's constraint check refuses a named Dim that has any unproved guard, so the caller hides
    these guards from that check. The sizes 0 and 1 are left out because the check ignores them too.
    """
    ranges = {
        symbol: span for each in guards.declared.values() for symbol, span in _span(guards, each)
    }
    found = []
    for recorded in guards.env.guards:
        guard = guards.env.replace(recorded.expr)
        used = {symbol: ranges[symbol] for symbol in guard.free_symbols & ranges.keys()}
        is_single = len(used) == len(guard.free_symbols) == 1
        needs = requirement([guard], used, {s: s for s in used}) if is_single else None
        if is_single and not (needs and needs.refused):
            found.append(recorded)
    return found


def _span(guards: Guards, own: Declared) -> list[tuple[Any, tuple[int, int | None]]]:
    """Return [(symbol, range)] for a named Dim whose size has one free symbol, or else [].

    The range is the declared one, without the sizes 0 and 1.
    """
    if not own.is_named or len(symbols := guards.env.replace(own.symbol).free_symbols) != 1:
        return []
    root = getattr(own.dim, "root", own.dim)
    span = max(int(root.min), 2), None if root.max == int_oo else int(root.max)
    return [(symbol, span) for symbol in symbols]


def violation(guards: Guards | None, error: Exception) -> ExportError | None:
    """Explain PyTorch's refusal of the declared shapes, or return None if no cause is found."""
    problems = list(dict.fromkeys(_problems(guards))) if guards else []
    if outside := re.match(r"(\d+) not in range \[(\w+), (\w+)\]", str(error)):
        problems.append(
            f"a size is {outside[1]} in the example, but its Dim has the range from {outside[2]} "
            f"to {outside[3]}. Widen the range, or give an example inside it"
        )
    return ExportError("\n".join(problems)) if problems else None


def _problems(guards: Guards) -> Iterator[str]:
    roots: dict[Any, Declared] = {}
    for own in guards.declared.values():
        if own.symbol is None or is_auto(own):
            continue
        size = guards.env.replace(own.symbol)
        if not size.free_symbols:
            yield _fixed(guards, own)
        for symbol, span in _span(guards, own):
            first = roots.setdefault(symbol, own)
            if _root_name(first) != _root_name(own):
                yield _related(guards, first, own)
            elif first is own:
                yield from _narrowed(guards, own, symbol, span)


def _root_name(own: Declared) -> str:
    return str(getattr(own.dim, "root", own.dim).__name__)


def cause_of_replacement(guards: Guards, *symbols: Any) -> Cause | None:
    """The cause of the guard that replaced one of the symbols with a constant or another symbol."""
    causes = [
        guards.causes[recorded.expr]
        for recorded in guards.env.guards
        if recorded.expr in guards.causes
        and recorded.expr.free_symbols & set(symbols)
        and (isinstance(recorded.expr, sympy.Eq) or len(recorded.expr.free_symbols) == 1)
        and not guards.env.replace(recorded.expr).free_symbols
    ]
    return causes[-1] if causes else None


def _fixed(guards: Guards, own: Declared) -> str:
    same = [other.symbol for other in guards.declared.values() if other.dim is own.dim]
    cause = cause_of_replacement(guards, own.symbol) or cause_of_replacement(guards, *same)
    if cause is None:
        why = ""
    elif cause.op is None:
        why = (
            ". The model compares that size, or uses it as a Python number, as in range(), len(), "
            f"int() or float()\n  at {cause.line}"
        )
    else:
        why = f". {because(cause)}"
    return (
        f"{own.name} is dynamic, but it must be {own.example}. Make it static, or use Dim.AUTO, "
        f"which allows that{why}"
    )


def _related(guards: Guards, first: Declared, second: Declared) -> str:
    sizes = [guards.env.replace(own.symbol) for own in (first, second)]
    if not sizes[0].is_Symbol:
        first, second, sizes = second, first, sizes[::-1]
    relation = formula(sizes[1].xreplace({sizes[0]: sympy.Symbol(first.name)}))
    cause = cause_of_replacement(guards, first.symbol, second.symbol)
    return (
        f"{second.name} must be equal to {relation}, but they have the separate Dims "
        f'"{second.dim.__name__}" and "{first.dim.__name__}". Use one Dim for both, or Dim.DYNAMIC'
        + (f". {because(cause)}" if cause else "")
    )


def _narrowed(guards: Guards, own: Declared, symbol: Any, span: Any) -> Iterator[str]:
    is_derived = hasattr(own.dim, "root")
    name = sympy.Symbol(f'the Dim "{_root_name(own)}" of {own.name}' if is_derived else own.name)
    causes = single_guards(guards, symbol)
    if (needs := requirement(list(causes), {symbol: span}, {symbol: name})) and needs.refused:
        cause = causes[needs.guards[0]]
        if needs.accepted is not None and len(needs.accepted) <= 1:
            yield f"{needs.words}, so it cannot be dynamic. Make it static. {because(cause)}"
            return
        yield (
            f'{needs.words}, but the Dim "{own.dim.__name__}" promises every size in its '
            f"range, and the file would refuse {needs.refused}. "
            f"{_remedy(own, needs, is_derived)}" + (f". {because(cause)}" if cause else "")
        )


def _remedy(own: Declared, needs: Requirement, is_derived: bool) -> str:
    bounds = [f"min={own.lower}"] * (own.lower > 0) + [f"max={own.upper or 'N'}"]
    dynamic = f"Dim.DYNAMIC({', '.join(bounds)}), and the file will refuse only those sizes"
    kept = needs.accepted or ()
    strides = {after - before for before, after in itertools.pairwise(kept)}
    if is_derived or len(strides) != 1:
        return f"Use {dynamic}"
    stride, name = strides.pop(), own.dim.__name__
    least = own.lower if stride == 1 and kept[0] == 2 else kept[0] // stride
    exact = f'Dim("{name}", min={least}, max={kept[-1] // stride})'
    if stride > 1:
        exact = f"{stride} * {exact}" + (f" + {kept[0] % stride}" if kept[0] % stride else "")
    return f"Declare it as {exact}, or as {dynamic}"
