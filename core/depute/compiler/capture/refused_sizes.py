"""Reports which sizes in the declared dynamic ranges the exported file will refuse, and why."""

from collections.abc import Iterator
from typing import Any

import sympy
import torch

from depute.compiler.capture.declared_shapes import cause_of_replacement, is_auto
from depute.compiler.capture.guard_messages import because, in_words, requirement
from depute.compiler.capture.input_rules import InputRules, by_symbols
from depute.compiler.ir.method import Method
from depute.errors import ExportError
from depute.graph.guards import Cause, Declared, Guards, guards_of
from depute.graph.nodes import source_of
from depute.graph.sizes import expression


def refused_sizes(name: str, method: Method) -> list[str]:
    """Notes for the export report. Raises ExportError if guards fix a dynamic size to one value."""
    rules = InputRules(method)
    if rules.shape_env is None:
        return []
    guards = guards_of(rules.shape_env)
    declared = {own.symbol: own for own in guards.declared.values()}
    causes = rules.causes() | _assertions(method, rules)
    causes = {guard: why for guard, why in causes.items() if not _is_declared(guard, declared)}
    notes = [f"{name} {note}" for note in _tied_sizes(guards, rules)]
    for symbols, group in by_symbols(causes).items():
        ranges = {
            symbol: _declared_range(rules, symbol, declared.get(symbol)) for symbol in symbols
        }
        simpler = [guard for guard in causes if guard.free_symbols < symbols]
        needs = requirement(group, ranges, rules.symbols, simpler)
        if needs is None or not needs.refused:
            continue
        note = f"{name} refuses {needs.refused}: {needs.words}. {because(causes[needs.guards[0]])}"
        may_be_static = any(symbol in declared and is_auto(declared[symbol]) for symbol in symbols)
        if needs.accepted is not None and len(needs.accepted) <= 1 and not may_be_static:
            raise ExportError(f"Only one value of a dynamic size is left; make it static. {note}")
        notes.append(note)
    return notes


def _is_declared(guard: Any, declared: dict[Any, Declared]) -> bool:
    """Whether a guard only says that two uses of one named Dim are equal."""
    sides = [declared.get(side) for side in guard.args] if isinstance(guard, sympy.Eq) else []
    names = [own.dim.__name__ for own in sides if own and own.is_named]
    return len(names) == 2 and names[0] == names[1]


def _declared_range(rules: InputRules, symbol: Any, own: Declared | None) -> tuple[int, int | None]:
    """Return a symbol's range as declared, before guards narrowed it.

    Size 0 is left out, since few users mean to allow it.
    """
    lower, upper = rules.span(symbol)
    if own is not None:
        lower, upper = own.lower, own.upper or upper
    return max(lower, 1) if symbol.is_positive else lower, upper


def _assertions(method: Method, rules: InputRules) -> dict[Any, Cause | None]:
    """The graph's runtime assertions that depend only on the inputs' sizes."""
    found: dict[Any, Cause | None] = {}
    check = torch.ops.aten._assert_scalar.default
    for node in method.graph.find_nodes(op="call_function", target=check):
        test = node.args[0]
        condition = expression(test.meta["val"]) if isinstance(test, torch.fx.Node) else None
        symbols = getattr(condition, "free_symbols", None)
        if symbols and symbols <= rules.symbols.keys():
            found[condition] = Cause(source_of(node), node.meta.get("origin"))
    return found


def _tied_sizes(guards: Guards, rules: InputRules) -> Iterator[str]:
    """Notes on dynamic dimensions that tracing made static, or dependent on another dimension."""
    for own in guards.declared.values():
        if own.is_named:
            continue
        size = sympy.Integer(own.example) if own.symbol is None else guards.env.replace(own.symbol)
        if size == own.symbol or not size.free_symbols <= rules.symbols.keys():
            continue
        # Give no note for an unbounded Dim.AUTO. It only means "dynamic if possible", and users
        # often give it to every dim.
        if is_auto(own) and own.upper is None:
            continue
        cause = cause_of_replacement(guards, own.symbol)
        words = in_words(sympy.Eq(sympy.Symbol(own.name), size.xreplace(_names(guards))))
        yield f"refuses some sizes: {words}" + (f". {because(cause)}" if cause else "")


def _names(guards: Guards) -> dict[Any, Any]:
    return {own.symbol: sympy.Symbol(own.name) for own in guards.declared.values() if own.symbol}
