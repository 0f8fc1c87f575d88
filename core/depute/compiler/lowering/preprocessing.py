"""Calls each backend's compiler on its partitions, and finds the ops at fault if it refuses."""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Graph, Node

from depute import plugins
from depute.compiler.ir.delegate import Delegate, delegate_nodes
from depute.compiler.ir.method import Method, as_exported_program, copy_graph
from depute.compiler.ir.subgraphs import Cut, cut, fuse
from depute.errors import Unsupported
from depute.graph import acyclic_groups
from depute.graph.nodes import (
    State,
    add_note,
    placeholders,
    remove_unused,
    state_of,
    with_getitems,
    writes,
)
from depute.plugins import DelegationSpec, Preprocess, PreprocessResult
from depute.plugins.discovery import blaming


def decline(node: Node, name: str, reason: str) -> None:
    node.meta["declined"] = {**node.meta.get("declined", {}), name: reason}


@dataclass(eq=False)
class Group:
    """Nodes that are to become one delegate. `held` lists the buffers that the backend stores."""

    method: str
    nodes: Sequence[Node]
    spec: DelegationSpec
    wants_state: bool
    held: list[Node] = field(default_factory=list)

    def part(self, nodes: Sequence[Node]) -> "Group":
        return Group(self.method, nodes, self.spec, self.wants_state)


class GroupCompiler:
    def __init__(self, methods: Mapping[str, Method]) -> None:
        self.methods = methods
        self.attempts: dict[Any, tuple[Delegate, Cut] | Unsupported] = {}

    def compile_and_fuse(self, groups: list[Group]) -> None:
        self._grant_state(groups)
        if not all(map(self._compiles, groups)):
            groups = [
                part
                for group in groups
                for part in ([group] if self._compiles(group) else self._salvage(group))
            ]
            self._grant_state(groups)
            if not all(map(self._compiles, groups)):
                groups = [part for group in groups for part in self._salvage(group)]
        by_graph: dict[Graph, dict[Delegate, Cut]] = defaultdict(dict)
        for group in groups:
            attempt = self._attempt(group)
            assert not isinstance(attempt, Unsupported)
            by_graph[group.nodes[0].graph][attempt[0]] = attempt[1]
        for graph, cuts in by_graph.items():
            fuse(graph, cuts)
            remove_unused(graph)

    def _grant_state(self, groups: list[Group]) -> None:
        """Let a backend store each mutable buffer that no op outside its partitions touches."""
        for group in groups:
            group.held = []
        home = {n: g for g in groups if g.wants_state for n in with_getitems(g.nodes)}
        uses: dict[State, list[tuple[Node, Group | None]]] = defaultdict(list)
        for method in self.methods.values() if home else ():
            new_values = writes(method.graph)
            for buffer in placeholders(method.graph):
                touching = [*buffer.users, *([new_values[buffer]] if buffer in new_values else [])]
                if (state := state_of(buffer)) and touching:
                    owners = {home.get(node) for node in touching}
                    uses[state].append((buffer, owners.pop() if len(owners) == 1 else None))
        for found in uses.values():
            if len({g and g.spec.backend_id for _, g in found}) == 1:
                for buffer, owner in found:
                    if owner:
                        owner.held.append(buffer)

    def _compiles(self, group: Group) -> bool:
        return not isinstance(self._attempt(group), Unsupported)

    def _attempt(self, group: Group) -> tuple[Delegate, Cut] | Unsupported:
        key = (tuple(group.nodes), tuple(group.held))
        if key not in self.attempts:
            subgraph = cut(group.nodes, group.held)
            delegate = Delegate(plugins.find(group.spec.backend_id), group.spec, subgraph.graph)
            try:
                preprocess({group.method: [delegate]})
                self.attempts[key] = delegate, subgraph
            except Unsupported as why:
                self.attempts[key] = why
        return self.attempts[key]

    def _salvage(self, group: Group) -> list[Group]:
        """Split a group that the compiler refused into parts that compile.

        Bisection finds the ops that compile, which are then regrouped. The resulting parts store no
        mutable buffers.
        """
        kept = {node for part in self._bisect(group.part(group.nodes)) for node in part.nodes}
        if len(kept) == len(group.nodes) and not self._compiles(whole := group.part(group.nodes)):
            name, graph = plugins.find(group.spec.backend_id).name, group.nodes[0].graph
            note = f"{name}: a partition was split, as its compiler says: {self._attempt(whole)}"
            graph.output_node().meta["compiler_refusal"] = note
            add_note(graph, note)
        regrouped = acyclic_groups(with_getitems(group.nodes), kept)
        return [part for nodes in regrouped for part in self._bisect(group.part(nodes))]

    def _bisect(self, group: Group) -> list[Group]:
        attempt = self._attempt(group)
        if not isinstance(attempt, Unsupported):
            return [group]
        if len(group.nodes) == 1:
            name = plugins.find(group.spec.backend_id).name
            decline(group.nodes[0], name, f"its compiler says: {attempt}")
            group.nodes[0].meta["failed_to_compile"] = True
            return []
        middle = len(group.nodes) // 2
        halves = group.nodes[:middle], group.nodes[middle:]
        return [part for half in halves for part in self._bisect(group.part(half))]


def preprocess(delegates: Mapping[str, Sequence[Delegate]]) -> None:
    """Compile one plugin's partitions, which are keyed by method name."""
    plugin = next(iter(delegates.values()))[0].plugin
    with blaming(plugin.name, "preprocess"):
        compiler: Preprocess = plugin.load("preprocess")()

        graphs: dict[Delegate, Graph] = {}

        def prepared(delegate: Delegate) -> Any:
            graph = graphs[delegate] = copy_graph(delegate.graph)
            for edit in compiler.passes:
                edit(graph)
            return as_exported_program(graph)

        results = compiler.preprocess_all(
            {method: [prepared(d) for d in own] for method, own in delegates.items()},
            {method: [d.spec.compile_specs for d in own] for method, own in delegates.items()},
        )
        for method, own in delegates.items():
            for delegate, result in zip(own, results[method], strict=True):
                if not isinstance(result, PreprocessResult):
                    raise TypeError(
                        f"it returned a {type(result).__name__}, not a PreprocessResult"
                    )
                memoryview(result.blob)
                delegate.result, delegate.fused = result, _fused_handles(graphs[delegate])


def _fused_handles(graph: Graph) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for node in graph.nodes:
        for handle, _ in node.meta.get("fused", ()):
            found.setdefault(node.meta.get("debug_handle", 0), []).append(handle)
    return found


def preprocess_together(methods: Mapping[str, Method]) -> None:
    """Recompile all of a plugin's partitions in one call, if it overrides `preprocess_all`."""
    by_plugin: dict[str, dict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for name, method in methods.items():
        for node in delegate_nodes(method.graph):
            by_plugin[node.target.plugin.name][name].append(node)
    for name, nodes in by_plugin.items():
        compiler = plugins.find(name).load("preprocess")
        overridden = getattr(compiler, "preprocess_all", None) is not Preprocess.preprocess_all
        if not overridden or sum(map(len, nodes.values())) == 1:
            continue
        # Work on copies: earlier stages share these delegates, and the plugin may refuse the call.
        fresh = {m: [copy.copy(node.target) for node in own] for m, own in nodes.items()}
        with contextlib.suppress(Unsupported):
            preprocess(fresh)
            for method_name, own in nodes.items():
                for node, delegate in zip(own, fresh[method_name], strict=True):
                    node.target = delegate
