"""Runs the user's graph passes, and restores the metadata that the compiler needs after each."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from depute._torch import HigherOrderOperator, is_erased
from depute.compiler.capture.bounds import check_bounds
from depute.compiler.diagnostics import describe
from depute.compiler.ir.delegate import Delegate
from depute.compiler.ir.method import Method, form, import_graph
from depute.compiler.passes.constant_folding import fold_constants
from depute.compiler.passes.edge_dialect import uses_edge_ops
from depute.compiler.passes.normalize import normalize
from depute.errors import ExportError
from depute.graph.nodes import (
    all_graphs,
    dense,
    fake_mode_of,
    inherit,
    is_getitem,
    is_operator,
    outputs,
    placeholders,
    values_of,
)


def run_passes(method: Method, passes: Iterable[Callable[..., Any]]) -> Method:
    for edit in passes:
        name = getattr(edit, "__name__", type(edit).__name__)
        if uses_edge_ops(edit):
            raise ExportError(
                f"the pass {name} refers to ExecuTorch's edge ops, which depute does not use. "
                "Replace exir_ops.edge.aten with torch.ops.aten, and print the graph to see its ops"
            )
        module = method.exported_program().graph_module
        before = {node: (node.target, node.args, node.kwargs) for node in _nodes(module)}
        inputs = placeholders(module.graph)
        result = edit(module)
        result = getattr(result, "graph_module", module if result is None else result)
        if not isinstance(result, GraphModule):
            raise ExportError(
                f"the pass {name} returned a {type(result).__name__}. Return a GraphModule, a "
                "PassResult, or None after editing in place"
            )
        for node in _nodes(result):
            node.meta["edited"] = before.get(node) != (node.target, node.args, node.kwargs)
        graph = import_graph(result)
        _restore_interface(graph, inputs, method.graph, name)
        for inner in all_graphs(graph):
            _refresh_values(inner, name)
        normalize(graph)
        method = dataclasses.replace(method, graph=graph)
        check_bounds(method)
        fold_constants(graph)
    return method


def _nodes(root: GraphModule) -> list[Any]:
    return [n for m in root.modules() if isinstance(m, GraphModule) for n in m.graph.nodes]


def _restore_interface(graph: Graph, old_inputs: list[Any], old: Graph, name: str) -> None:
    """Copy the old inputs' and outputs' metadata, which is lost if a pass re-traces the graph."""
    inputs = placeholders(graph)
    marked = [node for node in inputs if "constant" in node.meta]
    if len(marked) >= sum("constant" in node.meta and not is_erased(node) for node in old_inputs):
        inputs = [node for node in inputs if "constant" not in node.meta]
        old_inputs = [node for node in old_inputs if "constant" not in node.meta]
    else:
        inputs = inputs[len(marked) :]
    if len(inputs) != len(old_inputs) or len(outputs(graph)) != len(outputs(old)):
        raise ExportError(
            f"the pass {name} changed the number of inputs or outputs. Change the model instead; "
            "for a new weight, use depute.graph.add_constant"
        )
    for node, old_node in zip(inputs, old_inputs, strict=True):
        node.meta.update(old_node.meta)
    names = {old_node.name: node.name for node, old_node in zip(inputs, old_inputs, strict=True)}
    written = old.output_node().meta.get("writes", ())
    graph.output_node().meta["writes"] = tuple(names[buffer] for buffer in written)


def _refresh_values(graph: Graph, name: str) -> None:
    """Infer the fake values of new and edited nodes, and of nodes whose inputs' shapes changed."""
    changed: set[Any] = set()
    mode = fake_mode_of(graph)
    for node in graph.nodes:
        edited = node.meta.pop("edited", False) or not changed.isdisjoint(node.all_input_nodes)
        if node.op in ("call_method", "call_module"):
            raise ExportError(f"the pass {name} added {node.format_node()}. Use torch.ops only")
        if node.op != "call_function" or not edited:
            continue
        if isinstance(node.target, (Delegate, HigherOrderOperator)):
            continue
        old = node.meta.get("val")
        if free_unbacked_symbols(old) and is_operator(node):
            continue  # running it again would invent a new symbol for the same size
        try:
            with mode, torch.no_grad():
                value = node.target(*values_of(node.args), **values_of(node.kwargs))
        except Exception as error:
            raise ExportError(f"after the pass {name}, {describe(node)} fails: {error}") from error
        node.meta["val"] = dense(value)
        if not (is_operator(node) or is_getitem(node)) and isinstance(value, torch.Tensor):
            raise ExportError(
                f"the pass {name} added a call of {node.target}. Use an overload, such as "
                "torch.ops.aten.add.Tensor"
            )
        if "debug_handle" not in node.meta and node.users:
            inherit(node, next(iter(node.users)))
        node.meta["origin"] = node.target
        if form(old) != form(value):
            changed.add(node)
