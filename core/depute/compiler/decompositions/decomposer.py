"""Decomposes an op on demand, and only if the backend accepts every op in the decomposition."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols

from depute._torch import is_erased
from depute.compiler.decompositions import tracing
from depute.compiler.decompositions.table import own_decompositions, torch_decompositions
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


@dataclass(frozen=True)
class _Failure:
    """Why a decomposition gave no graph. `reason` is empty if it simply does not apply."""

    reason: str = ""
    # Whether the op is refused outright, so that no other decomposition is tried.
    is_final: bool = False


def _hold(*results: Any) -> None:
    """The target of a temporary node that keeps a trial decomposition's results alive."""


class Decomposer:
    """Replaces a declined node with a decomposition, if `accept` takes every op in it.

    `accept` says whether the backend supports a node, and may rewrite the node's arguments.

    Set `thorough` when lowering to the runtime's built-in kernels, which are the last resort. It
    also allows PyTorch's decompositions of Core ATen ops, and decompositions that add a guard
    because they hold for only some sizes. `preferred` has decompositions to try before all others.
    """

    def __init__(
        self,
        accept: Callable[[Node], bool | Declined],
        thorough: bool = False,
        preferred: Mapping[Any, Callable[..., Any]] | None = None,
    ) -> None:
        self._preferred = preferred or {}
        self._accept = accept
        self._thorough = thorough
        self._traces: dict[Any, Graph | _Failure] = {}
        # The reasons why the last call of `replace` failed, most specific first.
        self.obstacles: list[str] = []

    def candidates(self, node: Node) -> list[tuple[Callable[..., Any], bool]]:
        op: Any = node.target
        found = [(self._preferred[op], True)] if op in self._preferred else []
        found += [(function, True) for function in own_decompositions(op)]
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
        for decomposition in self._traced(node, signature):
            before = node.prev
            holder = _splice(node, decomposition)
            if self._all_accepted(before, holder, (*ancestors, signature)):
                _commit(node, holder)
                return True
            for part in reversed(_between(before, node)):
                if part.op == "call_function":
                    node.graph.erase_node(part)
        return False

    def _traced(self, node: Node, signature: Any) -> Iterator[Graph]:
        symbolic = free_symbols([used.meta["val"] for used in node.all_input_nodes])
        for may_guard in (False, True) if self._thorough and symbolic else (False,):
            for function, own in self.candidates(node):
                key = (signature, function, may_guard)
                result = self._traces.get(key) or self._trace(node, function, own, may_guard, key)
                if isinstance(result, Graph):
                    yield result
                elif result.is_final:
                    self.obstacles.insert(0, result.reason)
                    return
                elif result.reason:
                    self.obstacles.append(result.reason)

    def _trace(
        self, node: Node, function: Any, own: bool, may_guard: bool, key: Any
    ) -> Graph | _Failure:
        result: Graph | _Failure
        try:
            result = tracing.trace(node, function, own, may_guard)
        except tracing.NotApplicable:
            result = _Failure()
        except Unsupported as why:
            result = _Failure(str(why), is_final=True)
        except Exception as error:
            cause = f"{type(error).__name__}: " + str(error).strip().split("\n")[0][:200]
            result = _Failure(f"decomposing {node.target} fails with {cause}")
        # Do not cache a trace with a data-dependent size: its copies would all share one symbol.
        if isinstance(result, _Failure) or not free_unbacked_symbols(
            [part.meta["val"] for part in result.nodes if is_operator(part)]
        ):
            self._traces[key] = result
        return result

    def _all_accepted(self, before: Node, holder: Node, ancestors: tuple[Any, ...]) -> bool:
        for part in reversed(_between(before, holder)):
            if part.op == "call_function" and not part.users and not has_effect(part):
                part.graph.erase_node(part)
        for part in _between(before, holder):
            if not is_erased(part):
                fold(part)
        for part in _between(before, holder):
            if is_erased(part) or not is_operator(part):
                continue
            verdict = self._accept(part)
            if verdict:
                continue
            final = isinstance(verdict, Declined) and not verdict.offer_pieces
            if final or not self._replace(part, ancestors):
                if isinstance(verdict, Declined):
                    self.obstacles.append(f"it decomposes to {part.target}: {verdict.reason}")
                return False
        return True


def _between(first: Node, last: Node) -> list[Node]:
    nodes = []
    while (first := first.next) is not last:
        nodes.append(first)
    return nodes


def _splice(node: Node, decomposition: Graph) -> Node:
    """Insert a decomposition before the node, and return a `_hold` node that uses its results.

    The node keeps its users until `_commit`.
    """
    graph = node.graph
    inputs = iter(node.all_input_nodes)
    copies: dict[Node, Node] = {}
    for part in decomposition.nodes:
        if (constant := constant_of(part)) is not None:
            copies[part] = add_constant(graph, constant, node.name)
        elif part.op == "placeholder":
            copies[part] = next(inputs)
        elif part.op != "output":
            with graph.inserting_before(node):
                copies[part] = new = graph.node_copy(part, copies.__getitem__)
            new.meta = {"val": part.meta["val"]}
            inherit(new, node)
    single = not isinstance(node.meta["val"], (list, tuple))
    used = {0} if single else {user.args[1] for user in node.users}
    results = [
        copies.get(x, x) if i in used else None for i, x in enumerate(outputs(decomposition))
    ]
    with graph.inserting_before(node):
        return graph.call_function(_hold, tuple(results))


def _commit(node: Node, holder: Node) -> None:
    results = list(holder.args)
    node.graph.erase_node(holder)
    for result, value in zip(results, leaves(node.meta["val"]), strict=False):
        # Keep a data-dependent size's old symbol: later nodes and the size's bound refer to it.
        if isinstance(result, Node) and free_unbacked_symbols(value) and not result.users:
            result.meta["val"] = value
    replace(node, results if isinstance(node.meta["val"], (list, tuple)) else results[0])
