"""Offering a program to one partitioner after another, and compiling what each takes."""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Graph, Node

from depute import plugins
from depute.compiler.decompose import Decomposer
from depute.compiler.delegate import Cut, Delegate, cut, fuse, order_with
from depute.compiler.method import Method, as_exported_program, copy_graph
from depute.compiler.portable import Kernels, Trait
from depute.errors import BackendError, Unsupported
from depute.graph import acyclic_groups
from depute.graph.nodes import (
    State,
    all_graphs,
    first_argument,
    is_getitem,
    operators,
    placeholders,
    remove_unused,
    state_of,
    with_getitems,
    writes,
)
from depute.graph.sizes import hoist_sizes
from depute.graph.views import RESHAPES
from depute.plugins import (
    Declined,
    DelegationSpec,
    Partition,
    Partitioner,
    PartitionResult,
    Preprocess,
    PreprocessResult,
)
from depute.plugins.discovery import blaming


def name_of(partitioner: Partitioner) -> str:
    with contextlib.suppress(BackendError):
        return plugins.find(partitioner.backend_id).name
    return type(partitioner).__name__


def decline(node: Node, name: str, reason: str) -> None:
    node.meta["declined"] = {**node.meta.get("declined", {}), name: reason}


def lower(
    methods: Mapping[str, Method],
    lists: Mapping[str, Sequence[Partitioner]],
    kernels: Kernels,
    in_fp32: Container[int] = (),
) -> None:
    """Give each method's nodes to its partitioners, in their order of preference.

    The ops whose debug handles are in `in_fp32` go to no partition that computes in fp16.
    """
    for turn in range(max(map(len, lists.values()), default=0)):
        groups = [
            _Group(name, nodes, partition.spec, partition.holds_state)
            for name, partitioners in lists.items()
            if turn < len(partitioners)
            for graph in all_graphs(methods[name].graph)
            for partition in _partition(graph, partitioners[turn], kernels)
            for nodes in _without_fp32_ops(partition, in_fp32)
        ]
        _Compiler(methods).compile_and_fuse(groups)
    _preprocess_together(methods)


def _without_fp32_ops(partition: Partition, in_fp32: Container[int]) -> Sequence[Sequence[Node]]:
    left = {node for node in partition.nodes if node.meta.get("debug_handle") in in_fp32}
    if not left or not partition.spec.fp16:
        return [partition.nodes]
    for node in left:
        decline(node, plugins.find(partition.spec.backend_id).name, "its values need fp32")
    return acyclic_groups(with_getitems(partition.nodes), set(partition.nodes) - left)


def _mark_state_updates(graph: Graph, kernels: Kernels) -> None:
    """Mark the chains of kernels that can take a buffer to its new value in place."""
    for buffer, node in writes(graph).items():
        chain = []
        while kernels.has(node.target, Trait.IN_PLACE) or node.target in RESHAPES:
            chain.append(node)
            node = first_argument(node)
            if not isinstance(node, Node):
                break
        if node is buffer and state_of(buffer):
            for link in chain:
                link.meta["updates_state"] = True


def _snapshot(graph: Graph) -> list[Any]:
    """Editing a node gives it new tuples of arguments, so identities are enough."""
    return [
        (node, node.target, node.args, node.kwargs, node.meta.get("val"), _version(node))
        for node in graph.nodes
    ]


def _version(node: Node) -> Any:
    constant = node.meta.get("constant")
    return None if constant is None or constant.is_inference() else constant._version


@contextlib.contextmanager
def _read_only(graph: Graph, name: str, step: str) -> Iterator[None]:
    before = _snapshot(graph)
    with blaming(name, step):
        yield
    after = _snapshot(graph)
    if len(before) != len(after) or any(
        old[-1] != new[-1] or any(a is not b for a, b in zip(old[:-1], new[:-1], strict=True))
        for old, new in zip(before, after, strict=True)
    ):
        raise BackendError(
            f'the plugin "{name}" changed the graph in {step}, which a partitioner must not do. '
            "It should edit its own partitions, in Preprocess.passes"
        )


def _partition(graph: Graph, partitioner: Partitioner, kernels: Kernels) -> list[Partition]:
    name = name_of(partitioner)
    if not operators(graph):
        return []
    _mark_state_updates(graph, kernels)

    def accept(node: Node) -> bool | Declined:
        with blaming(name, "supports"):
            try:
                verdict = partitioner.supports(node)
            except Unsupported as why:
                verdict = Declined(str(why))
        if not verdict and partitioner.runs_on_cpu and kernels.has(node.target, Trait.FAST):
            tuned.add(node)
            return Declined("the core has a tuned kernel for it", offer_pieces=False)
        return verdict

    tuned: set[Node] = set()
    decomposer = Decomposer(accept)
    with _read_only(graph, name, "supports"):
        verdicts = {node: accept(node) for node in operators(graph) if decomposer.candidates(node)}
    for node, verdict in verdicts.items():
        if not verdict and getattr(verdict, "offer_pieces", True) and not node._erased:
            decomposer.replace(node)
    hoist_sizes(graph)
    remove_unused(graph)

    program = as_exported_program(graph)
    with _read_only(graph, name, "partition"):
        result = partitioner.partition(program)
    partitions = _validated(graph, result, name)
    output = graph.output_node()
    output.meta["notes"] = (*output.meta.get("notes", ()), *result.notes)
    taken = {node for partition in partitions for node in partition.nodes}
    for node in operators(graph):
        if node not in taken:
            reason = result.declined.get(node, "the partitioner did not choose it")
            decline(node, name, "the core has a tuned kernel for it" if node in tuned else reason)
    return partitions


def _validated(graph: Graph, result: PartitionResult, name: str) -> list[Partition]:
    def fault(what: str) -> BackendError:
        return BackendError(f'the plugin "{name}" returned {what}. Report this to its authors')

    if not isinstance(result, PartitionResult):
        raise fault(f"a {type(result).__name__} from partition, not a PartitionResult")
    position = {node: index for index, node in enumerate(operators(graph))}
    partitions, seen = [], set()
    for partition in result.partitions:
        nodes = [node for node in partition.nodes if not is_getitem(node)]
        for node in nodes:
            if node not in position or node in seen:
                raise fault(f"{node} twice, or though it is not one of the graph's operators")
            seen.add(node)
        if nodes:
            nodes.sort(key=position.__getitem__)
            partitions.append(Partition(nodes, partition.spec, partition.holds_state))
    if order_with(graph, [partition.nodes for partition in partitions]) is None:
        raise fault("partitions that depend on each other in a cycle")
    return partitions


@dataclass(eq=False)
class _Group:
    method: str
    nodes: Sequence[Node]
    spec: DelegationSpec
    wants_state: bool
    held: list[Node] = field(default_factory=list)

    def part(self, nodes: Sequence[Node]) -> "_Group":
        return _Group(self.method, nodes, self.spec, self.wants_state)


class _Compiler:
    def __init__(self, methods: Mapping[str, Method]) -> None:
        self.methods = methods
        self.attempts: dict[Any, tuple[Delegate, Cut] | Unsupported] = {}

    def compile_and_fuse(self, groups: list[_Group]) -> None:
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

    def _grant_state(self, groups: list[_Group]) -> None:
        """A buffer has one owner: a backend gets it only if nothing else touches it anywhere."""
        for group in groups:
            group.held = []
        home = {n: g for g in groups if g.wants_state for n in with_getitems(g.nodes)}
        uses: dict[State, list[tuple[Node, _Group | None]]] = defaultdict(list)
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

    def _compiles(self, group: _Group) -> bool:
        return not isinstance(self._attempt(group), Unsupported)

    def _attempt(self, group: _Group) -> tuple[Delegate, Cut] | Unsupported:
        key = (tuple(group.nodes), tuple(group.held))
        if key not in self.attempts:
            piece = cut(group.nodes, group.held)
            delegate = Delegate(plugins.find(group.spec.backend_id), group.spec, piece.graph)
            try:
                preprocess({group.method: [delegate]})
                self.attempts[key] = delegate, piece
            except Unsupported as why:
                self.attempts[key] = why
        return self.attempts[key]

    def _salvage(self, group: _Group) -> list[_Group]:
        """What compiles of a group, in as few parts as bisection finds. They hold no state."""
        kept = {node for part in self._bisect(group.part(group.nodes)) for node in part.nodes}
        regrouped = acyclic_groups(with_getitems(group.nodes), kept)
        return [part for nodes in regrouped for part in self._bisect(group.part(nodes))]

    def _bisect(self, group: _Group) -> list[_Group]:
        attempt = self._attempt(group)
        if not isinstance(attempt, Unsupported):
            return [group]
        if len(group.nodes) == 1:
            decline(
                group.nodes[0],
                plugins.find(group.spec.backend_id).name,
                f"its compiler says: {attempt}",
            )
            return []
        middle = len(group.nodes) // 2
        halves = group.nodes[:middle], group.nodes[middle:]
        return [part for half in halves for part in self._bisect(group.part(half))]


def preprocess(delegates: Mapping[str, Sequence[Delegate]]) -> None:
    """Compile partitions of one plugin, given by method."""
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


def delegate_nodes(root: Graph) -> list[Node]:
    return [n for graph in all_graphs(root) for n in graph.nodes if isinstance(n.target, Delegate)]


def _preprocess_together(methods: Mapping[str, Method]) -> None:
    by_plugin: dict[str, dict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for name, method in methods.items():
        for node in delegate_nodes(method.graph):
            by_plugin[node.target.plugin.name][name].append(node)
    for name, nodes in by_plugin.items():
        compiler = plugins.find(name).load("preprocess")
        overridden = getattr(compiler, "preprocess_all", None) is not Preprocess.preprocess_all
        if not overridden or sum(map(len, nodes.values())) == 1:
            continue
        # Earlier stages keep their own results, and so does this one if the whole is refused.
        fresh = {m: [copy.copy(node.target) for node in own] for m, own in nodes.items()}
        with contextlib.suppress(Unsupported):
            preprocess(fresh)
            for method_name, own in nodes.items():
                for node, delegate in zip(own, fresh[method_name], strict=True):
                    node.target = delegate
