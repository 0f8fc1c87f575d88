"""Converts ExportedPrograms to functional graphs in which weights and mutable state are marked."""

import copy
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Graph, Node

from depute._torch import (
    OpOverload,
    has_autocast_rule,
    is_composite,
    saved_guard_sources,
    schema_of,
    storage_id,
    with_graph,
    without_noise,
)
from depute.compiler.capture.aliasing import written_memory
from depute.compiler.capture.assignments import (
    is_assignment,
    with_exact_assignments,
    without_assignments,
)
from depute.compiler.capture.bounds import check_still_dynamic, dynamic_sizes
from depute.compiler.capture.empty_inputs import NONEMPTY_DIMS
from depute.compiler.capture.hooks import functionalizing
from depute.compiler.capture.input_layouts import required_dim_orders
from depute.compiler.capture.nested_graphs import nested_graphs
from depute.compiler.capture.program_inputs import example_inputs, fake_inputs, weights_of
from depute.compiler.diagnostics import refusal
from depute.compiler.ir.method import Method, OwnProgram, import_graph
from depute.errors import ExportError
from depute.graph.guards import guards_of
from depute.graph.nodes import (
    State,
    all_graphs,
    fake_mode_of,
    is_getitem,
    is_number,
    module_of,
    placeholders,
    tensors_of,
)
from depute.graph.sizes import expressions

aten = torch.ops.aten

# Under this key, a graph module's `meta` holds the buffers that quantization turned into constants,
# by name.
FROZEN_BUFFERS = "frozen_buffers"
_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_PURE = ("aten", "quantized_decomposed", "torchao")
_STATE_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def _is_functional(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload):
        return node.op in ("placeholder", "output") or is_getitem(node) or is_number(node)
    if schema_of(op).is_mutable or torch.Tag.maybe_aliasing_or_mutating in op.tags:
        return False
    return op.namespace in _PURE and not (op.is_view and is_composite(op))


def _was_autocast(node: Node) -> bool:
    """Whether an op was traced under an outer `torch.autocast`, which records no casts.

    The only sign is that the op mixes float32 with a 16-bit float. Tracing again inserts the casts
    if autocast is still on, and otherwise corrects the dtypes.
    """
    result = node.meta.get("val")
    if not isinstance(node.target, OpOverload) or not isinstance(result, torch.Tensor):
        return False
    dtypes = {tensor.dtype for used in node.all_input_nodes for tensor in tensors_of(used)}
    dtypes.add(result.dtype)
    is_mixed = torch.float32 in dtypes and not dtypes.isdisjoint((torch.float16, torch.bfloat16))
    return is_mixed and has_autocast_rule(node.target)


def _assume_as_tracing_did(program: ExportedProgram) -> None:
    """Restore tracing's assumption that dynamic sizes are at least 2. torch.export.save loses it.

    Without the assumption, nearly every op that is traced again would add a guard against size 1.
    """
    for size in dynamic_sizes(program.graph).values():
        ranges = size.node.shape_env.var_to_range
        known = ranges.get(size.node.expr)
        if known is not None and known.lower < 2 < known.upper and (size.node.hint or 0) >= 2:
            ranges[size.node.expr] = type(known)(2, known.upper)


def functionalize(program: ExportedProgram) -> ExportedProgram:
    """Remove in-place ops by tracing again. That is slow, so it is skipped if not needed."""
    if isinstance(program, OwnProgram):
        return program
    program = with_exact_assignments(program)
    _assume_as_tracing_did(program)
    plain = (torch.Tensor, torch.nn.Parameter)
    if (
        all(type(weight) in plain for weight in weights_of(program).values())
        and all(map(_is_functional, program.graph.nodes))
        and not any(map(_was_autocast, program.graph.nodes))
    ):
        return program
    varying = dynamic_sizes(program.graph)
    shape_env = fake_mode_of(program.graph).shape_env
    is_dynamic = shape_env is not None and shape_env.backed_var_to_val
    guards = guards_of(shape_env) if is_dynamic else None
    try:
        with without_noise(), functionalizing(guards):
            functional = _with_own_copies(_with_one_name_each(program)).run_decompositions({})
    except Exception as error:
        _refuse_overlap(weights_of(program))
        _refuse_literal_in_body(program.graph_module)
        raise ExportError(
            f"PyTorch cannot make the graph functional: {type(error).__name__}: {error}"
        ) from error
    check_still_dynamic(varying, "one that PyTorch rewrites to remove in-place ops")
    return functional


def _refuse_literal_in_body(module: torch.fx.GraphModule) -> None:
    """Explain PyTorch's failure on a `torch.tensor(...)` that a branch or a loop body creates."""
    for body in nested_graphs(module):
        for node in body.find_nodes(op="call_function", target=aten.lift_fresh_copy.default):
            problem = "PyTorch cannot export a tensor literal inside a branch or a loop"
            raise refusal(node, problem, "Create the tensor outside, or register it as a buffer")


def _with_one_name_each(program: ExportedProgram) -> ExportedProgram:
    """Merge the inputs for a written tensor that has several names, as in a shared module.

    PyTorch cannot remove in-place ops otherwise.
    """
    weights, specs = weights_of(program), program.graph_signature.input_specs
    written = {node.name for node in written_memory(program.graph)}
    names = defaultdict(list)
    for spec in specs:
        if type(weight := weights.get(spec.target or "")) is torch.Tensor:
            names[identity(weight)].append(spec.arg.name)
    groups = (group for group in names.values() if not written.isdisjoint(group))
    if not (merged := {name: group[0] for group in groups for name in group[1:]}):
        return program
    graph = copy.deepcopy(program.graph)
    nodes = {node.name: node for node in placeholders(graph)}
    for name, kept in merged.items():
        nodes[name].replace_all_uses_with(nodes[kept])
        graph.erase_node(nodes[name])
    inputs = [spec for spec in specs if spec.arg.name not in merged]
    return with_graph(
        program, graph, dataclasses.replace(program.graph_signature, input_specs=inputs)
    )


def _with_own_copies(program: ExportedProgram) -> ExportedProgram:
    """Clone the source of each `copy_`.

    Otherwise, if one value is copied into two buffers, functionalization loses one of the writes.
    """
    if not program.graph.find_nodes(op="call_function", target=aten.copy_.default):
        return program
    graph = copy.deepcopy(program.graph)
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        if isinstance(source := node.args[1], Node) and torch.is_tensor(source.meta.get("val")):
            with graph.inserting_before(node):
                node.update_arg(1, clone := graph.call_function(aten.clone.default, (source,)))
            clone.meta = {**node.meta, "val": source.meta["val"]}
    return with_graph(program, graph)


def _refuse_overlap(weights: dict[str, Any]) -> None:
    first: dict[Any, str] = {}
    for name, weight in weights.items():
        if type(weight) is torch.Tensor and weight.layout == torch.strided and weight.numel():
            other = first.setdefault(identity(weight)[0], name)
            if identity(weights[other]) != identity(weight):
                raise _overlap(name, other)


def _overlap(name: Any, other: str) -> ExportError:
    return ExportError(
        f'"{name}" shares memory with the buffer "{other}", and the model writes to it. Register '
        "one buffer, and take the view in `forward`"
    )


def identity(tensor: torch.Tensor) -> tuple[Any, ...]:
    """A key that is equal for identical views of one storage, as when methods share a buffer."""
    place = storage_id(tensor)
    return place, tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), tensor.dtype


def _without_unread_state(programs: Mapping[str, ExportedProgram]) -> dict[str, ExportedProgram]:
    """Remove the assignments to buffers that no method reads, so that they do not become state."""
    keys: dict[Node, Any] = {}
    for program in programs.values():
        weights, specs = weights_of(program), program.graph_signature.input_specs
        for node, spec in zip(placeholders(program.graph), specs, strict=True):
            if spec.kind == InputKind.BUFFER:
                weight = weights[spec.target or ""]
                keys[node] = (
                    storage_id(weight)
                    if type(weight) is torch.Tensor and weight.layout == torch.strided
                    else node
                )
    read = {
        key
        for node, key in keys.items()
        if not all(is_assignment(user) and user.args[0] is node for user in node.users)
    }
    return {
        name: without_assignments(
            program, {x.name for x in placeholders(program.graph) if keys.get(x) not in read}
        )
        for name, program in programs.items()
    }


def _find_state(programs: Mapping[str, ExportedProgram]) -> dict[tuple[Any, ...], State]:
    """The buffers that any method writes."""
    states: dict[tuple[Any, ...], State] = {}
    for method, program in programs.items():
        weights = weights_of(program)
        for spec in program.graph_signature.output_specs:
            if spec.kind in _STATE_WRITES and identity(weights[spec.target or ""]) not in states:
                tensor, name = weights[spec.target or ""], str(spec.target)
                while any(state.name == name for state in states.values()):
                    name = f"{method}.{name}"
                key = identity(tensor)
                states[key] = State(name, tensor.detach().clone(), key, renamed=name != spec.target)
    return states


def _check_frozen_buffers(programs: Mapping[str, ExportedProgram], written: Container[Any]) -> None:
    """Refuse a quantized method that would miss another method's writes to a buffer."""
    for method, program in programs.items():
        for name, buffer in program.graph_module.meta.get(FROZEN_BUFFERS, {}).items():
            if identity(buffer) in written:
                raise ExportError(
                    f'{method} was quantized with the buffer "{name}" as a constant, but another '
                    "method writes that buffer. Use a scheme that needs no calibration, such as "
                    "int8-dynamic, or leave the ops that read it unquantized"
                )


def methods_of(programs: Mapping[str, ExportedProgram]) -> dict[str, Method]:
    """Convert programs to functional graphs, and mark weights, state and debug handles in them."""
    functional = {name: functionalize(x) for name, x in _without_unread_state(programs).items()}
    states = _find_state(functional)
    _check_frozen_buffers(programs, states)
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
        _ranges(program, fake_mode_of(graph).shape_env),
        saved_guard_sources(program),
        example_inputs(program)[0] if program.example_inputs else None,
        required_dim_orders(program),
    )


def _ranges(program: ExportedProgram, shape_env: Any) -> dict[Any, Any]:
    """Each symbol's range. PyTorch gives `Dim.DYNAMIC` a minimum of 2, but in fact accepts 1."""
    ranges = dict(program.range_constraints)
    sizes = dynamic_sizes(program.graph).values()
    for symbol in {s for size in sizes for s in size.node.expr.free_symbols} & ranges.keys():
        sources = shape_env.var_to_sources.get(symbol, ())
        named = any(source.name in shape_env.source_name_to_debug_name for source in sources)
        if ranges[symbol].lower == 2 and not named and guards_of(shape_env).span(symbol)[0] < 2:
            ranges[symbol] = type(ranges[symbol])(1, ranges[symbol].upper)
    inputs = fake_inputs(program)
    places = program.graph_module.meta.get(NONEMPTY_DIMS, ())
    nonempty = {expressions(inputs[index])[dim] for index, dim in places}
    for symbol in (nonempty | _assumed_nonempty(program.graph)) & ranges.keys():
        if ranges[symbol].lower == 0:
            ranges[symbol] = type(ranges[symbol])(1, ranges[symbol].upper)
    return ranges


def _assumed_nonempty(graph: Graph) -> set[Any]:
    """The dynamic sizes that a slice such as `x[:1]` takes a fixed number of elements from."""
    sizes = set()
    for node in graph.find_nodes(op="call_function", target=aten.slice.Tensor):
        pairs = zip(
            expressions(node.args[0].meta["val"]), expressions(node.meta["val"]), strict=True
        )
        sizes |= {before for before, after in pairs if isinstance(after, int) and after > 0}
    return sizes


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
            raise _overlap(spec.target, state.name)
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
        if spec.kind in (*_STATE_WRITES, OutputKind.USER_INPUT_MUTATION):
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
