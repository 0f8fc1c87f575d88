"""A backend's export-time API: a Partitioner chooses nodes, and a Preprocess compiles them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import Graph, Node

_BYTES = (bytes, bytearray, memoryview)
_runtime: ContextVar[str] = ContextVar("runtime", default="depute")


def target_runtime() -> str:
    """Return the runtime that the current export targets: "depute" or "executorch"."""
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
    """A setting that a partitioner passes to `preprocess` and, through the file, to `init`."""

    key: str
    value: bytes

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or not isinstance(self.value, _BYTES):
            raise TypeError(f"{self} needs a str and bytes. Encode the value, as in b'3'")


@dataclass(frozen=True)
class DelegationSpec:
    """Which backend gets a partition, and with what settings."""

    backend_id: str
    compile_specs: Sequence[CompileSpec] = ()
    # Whether fp32 ops are computed in fp16. The accuracy check then uses fp16 tolerances.
    fp16: bool = False
    # If the blob supports only some dynamic sizes, they are listed here, each as a map from symbol
    # names to values. The accuracy check then tries no other sizes.
    sizes: Sequence[Mapping[str, int]] = ()
    # Whether the fp16 hardware has only primitive ops. Norms and attention are then rounded after
    # each step, scalars are fp16 too, and GELU is the tanh approximation. The accuracy check
    # simulates this. Give a list of op overloads if it applies only to those ops.
    unfused: bool | Sequence[Any] = False
    # The chip or device that the blob is for, as the report names it. Empty if any will do.
    chip: str = ""


@dataclass(frozen=True)
class Declined:
    """A partitioner's refusal of a node, with the `reason` for the report. It is falsy."""

    reason: str
    # Whether depute should decompose the op, and ask the partitioner about each part. Use False if
    # the user said to skip the op.
    offer_pieces: bool = True

    def __bool__(self) -> bool:
        return False


@dataclass
class Partition:
    """Nodes that run as one call to a backend. No path may leave the nodes and re-enter them."""

    nodes: Sequence[Node]
    spec: DelegationSpec
    # Whether the backend asks to own the mutable buffers that these nodes use. It gets a buffer
    # only if each method that uses the buffer does so within a single partition of this backend.
    holds_state: bool = False


@dataclass
class PartitionResult:
    """What `Partitioner.partition` returns: partitions, and why each other op was `declined`."""

    partitions: list[Partition]
    declined: dict[Node, str] = field(default_factory=dict)
    # Lines for the report.
    notes: list[str] = field(default_factory=list)


class Partitioner:
    """Chooses the nodes that a backend runs. It must not modify the graph.

    Set `backend_id` and override `supports`. Override `partition` to group nodes differently.
    """

    backend_id: str = ""
    compile_specs: Sequence[CompileSpec] = ()
    # Whether the backend runs on the CPU. If such a backend declines an op for which depute's
    # runtime has an optimized kernel, that kernel runs the op. depute then does not decompose the
    # op to ask the backend about its parts.
    runs_on_cpu: bool = False
    # `group` copies these four to the `DelegationSpec` and `Partition` fields of the same names.
    chip: str = ""
    fp16: bool = False
    unfused: bool | Sequence[Any] = False
    holds_state: bool = False
    # Whether this fp16 backend can compute in fp32 the nodes marked with `meta["needs_fp32"]`. If
    # it cannot, depute leaves those nodes out of the backend's partitions.
    mixed_precision: bool = False
    # Whether the fp16 hardware has no NaN or infinity. If so, export adds run-time checks on the
    # CPU. They check that a partition's inputs are finite, and that no op in it gets an operand
    # that would give NaN or infinity, such as a negative number for `log`.
    finite_only: bool = False
    # Whether export guards each fp16 partition against overflow. The guards run on the CPU at run
    # time, and check that the partition's inputs and results are within fp16's range.
    checks_overflow: bool = True

    def variants(self) -> Mapping[str, Callable[[], Partitioner]]:
        """Map the name of each other supported chip or precision to a factory of its partitioner.

        The conformance suite runs a sample of its cases on each.
        """
        return {}

    def supports(self, node: Node) -> bool | Declined:
        """Return True, or Declined with a reason.

        depute may decompose a declined op, and call this again on each of its parts.
        """
        return Declined("the partitioner did not choose it", offer_pieces=False)

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        """Group the supported nodes into the fewest partitions that form no cycle."""
        from depute.graph import operators

        graph = exported_program.graph
        return self.group(graph, {node: self.supports(node) for node in operators(graph)})

    def group(
        self,
        graph: Graph,
        verdicts: Mapping[Node, bool | Declined],
        leaders: Mapping[Node, Node] | None = None,
    ) -> PartitionResult:
        """Build a PartitionResult for `graph` from the `verdicts` on its operators.

        `leaders` keeps nodes together: it maps a node to its only user, and the node must be in
        that user's partition.
        """
        from depute.graph import acyclic_groups, only_reshapes
        from depute.graph.grouping import computed_from_constants, needing_fp32

        declined = {
            node: verdict.reason if isinstance(verdict, Declined) else "it is not supported"
            for node, verdict in verdicts.items()
            if not verdict
        }
        if self.fp16 and not self.mixed_precision:
            declined |= needing_fp32([node for node in verdicts if node not in declined])
            leaders = {a: b for a, b in (leaders or {}).items() if b not in declined}
        for node in reversed(computed_from_constants(graph.nodes)):
            if verdicts.get(node) and node.users and all(user in declined for user in node.users):
                declined[node] = "it only prepares a constant for an op that was declined"
        accepted = {node for node in verdicts if node not in declined}
        specs = tuple(self.compile_specs)
        spec = DelegationSpec(
            self.backend_id, specs, self.fp16, unfused=self.unfused, chip=str(self.chip)
        )
        partitions = []
        for nodes in acyclic_groups(graph.nodes, accepted, leaders):
            if len(nodes) < len(verdicts) and only_reshapes(nodes):
                declined |= dict.fromkeys(nodes, "it only reshapes, which the runtime does free")
            else:
                partitions.append(Partition(nodes, spec, self.holds_state))
        return PartitionResult(partitions, declined)


@dataclass
class PreprocessResult:
    """A compiled partition. The runtime passes `blob` to the backend's `init`."""

    blob: bytes
    # Data such as weights, stored once in the file however many partitions use it. A key must
    # always mean the same bytes. Values are bytes, NumPy arrays or torch tensors.
    named_data: Mapping[str, Any] = field(default_factory=dict)
    # Maps each handle in the backend's profiling events to its nodes' `meta["debug_handle"]`s.
    debug_handle_map: Mapping[int, Sequence[int]] = field(default_factory=dict)
    # Lines for the report, such as a compiler's estimates. They are saved in the file too.
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not all(
            isinstance(k, str) and not isinstance(x, str) for k, x in self.named_data.items()
        ):
            raise TypeError("named_data must map a str to bytes, an array or a tensor")
        if not all(isinstance(handles, Iterable) for handles in self.debug_handle_map.values()):
            raise TypeError("debug_handle_map must map each handle to a list of handles")
        self.notes = [self.notes] if isinstance(self.notes, str) else self.notes


class Preprocess:
    """Compiles partitions to blobs. Override `preprocess`.

    Each partition is a separate ExportedProgram. Its user inputs and outputs are those of the
    run-time call, in order. Weights appear as constants. A mutable buffer that the backend owns
    appears as a buffer that the program mutates. If compiling raises Unsupported, depute bisects
    the partition to find the nodes at fault, and offers those nodes to the next partitioner.
    """

    # Passes that edit each partition's graph in place, before `preprocess` gets it.
    passes: Sequence[Callable[[Graph], None]] = ()

    def preprocess(
        self, exported_program: ExportedProgram, compile_specs: Sequence[CompileSpec]
    ) -> PreprocessResult:
        """Compile one partition with its partitioner's `compile_specs`, or raise Unsupported."""
        raise NotImplementedError(f"{type(self).__name__} has no preprocess method")

    def preprocess_all(
        self,
        exported_programs: Mapping[str, Sequence[ExportedProgram]],
        compile_specs: Mapping[str, Sequence[Sequence[CompileSpec]]],
    ) -> dict[str, list[PreprocessResult]]:
        """Compile partitions, which are listed by method. Override this to share work among them.

        If you override this, depute first calls it with one partition at a time, to find out which
        partitions can be compiled. It then calls it with all of those together.
        """
        return {
            method: [
                self.preprocess(program, specs)
                for program, specs in zip(programs, compile_specs[method], strict=True)
            ]
            for method, programs in exported_programs.items()
        }
