"""The export half of a backend: a Partitioner chooses nodes, and a Preprocess compiles them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import Graph, Node

_runtime: ContextVar[str] = ContextVar("runtime", default="depute")


def target_runtime() -> str:
    """The `runtime` of the export under way: "depute", or "executorch" for the stock runtime."""
    return _runtime.get()


@contextlib.contextmanager
def targeting(runtime: str) -> Iterator[None]:
    token = _runtime.set(runtime)
    try:
        yield
    finally:
        _runtime.reset(token)


@dataclass(frozen=True)
class CompileSpec:
    """A setting that goes from the partitioner to `preprocess`, and through the file to `init`."""

    key: str
    value: bytes


@dataclass(frozen=True)
class DelegationSpec:
    """Which backend gets a partition, and with what settings."""

    backend_id: str
    compile_specs: Sequence[CompileSpec] = ()
    # The backend computes fp32 ops in fp16, so the accuracy check holds it to PyTorch in fp16.
    fp16: bool = False
    # If the blob takes only some dynamic sizes: each case, as a value for each symbol's name. The
    # accuracy check then tries no others.
    sizes: Sequence[Mapping[str, int]] = ()


@dataclass(frozen=True)
class Declined:
    """A "no" with its reason. It is false, so `if partitioner.supports(node)` works."""

    reason: str
    # False keeps the core from offering the op's pieces, as when the user said to skip it.
    offer_pieces: bool = True

    def __bool__(self) -> bool:
        return False


@dataclass
class Partition:
    """Nodes that run as one call. No path may leave the group and come back to it."""

    nodes: Sequence[Node]
    spec: DelegationSpec
    # Asks to hold the mutable buffers that these nodes use. The core grants each buffer whose
    # readers and writer are, in every method, in one partition of this backend.
    holds_state: bool = False


@dataclass
class PartitionResult:
    """The partitions, and the reason for each operator left out of them."""

    partitions: list[Partition]
    declined: dict[Node, str] = field(default_factory=dict)
    # Lines for the report.
    notes: list[str] = field(default_factory=list)


class Partitioner:
    """Chooses the nodes that a backend runs. It must not change the graph.

    Set `backend_id` and write `supports`. Override `partition` to group nodes another way.
    """

    backend_id: str = ""
    compile_specs: Sequence[CompileSpec] = ()
    # A backend on the CPU is not offered the pieces of ops that the core has tuned kernels for.
    runs_on_cpu: bool = False
    # See DelegationSpec.fp16 and Partition.holds_state.
    fp16: bool = False
    holds_state: bool = False

    def supports(self, node: Node) -> bool | Declined:
        """Whether the backend runs this node. If not, it may be offered the node's pieces."""
        return Declined("the partitioner did not choose it", offer_pieces=False)

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        """Put the supported nodes into the fewest partitions that have no cycle."""
        from depute.graph import operators

        graph = exported_program.graph
        return self.group(graph, {node: self.supports(node) for node in operators(graph)})

    def group(
        self,
        graph: Graph,
        verdicts: Mapping[Node, bool | Declined],
        leaders: Mapping[Node, Node] | None = None,
    ) -> PartitionResult:
        """Build the result from a verdict for each operator.

        `leaders` ties nodes to a later node, their only user, whose partition they must share.
        """
        from depute.graph import acyclic_groups, only_reshapes

        declined = {
            node: verdict.reason if isinstance(verdict, Declined) else "it is not supported"
            for node, verdict in verdicts.items()
            if not verdict
        }
        accepted = {node for node in verdicts if node not in declined}
        spec = DelegationSpec(self.backend_id, tuple(self.compile_specs), self.fp16)
        partitions = []
        for nodes in acyclic_groups(graph.nodes, accepted, leaders):
            if len(nodes) < len(verdicts) and only_reshapes(nodes):
                declined |= dict.fromkeys(nodes, "it only reshapes, which the runtime does free")
            else:
                partitions.append(Partition(nodes, spec, self.holds_state))
        return PartitionResult(partitions, declined)


@dataclass
class PreprocessResult:
    """A compiled partition."""

    blob: bytes
    # Stored once per file, however many partitions and methods name it. One key must always mean
    # the same bytes. Values are bytes, NumPy arrays or torch tensors.
    named_data: Mapping[str, Any] = field(default_factory=dict)
    # For each handle that the backend puts in its events, the `node.meta["debug_handle"]`s behind.
    debug_handle_map: Mapping[int, Sequence[int]] = field(default_factory=dict)
    # Lines for the report, such as a compiler's estimates. The file holds them too.
    notes: Sequence[str] = ()


class Preprocess:
    """Compiles partitions to blobs.

    A partition is an ExportedProgram of its own. Its user inputs and user outputs are those of the
    run-time call, in order; weights are constants, and buffers that it holds are mutated buffers.
    Either method may raise Unsupported. The core then finds the nodes at fault and offers them to
    the next partitioner.
    """

    # Each edits a partition's graph in place before `preprocess` sees it.
    passes: Sequence[Callable[[Graph], None]] = ()

    def preprocess(
        self, exported_program: ExportedProgram, compile_specs: Sequence[CompileSpec]
    ) -> PreprocessResult:
        """Compile one partition."""
        raise NotImplementedError(f"{type(self).__name__} has no preprocess method")

    def preprocess_all(
        self,
        exported_programs: Mapping[str, Sequence[ExportedProgram]],
        compile_specs: Mapping[str, Sequence[Sequence[CompileSpec]]],
    ) -> dict[str, list[PreprocessResult]]:
        """Compile partitions, given by method. Override it to share work between them.

        An override is called on each partition alone, to find what compiles, and then on all.
        """
        return {
            method: [
                self.preprocess(program, specs)
                for program, specs in zip(programs, compile_specs[method], strict=True)
            ]
            for method, programs in exported_programs.items()
        }
