"""Restates the guards that tracing recorded in terms of a method's input sizes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch.fx import Node

from depute._torch import bound_sympy, size_functions
from depute.compiler.capture.saved_guards import parse_guard
from depute.compiler.ir.method import Method
from depute.format import schema
from depute.format.metadata import Opcode
from depute.graph.guards import Cause, guards_of
from depute.graph.nodes import fake_mode_of
from depute.graph.sizes import expression, expressions, linear_in

Code = list[int]


def by_symbols(guards: Iterable[Any]) -> dict[frozenset[Any], list[Any]]:
    groups = defaultdict(list)
    for guard in guards:
        groups[frozenset(guard.free_symbols)].append(guard)
    return groups


class InputRules:
    """The rules that a method's inputs must satisfy at run time.

    Tracing has its own symbols, such as `s0`. Here each dynamic input size gets a named symbol,
    such as `x.shape[1]`. A traced symbol takes its value from the first input size that determines
    it. Every other input size that depends on that symbol must be consistent with this value.
    """

    def __init__(self, method: Method) -> None:
        self.method = method
        self.shape_env = fake_mode_of(method.graph).shape_env
        self.inputs = method.input_names()
        # For each named symbol, `reads` has the [opcode, operand] with which the runtime's guard
        # bytecode loads its value, and `traced` has its expression in tracing's symbols.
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
        # Each traced symbol as an expression of named symbols.
        self.symbols: dict[Any, Any] = {}
        for read, size in sorted(self.traced.items(), key=lambda item: not item[1].is_Symbol):
            if (linear := linear_in(size)) and linear[0] not in self.symbols:
                self.symbols[linear[0]] = size_functions.FloorDiv(read - linear[2], linear[1])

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
        """A size's range as integers. The upper bound is None if either end is unbounded."""
        bounds = self.range_of(size)
        if not bounds.lower.is_Integer:
            return 0, None
        return int(bounds.lower), int(bounds.upper) if bounds.upper.is_Integer else None

    def guards(self) -> list[Any]:
        return list(self.causes())

    def causes(self) -> dict[Any, Cause | None]:
        """The guards over the traced symbols, each with the reason for it if that is known."""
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
        """The equations between input sizes that share a traced symbol, over the named symbols."""
        sizes = {
            r: size for r, size in self.traced.items() if size.free_symbols <= self.symbols.keys()
        }
        found = (sympy.Eq(read, size.xreplace(self.symbols)) for read, size in sizes.items())
        return [relation for relation in found if relation is not sympy.true]
