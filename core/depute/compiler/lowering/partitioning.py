"""Lets each partitioner in turn claim ops of a graph, and validates what it returns."""

import contextlib
import functools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from torch.fx import Graph, Node

from depute import plugins
from depute._torch import is_erased, write_count
from depute.compiler.decompositions.decomposer import Decomposer
from depute.compiler.ir.method import Method, as_exported_program
from depute.compiler.ir.subgraphs import order_with
from depute.compiler.lowering import finite_only
from depute.compiler.lowering.fp16_range import mark_by_structure, prepare_for_fp16
from depute.compiler.lowering.overflow_checks import OverflowChecker
from depute.compiler.lowering.portable import Kernels, Trait, has_dropout
from depute.compiler.lowering.preprocessing import (
    Group,
    GroupCompiler,
    decline,
    preprocess_together,
)
from depute.compiler.passes.attention import fuse_attention
from depute.errors import BackendError, Unsupported
from depute.graph import acyclic_groups, base_name
from depute.graph.grouping import needing_fp32
from depute.graph.nodes import (
    add_note,
    all_graphs,
    arguments,
    first_argument,
    is_getitem,
    operators,
    remove_unused,
    state_of,
    with_getitems,
    writes,
)
from depute.graph.quantization import conversion_leaders
from depute.graph.sizes import hoist_sizes
from depute.graph.views import RESHAPES
from depute.plugins import Declined, Partition, Partitioner, PartitionResult
from depute.plugins.discovery import blaming

_COMPOSITES = {"scaled_dot_product_attention", "softplus", "mish", "log_softmax", "log_sigmoid"}


def name_of(partitioner: Partitioner) -> str:
    with contextlib.suppress(BackendError):
        return plugins.find(partitioner.backend_id).name
    return type(partitioner).__name__


def lower(
    methods: Mapping[str, Method],
    lists: Mapping[str, Sequence[Partitioner]],
    kernels: Kernels,
    in_fp32: Container[int] = (),
) -> None:
    """Give each method's nodes to its partitioners, in their order of preference.

    The ops whose debug handles are in `in_fp32` are never computed in fp16.
    """
    for name, partitioners in lists.items():
        if partitioners and all(p.runs_on_cpu for p in partitioners) and not kernels.for_executorch:
            for graph in all_graphs(methods[name].graph):
                fuse_attention(graph)
        if narrow := next((p for p in partitioners if p.fp16), None):
            _prepare_for_fp16(methods[name], narrow, in_fp32)
        if any(p.finite_only for p in partitioners):
            finite_only.mark_by_example(methods[name])
    for rank in range(max(map(len, lists.values()), default=0)):
        groups = [
            Group(name, nodes, partition.spec, _may_hold_state(partition, graph))
            for name, partitioners in lists.items()
            if rank < len(partitioners)
            for graph in all_graphs(methods[name].graph)
            for partition in _partition(graph, partitioners[rank], kernels)
            for nodes in _without_fp32_ops(partition, partitioners[rank])
        ]
        for name, partitioners in lists.items():
            if rank < len(partitioners):
                _add_checks([group for group in groups if group.method == name], partitioners[rank])
        GroupCompiler(methods).compile_and_fuse(groups)
    preprocess_together(methods)


def composites_in_fp16(
    methods: Mapping[str, Method], lists: Mapping[str, Sequence[Partitioner]]
) -> frozenset[int]:
    """Return the debug handles of composite ops, such as attention, that may run in fp16.

    An fp16 backend rounds after each step of such an op. PyTorch keeps the intermediate values in
    fp32, so its result is more accurate.
    """
    return frozenset(
        node.meta["debug_handle"]
        for name, partitioners in lists.items()
        if any(p.fp16 for p in partitioners)
        for graph in all_graphs(methods[name].graph)
        for node in operators(graph)
        if base_name(node) in _COMPOSITES
    )


def _prepare_for_fp16(method: Method, partitioner: Partitioner, in_fp32: Container[int]) -> None:
    def accepts(node: Node) -> bool:
        with blaming(name_of(partitioner), "supports"), contextlib.suppress(Unsupported):
            return bool(partitioner.supports(node))
        return False

    prepare_for_fp16(method, accepts)
    for node in (node for graph in all_graphs(method.graph) for node in operators(graph)):
        if node.meta.get("debug_handle") in in_fp32:
            node.meta.setdefault("needs_fp32", "the accuracy of an output")


def _add_checks(groups: Sequence[Group], partitioner: Partitioner) -> None:
    """Add run-time range checks around fp16 partitions, unless the target is ExecuTorch.

    ExecuTorch's runtime has no kernels for these checks.
    """
    finite, overflow = functools.cache(finite_only.Checker), functools.cache(OverflowChecker)
    for group in groups if plugins.target_runtime() == "depute" else ():
        place = group.nodes[0].graph, plugins.find(group.spec.backend_id).name
        if group.spec.fp16 and partitioner.checks_overflow:
            if not partitioner.finite_only:
                overflow(*place).check_inputs(group.nodes, group.wants_state)
            overflow(*place).check_results(group.nodes, group.wants_state)
        if partitioner.finite_only:
            group.nodes = finite(*place).check(group.nodes, group.wants_state)


def _may_hold_state(partition: Partition, graph: Graph) -> bool:
    """Whether the backend may store the mutable buffers that this partition uses.

    It may not if a buffer's new value needs fp32. An fp16 backend stores its buffers in fp16, even
    if it computes some ops in fp32.
    """
    stored = (value for buffer, value in writes(graph).items() if state_of(buffer))
    overflows = any("needs_fp32" in value.meta and value in partition.nodes for value in stored)
    return partition.holds_state and not (partition.spec.fp16 and overflows)


def _without_fp32_ops(partition: Partition, partitioner: Partitioner) -> Sequence[Sequence[Node]]:
    """Split an fp16 partition around ops that need fp32, unless the backend can run fp32 too.

    `Partitioner.group` leaves such ops out, but a partitioner may form its own groups.
    """
    left = needing_fp32(partition.nodes) if partition.spec.fp16 else {}
    if not left or partitioner.mixed_precision:
        return [partition.nodes]
    for node, reason in left.items():
        decline(node, plugins.find(partition.spec.backend_id).name, reason)
    kept = set(partition.nodes).difference(left)
    return acyclic_groups(with_getitems(partition.nodes), kept, conversion_leaders(kept))


def _mark_state_updates(graph: Graph, kernels: Kernels) -> None:
    """Mark each chain of ops that the portable kernels can apply to a mutable buffer in place."""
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
    """Record a graph's nodes and their arguments, in order to detect edits later.

    FX replaces a node's `args` or `kwargs` on every edit, so comparing them by identity is enough.
    """
    return [
        (node, node.target, node.args, node.kwargs, node.meta.get("val"), _version(node))
        for node in graph.nodes
    ]


def _version(node: Node) -> Any:
    constant = node.meta.get("constant")
    return None if constant is None else write_count(constant)


@contextlib.contextmanager
def _read_only(graph: Graph, name: str, hook: str) -> Iterator[None]:
    before = _snapshot(graph)
    with blaming(name, hook):
        yield
    after = _snapshot(graph)
    if len(before) != len(after) or any(
        old[-1] != new[-1] or any(a is not b for a, b in zip(old[:-1], new[:-1], strict=True))
        for old, new in zip(before, after, strict=True)
    ):
        raise BackendError(
            f'the plugin "{name}" changed the graph in {hook}, which a partitioner must not do. '
            "It should edit its own partitions, in Preprocess.passes"
        )


def _partition(graph: Graph, partitioner: Partitioner, kernels: Kernels) -> list[Partition]:
    name = name_of(partitioner)
    if not operators(graph):
        return []
    _mark_state_updates(graph, kernels)

    def has_tuned_kernel(node: Node) -> bool:
        return partitioner.runs_on_cpu and kernels.has(node.target, Trait.FAST)

    def accept(node: Node) -> bool | Declined:
        with blaming(name, "supports"):
            try:
                verdict = partitioner.supports(node)
            except Unsupported as why:
                verdict = Declined(str(why))
        if not verdict and has_tuned_kernel(node):
            tuned.add(node)
            return Declined("the core has a tuned kernel for it", offer_pieces=False)
        return verdict

    tuned: set[Node] = set()
    decomposer = Decomposer(accept)
    with _read_only(graph, name, "supports"):
        asked = (x for x in operators(graph) if decomposer.candidates(x) or has_tuned_kernel(x))
        verdicts = {node: accept(node) for node in asked}
    for node, verdict in verdicts.items():
        if not verdict and getattr(verdict, "offer_pieces", True) and not is_erased(node):
            decomposer.replace(node)
    hoist_sizes(graph)
    remove_unused(graph)
    if partitioner.fp16:
        # Decompositions may have added ops that overflow fp16, such as sums of squares. Mark them.
        mark_by_structure(graph)
    if partitioner.finite_only:
        finite_only.mark_repairs(graph)

    program = as_exported_program(graph)
    with _read_only(graph, name, "partition"):
        result = partitioner.partition(program)
    partitions = _validated(graph, result, name)
    add_note(graph, *result.notes)
    taken = {node for partition in partitions for node in partition.nodes}
    for node in operators(graph):
        if partitioner.fp16 and "needs_fp32" in node.meta:
            node.meta["kept_in_fp32"] = True
        if node not in taken:
            reason = result.declined.get(node, "the partitioner did not choose it")
            decline(node, name, "the core has a tuned kernel for it" if node in tuned else reason)
            if node in tuned and not has_dropout(arguments(node)):
                node.meta["tuned"] = True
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
