"""Corrects how torch.export records `self.buffer = value`.

It appends `buffer.copy_(value)` to the graph. But an assignment, unlike a copy, leaves the old
tensor unchanged, may change the dtype or the shape, and can make two buffers the same tensor.
"""

import copy
import dataclasses
from collections.abc import Container

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import TensorArgument
from torch.fx import Graph, GraphModule, Node

from depute._torch import with_parts
from depute.compiler.capture.aliasing import memory_owners, written_arguments
from depute.compiler.diagnostics import refusal
from depute.graph.nodes import outputs, values_of
from depute.graph.sizes import expression, expressions

aten = torch.ops.aten


def _assignments(graph: Graph) -> list[Node]:
    # Only the node's name distinguishes an assignment from a `copy_` that the model calls itself.
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return [node for node in copies if node.name.startswith("copy__default")]


def with_exact_assignments(program: ExportedProgram) -> ExportedProgram:
    """Clone each old value that is still used after an assignment. Refuse what cannot be kept."""
    if not _assignments(program.graph):
        return program
    graph, signature = copy.deepcopy(program.graph), copy.deepcopy(program.graph_signature)
    assignments, owners = _assignments(graph), memory_owners(graph)
    _refuse_inexact(assignments, owners, signature.inputs_to_buffers)
    first, targets = min(assignments), {owners[node.all_input_nodes[0]] for node in assignments}
    late_readers = (*assignments, graph.output_node())
    for old in [node for node in graph.nodes if node < first and owners[node] in targets]:
        readers = [user for user in late_readers if user in old.users and user.args[0] is not old]
        if readers:
            with graph.inserting_before(first):
                clone = graph.call_function(aten.clone.default, (old,))
            clone.meta = {**first.meta, "val": old.meta["val"]}
            old.replace_all_uses_with(clone, readers.__contains__)
    signature.output_specs[:] = [
        dataclasses.replace(spec, arg=TensorArgument(x.name))
        if isinstance(spec.arg, TensorArgument)
        else spec
        for spec, x in zip(signature.output_specs, outputs(graph), strict=True)
    ]
    module = GraphModule(program.graph_module, graph)
    module.meta.update(program.graph_module.meta)
    return with_parts(program, module, signature)


def _refuse_inexact(
    assignments: list[Node], owners: dict[Node, Node], buffer_names: Container[str]
) -> None:
    def place(x: Node) -> tuple[object, ...]:
        return owners[x], expression(x.meta["val"].storage_offset()), expressions(x.meta["val"])

    in_place = {owners[x] for n in owners if n not in assignments for x in written_arguments(n)}
    sources = {n.all_input_nodes[0]: n.all_input_nodes[-1] for n in assignments}
    for node, (buffer, source) in zip(assignments, sources.items(), strict=True):
        old, new = values_of((buffer, source))
        if old.dtype != new.dtype or expressions(old) != expressions(new):
            raise refusal(
                node,
                "the model assigns a value of another dtype or shape to a buffer",
                "Register the buffer with the dtype and the static shape of that value",
            )
        # These buffers are one tensor after the call, so in the next a write would change them all.
        joined = {other for other, value in sources.items() if place(value) == place(source)}
        if owners[source].name in buffer_names and owners[source] not in sources:
            joined.add(owners[source])
        if len(joined) > 1 and not in_place.isdisjoint(map(owners.get, joined)):
            raise refusal(
                node,
                "the model makes two buffers the same tensor, and writes to one of them in place",
                "Assign a `.clone()` of the value",
            )
