"""Decomposition on demand: an op gives way to its pieces only if every piece is taken."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from depute._torch import is_erased
from depute.compiler.decompositions import own_decompositions, torch_decompositions, tracing
from depute.compiler.passes.constant_folding import fold
from depute.errors import Unsupported
from depute.graph.nodes import (
    add_constant,
    constant_of,
    has_effect,
    inherit,
    is_operator,
    leaves,
    outputs,
    replace,
)
from depute.plugins import Declined

_MAX_DEPTH = 12


def _hold(*results: Any) -> None:
    """Keeps pieces in use, and follows their replacements, while they are on trial."""


class Decomposer:
    """`accept` gives a verdict on a node. It may rewrite the node's arguments.

    A thorough one is the last resort. It also breaks up Core ATen ops, and accepts decompositions
    that hold for only some dynamic sizes, which each run then checks.
    """

    def __init__(self, accept: Callable[[Node], bool | Declined], thorough: bool = False) -> None:
        self._accept = accept
        self._thorough = thorough
        self._traces: dict[Any, Graph | str] = {}
        # Why the last `replace` that failed did, most specific first.
        self.obstacles: list[str] = []

    def candidates(self, node: Node) -> list[tuple[Callable[..., Any], bool]]:
        op: Any = node.target
        found = [(function, True) for function in own_decompositions(op)]
        if self._thorough or torch.Tag.core not in op.tags:
            found += [(function, False) for function in torch_decompositions(op)]
        return found

    def replace(self, node: Node) -> bool:
        """Try to replace a declined node. If that fails, the graph is as it was."""
        self.obstacles = []
        return self._replace(node, ())

    def _replace(self, node: Node, ancestors: tuple[Any, ...]) -> bool:
        signature = tracing.signature(node)
        if signature in ancestors or len(ancestors) > _MAX_DEPTH:
            return False
        for pieces in self._traced(node, signature):
            before = node.prev
            holder = _splice(node, pieces)
            if self._all_taken(before, holder, (*ancestors, signature)):
                _commit(node, holder)
                return True
            for piece in reversed(_between(before, node)):
                if piece.op == "call_function":
                    node.graph.erase_node(piece)
        return False

    def _traced(self, node: Node, signature: Any) -> Iterator[Graph]:
        symbolic = _symbols([used.meta["val"] for used in node.all_input_nodes])
        for may_guard in (False, True) if self._thorough and symbolic else (False,):
            for function, own in self.candidates(node):
                key = (signature, function, may_guard)
                pieces = self._traces.get(key) or self._trace(node, function, own, may_guard, key)
                if isinstance(pieces, Graph):
                    yield pieces
                elif pieces.startswith("!"):
                    self.obstacles.insert(0, pieces[1:])
                    return
                elif pieces.strip():
                    self.obstacles.append(pieces)

    def _trace(self, node: Node, function: Any, own: bool, may_guard: bool, key: Any) -> Any:
        """The pieces, or why there are none. A refusal by one of ours starts with "!"."""
        result: Graph | str
        try:
            result = tracing.trace(node, function, own, may_guard)
        except tracing.NotApplicable:
            result = " "
        except Unsupported as why:
            result = f"!{why}"
        except Exception as error:
            first_line = str(error).strip().split("\n")[0][:200]
            result = f"decomposing {node.target} fails with {type(error).__name__}: {first_line}"
        # Two uses of one trace would share the symbol for a size that depends on their data.
        if isinstance(result, str) or not free_unbacked_symbols(
            [piece.meta["val"] for piece in result.nodes if is_operator(piece)]
        ):
            self._traces[key] = result
        return result

    def _all_taken(self, before: Node, holder: Node, ancestors: tuple[Any, ...]) -> bool:
        for piece in reversed(_between(before, holder)):
            if piece.op == "call_function" and not piece.users and not has_effect(piece):
                piece.graph.erase_node(piece)
        for piece in _between(before, holder):
            if not is_erased(piece):
                fold(piece)
        for piece in _between(before, holder):
            if is_erased(piece) or not is_operator(piece):
                continue
            verdict = self._accept(piece)
            if verdict:
                continue
            final = isinstance(verdict, Declined) and not verdict.offer_pieces
            if final or not self._replace(piece, ancestors):
                if isinstance(verdict, Declined):
                    self.obstacles.append(f"its piece {piece.target}: {verdict.reason}")
                return False
        return True


def _symbols(values: list[Any]) -> bool:
    return bool(torch.fx.experimental.symbolic_shapes.free_symbols(values))


def _between(first: Node, last: Node) -> list[Node]:
    nodes = []
    while (first := first.next) is not last:
        nodes.append(first)
    return nodes


def _splice(node: Node, pieces: Graph) -> Node:
    """Copy the pieces in before the node, whose users stay with it for now."""
    graph = node.graph
    inputs = iter(node.all_input_nodes)
    copies: dict[Node, Node] = {}
    for piece in pieces.nodes:
        if (constant := constant_of(piece)) is not None:
            copies[piece] = add_constant(graph, constant, node.name)
        elif piece.op == "placeholder":
            copies[piece] = next(inputs)
        elif piece.op != "output":
            with graph.inserting_before(node):
                copies[piece] = new = graph.node_copy(piece, copies.__getitem__)
            new.meta = {"val": piece.meta["val"]}
            inherit(new, node)
    single = not isinstance(node.meta["val"], (list, tuple))
    used = {0} if single else {user.args[1] for user in node.users}
    results = [copies.get(x, x) if i in used else None for i, x in enumerate(outputs(pieces))]
    with graph.inserting_before(node):
        return graph.call_function(_hold, tuple(results))


def _commit(node: Node, holder: Node) -> None:
    results = list(holder.args)
    node.graph.erase_node(holder)
    for result, value in zip(results, leaves(node.meta["val"]), strict=False):
        # The rest of the graph knows a data-dependent size, and its bound, by the old symbol.
        if isinstance(result, Node) and free_unbacked_symbols(value) and not result.users:
            result.meta["val"] = value
    replace(node, results if isinstance(node.meta["val"], (list, tuple)) else results[0])
