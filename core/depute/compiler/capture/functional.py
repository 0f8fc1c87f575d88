"""Makes an ExportedProgram functional, which means that no op in it writes to a tensor."""

import copy
import dataclasses
from collections import defaultdict
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from depute._torch import (
    OpOverload,
    has_autocast_rule,
    is_composite,
    pytree,
    schema_of,
    with_graph,
    with_parts,
    without_noise,
)
from depute.compiler.capture.aliasing import written_memory
from depute.compiler.capture.assignments import (
    with_exact_assignments,
)
from depute.compiler.capture.bounds import check_still_dynamic, dynamic_sizes
from depute.compiler.capture.buffers import identity, refuse_overlap
from depute.compiler.capture.hooks import functionalizing
from depute.compiler.capture.nested_graphs import nested_graphs
from depute.compiler.capture.program_inputs import weights_of
from depute.compiler.diagnostics import refusal
from depute.compiler.ir.method import OwnProgram
from depute.errors import ExportError
from depute.graph.guards import guards_of
from depute.graph.nodes import (
    fake_mode_of,
    is_getitem,
    is_number,
    placeholders,
    tensors_of,
)

aten = torch.ops.aten

_PURE = ("aten", "quantized_decomposed", "torchao")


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
            functional = _traced_again(_with_own_copies(_with_one_name_each(program)))
    except Exception as error:
        refuse_overlap(weights_of(program))
        _refuse_literal_in_body(program.graph_module)
        raise ExportError(
            f"PyTorch cannot make the graph functional: {type(error).__name__}: {error}"
        ) from error
    check_still_dynamic(varying, "one that PyTorch rewrites to remove in-place ops")
    return functional


def _traced_again(program: ExportedProgram) -> ExportedProgram:
    """Call `run_decompositions`, with flat inputs or outputs if they include an object.

    PyTorch would rebuild such an object while tracing, and that runs its constructor, which may
    create tensors. The caches of transformers do.
    """
    own: Any = program.module_call_graph[0].signature
    flat: dict[str, Any] = {}
    if _has_objects(own.in_spec):
        flat["in_spec"] = pytree.tree_structure(((0,) * own.in_spec.num_leaves, {}))
        flat["forward_arg_names"] = None
    if _has_objects(own.out_spec):
        flat["out_spec"] = pytree.tree_structure((0,) * own.out_spec.num_leaves)
    flattened = _with_call(program, flat)
    flattened.example_inputs = None if "in_spec" in flat else program.example_inputs
    nested = {name: getattr(own, name) for name in flat}
    functional = _with_call(flattened.run_decompositions({}), nested)
    functional.example_inputs = program.example_inputs
    return functional


def _has_objects(spec: Any) -> bool:
    return spec.type not in (None, tuple, list, dict) or any(map(_has_objects, spec.children()))


def _with_call(program: ExportedProgram, changes: dict[str, Any]) -> ExportedProgram:
    """A copy with changes to the signature that says how its inputs and outputs nest."""
    root, *others = program.module_call_graph
    own: Any = root.signature
    root = dataclasses.replace(root, signature=dataclasses.replace(own, **changes))
    return with_parts(program, program.graph_module, calls=[root, *others])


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
