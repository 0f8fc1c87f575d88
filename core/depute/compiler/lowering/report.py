"""Builds the export report: each partition, and each op that fell back to a portable kernel."""

from collections import Counter
from collections.abc import Mapping

from depute.compiler.ir.delegate import Delegate, all_nodes
from depute.compiler.ir.method import Method
from depute.graph.costs import flops_of
from depute.graph.nodes import (
    all_graphs,
    fallback_reason,
    is_operator,
    is_tuned,
    module_of,
    op_name,
    operators,
    source_of,
)
from depute.report import Fallback, Partition, Report, TunedOp


def build_report(methods: Mapping[str, Method]) -> Report:
    report = Report()
    for name, method in methods.items():
        for node in (node for graph in all_graphs(method.graph) for node in graph.nodes):
            report.notes += node.meta.get("notes", ())
            if isinstance(node.target, Delegate):
                plugin, inside = node.target.plugin, operators(node.target.graph)
                ops, flops = list(map(op_name, inside)), sum(map(flops_of, inside))
                chip = node.target.spec.chip
                report.partitions.append(
                    Partition(plugin.name, ops, name, plugin.level, flops, chip)
                )
                report.notes += node.target.result.notes
            elif is_tuned(node):
                report.tuned.append(TunedOp(op_name(node), name, flops_of(node)))
            elif is_operator(node):
                where = module_of(node), source_of(node), name
                fallback = Fallback(op_name(node), fallback_reason(node), *where, flops_of(node))
                report.fallbacks.append(fallback)
    nodes = (node for method in methods.values() for node in all_nodes(method.graph))
    if kept := Counter(node.meta["needs_fp32"] for node in nodes if "kept_in_fp32" in node.meta):
        listed = (f"{count} op{'s' * (count > 1)} for {why}" for why, count in kept.items())
        report.notes.append(f"Kept in fp32: {'; '.join(listed)}")
    return report
