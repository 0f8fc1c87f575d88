"""Choosing among backends by the time that each would take to run a partition."""

import functools
import math
from collections.abc import Iterable, Sequence

from torch.export import ExportedProgram
from torch.fx import Node

from depute import plugins
from depute.errors import BackendError
from depute.graph import acyclic_groups, constant_of, op_name
from depute.graph.costs import bytes_of, flops_of
from depute.graph.nodes import with_getitems
from depute.partitioners.wrappers import Wrapper
from depute.plugins import Cost, Partitioner, PartitionResult
from depute.report import MeasuredNote

_PORTABLE = "portable"
# The approximate speed of the runtime's built-in (portable) kernels on two laptop CPU cores.
_PORTABLE_COST = Cost(gflops=60, memory_gbps=10)


def auto(
    candidates: Iterable[Partitioner | str] | None = None, *, measure: bool = False
) -> list[Partitioner]:
    """Return a partitioner list in which a backend takes a partition only if it is the fastest.

    The candidates default to the installed backends that run natively here. Times are estimated
    from each plugin's declared `Cost`. With `measure`, or if a plugin declares no cost, each
    partition is compiled and timed on this machine instead. The report's notes give the figures.
    """
    if candidates is None:
        candidates = _native_backends()
    elif isinstance(candidates, str):
        candidates = [candidates]
    found = [plugins.partitioner(candidate) for candidate in candidates]
    costs = {partitioner: plugins.find(partitioner.backend_id).cost for partitioner in found}
    found.sort(key=lambda partitioner: -(costs[partitioner] or _PORTABLE_COST).gflops)
    return [_ByCost(partitioner, found[i + 1 :], measure) for i, partitioner in enumerate(found)]


def _native_backends() -> list[str]:
    from depute.runtime.adapter import why_not_runnable

    def usable(info: plugins.BackendInfo) -> bool:
        if plugins.target_runtime() == "executorch" and not info.executorch_ids:
            return False
        try:
            is_native = info.level == "native" and not why_not_runnable(info)
            return is_native and info.load("partitioner")
        except BackendError:
            return False

    return [name for name, info in plugins.installed().items() if usable(info)]


class _ByCost(Wrapper):
    def __init__(self, inner: Partitioner, rivals: Sequence[Partitioner], measure: bool) -> None:
        super().__init__(inner)
        self.options: dict[str, Partitioner] = {}
        for number, p in enumerate((inner, *rivals), 1):
            name = plugins.find(p.backend_id).name
            self.options[f"{name} #{number}" if name in self.options else name] = p
        self.costs = {name: plugins.find(p.backend_id).cost for name, p in self.options.items()}
        self.measure = measure or None in self.costs.values()

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result = self.inner.partition(exported_program)
        this_backend, kept = next(iter(self.options)), []
        for partition in result.partitions:
            nodes = sorted(partition.nodes)
            measured, figures = self._figures(nodes)
            how = "measured with crossings" if measured else "estimated"
            best = min(figures, key=lambda name: sum(figures[name]))
            shown = ", ".join(f"{name} {_shown(*figure)}" for name, figure in figures.items())
            verdict = f"{how}: {shown}"
            what = f"{len(nodes)} ops from {op_name(nodes[0])}"
            note = f"auto: {what}, {verdict}; {best} is fastest"
            result.notes.append(MeasuredNote(note) if measured else note)
            if best == this_backend:
                kept.append(partition)
            else:
                reason = how if measured else verdict
                result.declined |= dict.fromkeys(nodes, f"{best} is faster ({reason})")
        return PartitionResult(kept, result.declined, result.notes)

    def _figures(self, nodes: list[Node]) -> tuple[bool, dict[str, tuple[float, float]]]:
        """Return whether the times were measured, and each backend's times in seconds.

        Each backend has two times: that of the computation, and that of calls and data transfers.
        """
        if self.measure:
            from depute.compiler.standalone import time_nodes

            lists = {name: [p] for name, p in self.options.items()}
            lists[_PORTABLE] = []
            times = {name: time_nodes(nodes, choice) for name, choice in lists.items()}
            if any(map(math.isfinite, times.values())):
                return True, {name: (t, 0.0) for name, t in times.items()}
        figures = {
            name: _estimate(nodes, p, self.costs[name] or _PORTABLE_COST, p is self.inner)
            for name, p in self.options.items()
        }
        return False, figures | {_PORTABLE: (_work(nodes, _PORTABLE_COST), 0.0)}


def _shown(work: float, transfers: float) -> str:
    if not math.isfinite(work):
        return "fails"
    total = f"{1e3 * (work + transfers):.3g} ms"
    return f"{total} ({1e3 * transfers:.2g} crossing)" if transfers else total


def _estimate(
    nodes: list[Node], partitioner: Partitioner, cost: Cost, takes_all: bool
) -> tuple[float, float]:
    taken = {node for node in nodes if takes_all or partitioner.supports(node)}
    groups = acyclic_groups(with_getitems(nodes), taken)
    work = _work(taken, cost) + _work(set(nodes) - taken, _PORTABLE_COST)
    return work, sum(map(functools.partial(_transfer_time, cost), groups))


def _work(nodes: Iterable[Node], cost: Cost) -> float:
    """Estimate seconds with a roofline model: each op is compute-bound or memory-bound."""
    return math.fsum(
        max(flops / cost.gflops, sum(map(bytes_of, (n, *n.all_input_nodes))) / cost.memory_gbps)
        for n in nodes
        if (flops := flops_of(n))
    ) / 1e9  # fmt: skip


def _transfer_time(cost: Cost, nodes: list[Node]) -> float:
    inside = set(with_getitems(nodes))
    entering = {u for n in inside for u in n.all_input_nodes if constant_of(u) is None} - inside
    leaving = [node for node in inside if not inside.issuperset(node.users)]
    moved = sum(map(bytes_of, (*entering, *leaving)))
    return cost.call_us / 1e6 + moved / cost.transfer_gbps / 1e9
