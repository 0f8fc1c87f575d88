"""Partitioners that limit what another partitioner takes, or forbid falling back."""

from collections.abc import Iterable
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from depute import plugins
from depute.errors import ExportError
from depute.graph import acyclic_groups, module_of, op_name, operators, source_of
from depute.graph.nodes import all_graphs, fallback_reason, is_tuned, with_getitems
from depute.graph.quantization import (
    conversion_leaders,
    is_conversion,
    ops_around,
    with_conversions,
)
from depute.graph.views import alias_offset
from depute.partitioners.selection import Selection, module_names
from depute.plugins import Declined, Partition, Partitioner, PartitionResult

_MOST_LISTED = 10


class Wrapper(Partitioner):
    def __init__(self, partitioner: Partitioner | str) -> None:
        self.inner = plugins.partitioner(partitioner)
        self.backend_id, self.runs_on_cpu = self.inner.backend_id, self.inner.runs_on_cpu
        self.fp16, self.mixed_precision = self.inner.fp16, self.inner.mixed_precision
        self.unfused, self.chip = self.inner.unfused, self.inner.chip
        self.finite_only, self.checks_overflow = self.inner.finite_only, self.inner.checks_overflow

    def supports(self, node: Node) -> bool | Declined:
        return self.inner.supports(node)


class Restrict(Wrapper):
    """Limits a partitioner, or a backend given by name.

    A module is a class with its subclasses, or a name as in `named_modules()`. It includes its
    submodules. An op is an overload, a packet, or a name such as "aten.add.Tensor" or "add". A
    partition with fewer than `min_ops` ops, not counting reshapes, is left to the next partitioner.
    """

    def __init__(
        self,
        partitioner: Partitioner | str,
        *,
        only_modules: Iterable[str | type] | None = None,
        skip_modules: Iterable[str | type] = (),
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
        min_ops: int = 1,
    ) -> None:
        super().__init__(partitioner)
        self._min_ops = min_ops
        self._selection = Selection(
            only_ops=only_ops,
            skip_ops=skip_ops,
            only_modules=only_modules,
            skip_modules=skip_modules,
        )

    def supports(self, node: Node) -> bool | Declined:
        return self._selection.allows(node) and self.inner.supports(node)

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result = self.inner.partition(exported_program)
        position = {node: i for i, node in enumerate(operators(exported_program.graph))}
        for node in position:
            if isinstance(verdict := self._selection.allows(node), Declined):
                # Decline a quantized op with its quantize and dequantize nodes, so the next backend
                # gets them all. `node` may also be the ReLU between such an op and its quantize.
                ops = [node] if is_conversion(node) else ops_around(node)
                for whole in map(with_conversions, ops):
                    if node in whole:
                        result.declined |= dict.fromkeys(whole, verdict.reason)
        kept = []
        for partition in result.partitions:
            nodes = sorted(filter(position.__contains__, partition.nodes), key=position.__getitem__)
            allowed = {node for node in nodes if node not in result.declined}
            for group in acyclic_groups(with_getitems(nodes), allowed, conversion_leaders(allowed)):
                count = sum(alias_offset(node) is None for node in group)
                if count >= self._min_ops or len(group) == len(nodes) >= self._min_ops == 1:
                    kept.append(Partition(group, partition.spec, partition.holds_state))
                else:
                    reason = f"its partition has {count} ops, and min_ops is {self._min_ops}"
                    result.declined |= dict.fromkeys(group, reason)
        return PartitionResult(kept, result.declined, result.notes + self._unseen(exported_program))

    def _unseen(self, program: ExportedProgram) -> list[str]:
        if program.graph.output_node().meta.get("is_body"):
            return []
        nodes = (node for graph in all_graphs(program.graph) for node in graph.nodes)
        seen = {name for node in nodes for name in module_names(node)}
        unseen = (name for name, matches in self._selection.modules.items() if not matches & seen)
        return [f'Restrict: no op is in the module "{name}"' for name in sorted(unseen)]


class NoFallback(Partitioner):
    """Strict mode. As the last partitioner in a list, it raises an error if any op is left over.

    Reshapes that cost nothing at run time are still allowed. So are the few ops that depute adds to
    bring an attention mask into fp16's range.
    """

    _allows_tuned = True

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        nodes = [x for x in operators(exported_program.graph) if "narrows_mask" not in x.meta]
        nodes = [node for node in nodes if not (self._allows_tuned and is_tuned(node))]
        left = [node for node in nodes if alias_offset(node) is None]
        if not left:
            return PartitionResult([], dict.fromkeys(nodes, "it only reshapes"))
        lines = [
            f"  {op_name(node)}: {fallback_reason(node)}"
            + (f"\n    in the module {module_of(node)}" if module_of(node) else "")
            + (f"\n    at {source_of(node)}" if source_of(node) else "")
            for node in left[:_MOST_LISTED]
        ]
        raise ExportError(
            f"{len(left)} of the ops would fall back to the portable kernels, which strict mode "
            "forbids. Add a backend that has them, or change the model:\n"
            + "\n".join(lines)
            + f"\n  ... and {len(left) - _MOST_LISTED} more" * (len(left) > _MOST_LISTED)
        )
