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


class AssignmentRecorder:
    """Replaces torch.export's recorder, which silently drops assignments in submodules."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        # For each assigned buffer: its first value's node, its last value's node, and whether it
        # is the root module's. Tracing may wrap a module, so the key uses the module's dict.
        self._found: dict[tuple[int, str], tuple[Node | None, Node | None, bool]] = {}
        held = (x for m in root.modules() for _, x in m.named_buffers("", False, False))
        # How many attributes hold each buffer's tensor.
        self._holders = Counter(map(id, held))
        self._hook = nn.modules.module.register_module_buffer_registration_hook(self._record)

    def _record(self, module: nn.Module, name: str, value: Any) -> None:
        key, old = (id(vars(module)), name), getattr(module, name, None)
        if value is not old:
            first = self._found[key][0] if key in self._found else traced_node(old)
            if first and key not in self._found and self._holders[id(old)] > 1:
                raise RuntimeError(
                    f'the model assigns to the buffer "{name}", which starts as the same tensor as '
                    "another buffer. Register a `.clone()` for each"
                )
            self._found[key] = first, traced_node(value), vars(module) is vars(self._root)

    def remove(self) -> None:
        """Stop recording, and append the assignments to the graph."""
        self._hook.remove()
        for old, new, is_root in self._found.values():
            # A submodule's buffer that starts as None or changes its shape is usually a cache. It
            # is left out, and verification refuses the model if that changes an answer.
            if old is None or new is None or not (is_root or _fits(old, new)):
                continue
            buffer = memory_owners(old.graph)[old]
            if buffer.op == "placeholder":
                with old.graph.inserting_before(old.graph.output_node()):
                    node = old.graph.call_function(aten.copy_.default, (buffer, new))
                node.meta = {"nn_module_stack": {}, **new.meta}


def _fits(buffer: Node, value: Node) -> bool:
    old, new = values_of((buffer, value))
    return bool(old.dtype == new.dtype and expressions(old) == expressions(new))


def is_assignment(node: Node) -> bool:
    # Only the node's name distinguishes an assignment from a `copy_` that the model calls itself.
    return node.target is aten.copy_.default and node.name.startswith("copy__default")


def _assignments(graph: Graph) -> list[Node]:
    return list(filter(is_assignment, graph.nodes))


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
    def place(x: Node) -> tuple[object, ...]:
        return owners[x], expression(x.meta["val"].storage_offset()), expressions(x.meta["val"])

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
