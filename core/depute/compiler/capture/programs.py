"""Converts ExportedPrograms to the compiler's methods, with weights and mutable state marked."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Graph, Node

from depute._torch import (
    saved_guard_sources,
)
from depute.compiler.capture.buffers import (
    STATE_WRITES,
    check_frozen_buffers,
    find_state,
    identity,
    overlap_error,
    without_unread_state,
)
from depute.compiler.capture.functional import functionalize
from depute.compiler.capture.input_layouts import required_dim_orders
from depute.compiler.capture.program_inputs import example_inputs, weights_of
from depute.compiler.capture.size_ranges import size_ranges
from depute.compiler.ir.method import Method, import_graph
from depute.errors import ExportError
from depute.graph.nodes import (
    State,
    all_graphs,
    fake_mode_of,
    module_of,
    placeholders,
)

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def methods_of(programs: Mapping[str, ExportedProgram]) -> dict[str, Method]:
    """Convert programs to functional graphs, and mark weights, state and debug handles in them."""
    functional = {name: functionalize(x) for name, x in without_unread_state(programs).items()}
    states = find_state(functional)
    check_frozen_buffers(programs, states)
    handles = itertools.count(1)
    methods = {}
    for name, program in functional.items():
        graph = import_graph(program.graph_module)
        _mark_inputs(graph, program, states)
        _mark_outputs(graph, program)
        counters: dict[Any, Any] = defaultdict(itertools.count)
        for inner in all_graphs(graph):
            for node in inner.nodes:
                if node.op == "call_function":
                    index = next(counters[module_of(node), node.target])
                    node.meta.update(
                        debug_handle=next(handles), origin=node.target, call_index=index
                    )
        methods[name] = method_of(graph, programs[name])
    return methods


def method_of(graph: Graph, program: ExportedProgram) -> Method:
    """Wrap a graph made from `program` as a Method with the program's signature and ranges."""
    return Method(
        graph,
        program.call_spec.in_spec,
        program.call_spec.out_spec,
        _argument_names(program),
        size_ranges(program, fake_mode_of(graph).shape_env),
        saved_guard_sources(program),
        example_inputs(program)[0] if program.example_inputs else None,
        required_dim_orders(program),
    )


def _mark_inputs(graph: Graph, program: ExportedProgram, states: dict[Any, State]) -> None:
    weights = weights_of(program)
    written = {key[0]: state for key, state in states.items()}
    seen: dict[State, Node] = {}
    specs = program.graph_signature.input_specs
    # import_graph has inserted lifted constants before the program's own inputs.
    nodes = placeholders(graph)
    for node, spec in zip(nodes[len(nodes) - len(specs) :], specs, strict=True):
        node.meta.pop("constant", None)
        if spec.kind == InputKind.USER_INPUT:
            if isinstance(spec.arg, ConstantArgument):
                node.meta["val"] = spec.arg.value
            continue
        if spec.kind not in _WEIGHTS:
            raise ExportError(
                f'the model needs "{spec.target or node.name}", a {spec.kind.name.lower()}, which '
                "a file cannot hold. Remove script objects and side effects, such as printing"
            )
        tensor = weights[spec.target or ""].detach()
        if tensor.device.type != "cpu" or tensor.layout != torch.strided:
            raise ExportError(
                f'"{spec.target}" is a {tensor.layout} tensor on {tensor.device}, but weights must '
                'be dense and on the CPU. Use `model.to("cpu")` or `to_dense()`'
            )
        if state := states.get(identity(tensor)):
            node.meta["state"] = state
            if seen.setdefault(state, node) is not node:
                node.replace_all_uses_with(seen[state])
        elif node.users and (state := written.get(identity(tensor)[0])):
            raise overlap_error(spec.target, state.name)
        else:
            # Backends convert weights to NumPy, which refuses a tensor with the lazy negation bit.
            node.meta.update(constant=tensor.resolve_neg(), declared=(spec.kind, spec.target))


def _mark_outputs(graph: Graph, program: ExportedProgram) -> None:
    specs = program.graph_signature.input_specs
    nodes = placeholders(graph)[::-1]
    by_target = {
        (spec.kind == InputKind.USER_INPUT, spec.target or spec.arg.name): node
        for node, spec in zip(nodes, reversed(specs), strict=False)
    }
    first = {node.meta["state"]: node for node in nodes if "state" in node.meta}
    output = graph.output_node()
    written: dict[str, Any] = {}
    results = []
    values: Any = output.args[0]
    for value, spec in zip(values, program.graph_signature.output_specs, strict=True):
        if spec.kind in (*STATE_WRITES, OutputKind.USER_INPUT_MUTATION):
            node = by_target[spec.kind == OutputKind.USER_INPUT_MUTATION, str(spec.target)]
            written[first.get(node.meta.get("state"), node).name] = value
        elif spec.kind == OutputKind.USER_OUTPUT:
            results.append(value)
        else:
            raise ExportError(
                f"the program has a {spec.kind.name.lower()} output. Export the forward graph alone"
            )
    output.args = ((*written.values(), *results),)
    output.meta["writes"] = tuple(written)


def _argument_names(program: ExportedProgram) -> list[str]:
    spec: Any = program.call_spec.in_spec
    args, kwargs = spec.child(0), spec.child(1)
    call = program.module_call_graph[0].signature
    known = list(call.forward_arg_names or ()) if call else []
    positional = [known[i] if i < len(known) else f"arg{i}" for i in range(args.num_children)]
    return [*positional, *kwargs.context]
