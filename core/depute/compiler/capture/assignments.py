"""Captures `self.buffer = value`, as a `buffer.copy_(value)` at the end of the graph.

An assignment differs from a copy in three ways, which are corrected or refused here. It leaves the
old tensor unchanged, it may change the dtype or the shape, and it can make two buffers one tensor.
"""

import copy
import dataclasses
from collections import Counter
from collections.abc import Container
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.export.graph_signature import TensorArgument
from torch.fx import Graph, Node

from depute._torch import traced_node, with_graph
from depute.compiler.capture.aliasing import memory_owners, written_arguments
from depute.compiler.diagnostics import refusal
from depute.graph.nodes import outputs, values_of
from depute.graph.sizes import expression, expressions

aten = torch.ops.aten


@dataclasses.dataclass
class _Assignment:
    old: Node | None
    new: Node | None
    is_roots: bool
    # Whether another buffer holds the same tensor at the start.
    is_shared: bool


class AssignmentRecorder:
    """Replaces torch.export's recorder, which silently drops assignments in submodules."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        # Keyed by the id of the module's `__dict__`, which tracing's wrapper of a module shares.
        self._found: dict[tuple[int, str], _Assignment] = {}
        held = (x for m in root.modules() for _, x in m.named_buffers("", False, False))
        self._holders = Counter(map(id, held))
        self._hook = nn.modules.module.register_module_buffer_registration_hook(self._record)

    def _record(self, module: nn.Module, name: str, value: Any) -> None:
        if value is not (old := getattr(module, name, None)):
            is_roots, is_shared = vars(module) is vars(self._root), self._holders[id(old)] > 1
            first = _Assignment(traced_node(old), None, is_roots, is_shared)
            self._found.setdefault((id(vars(module)), name), first).new = traced_node(value)

    def remove(self) -> None:
        """Stop recording, and append the assignments to the graph, unless tracing failed."""
        self._hook.remove()
        for found in self._found.values():
            if found.old and found.new and found.old.graph.find_nodes(op="output"):
                _append(found, found.old, found.new)


def _append(found: _Assignment, old: Node, new: Node) -> None:
    graph, owners = old.graph, memory_owners(old.graph)
    buffer = owners[old]
    # A submodule's buffer that starts as None or changes its shape is usually a cache. It is left
    # out, and verification refuses the model if that changes an answer.
    if buffer.op != "placeholder" or not (found.is_roots or _fits(old, new)):
        return
    if _view(old, owners) == _view(new, owners):
        return
    with graph.inserting_before(graph.output_node()):
        node = graph.call_function(aten.copy_.default, (buffer, new))
    node.meta = {"nn_module_stack": {}, **new.meta}
    if found.is_shared:
        problem = "the model assigns to a buffer that starts as the same tensor as another buffer"
        raise refusal(node, problem, "Register a `.clone()` for each")


def _view(x: Node, owners: dict[Node, Node]) -> tuple[object, ...]:
    """A key that is equal for identical views of the same memory."""
    value = x.meta["val"]
    place = (expression(n) for n in (value.storage_offset(), *value.stride()))
    return owners[x], value.dtype, expressions(value), *place


def _fits(buffer: Node, value: Node) -> bool:
    old, new = values_of((buffer, value))
    return bool(old.dtype == new.dtype and expressions(old) == expressions(new))


def is_assignment(node: Node) -> bool:
    # Only the node's name distinguishes an assignment from a `copy_` that the model calls itself.
    return node.target is aten.copy_.default and node.name.startswith("copy__default")


def _assignments(graph: Graph) -> list[Node]:
    return list(filter(is_assignment, graph.nodes))


def without_assignments(program: ExportedProgram, buffers: Container[str]) -> ExportedProgram:
    """Remove the assignments to these buffers, which are named as the graph's inputs."""
    if not any(node.all_input_nodes[0].name in buffers for node in _assignments(program.graph)):
        return program
    graph = copy.deepcopy(program.graph)
    for node in _assignments(graph):
        if node.all_input_nodes[0].name in buffers:
            graph.erase_node(node)
    return with_graph(program, graph)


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
    return with_graph(program, graph, signature)


def _refuse_inexact(
    assignments: list[Node], owners: dict[Node, Node], buffer_names: Container[str]
) -> None:
    in_place = {owners[x] for n in owners if n not in assignments for x in written_arguments(n)}
    sources = {n.all_input_nodes[0]: n.all_input_nodes[-1] for n in assignments}
    for node in assignments:
        buffer, source = node.all_input_nodes[0], node.all_input_nodes[-1]
        if sources[buffer] is not source:
            problem = "the model assigns different values to two buffers that start as one tensor"
            raise refusal(node, problem, "Register a `.clone()` for each")
        if not _fits(buffer, source):
            raise refusal(
                node,
                "the model assigns a value of another dtype or shape to a buffer",
                "Register the buffer with the dtype and the static shape of that value",
            )
        # These buffers are one tensor after the call, so a later write would change them all.
        joined = {
            other
            for other, value in sources.items()
            if _view(value, owners) == _view(source, owners)
        }
        if owners[source].name in buffer_names and owners[source] not in sources:
            joined.add(owners[source])
        if len(joined) > 1 and not in_place.isdisjoint(map(owners.get, joined)):
            raise refusal(
                node,
                "the model makes two buffers the same tensor, and writes to one of them in place",
                "Assign a `.clone()` of the value",
            )
