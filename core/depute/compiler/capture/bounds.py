"""Finds an upper bound for every dynamic size, because memory is planned for the largest shapes."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

from depute.compiler.diagnostics import refusal
from depute.compiler.ir.method import Method
from depute.errors import ExportError
from depute.format import schema
from depute.graph.nodes import (
    all_graphs,
    arguments,
    constant_of,
    fake_mode_of,
    first_argument,
    placeholders,
    tensors_of,
)
from depute.graph.sizes import expression, linear_in, upper_bound

aten = torch.ops.aten

_REPEATS = (aten.repeat_interleave.Tensor, aten.repeat_interleave.self_Tensor)
_CLAMPS = (aten.clamp, aten.clamp_min, aten.clamp_max)
# Ops that only select, convert or round values. An integer upper bound on the input's values also
# holds for the result.
_KEEP_BOUND = (
    *(aten._to_copy, aten.round, aten.floor, aten.ceil, aten.trunc, aten.relu),
    *(aten.view, aten.squeeze, aten.unsqueeze, aten.select, aten.slice, aten.expand),
)


def check_bounds(method: Method) -> None:
    """Raise ExportError at the first node that has a size with no upper bound."""
    if shape_env := fake_mode_of(method.graph).shape_env:
        for symbol, declared in method.ranges.items():
            known = shape_env.var_to_range.get(symbol)
            if known is not None and known.lower <= declared.upper < known.upper:
                shape_env.var_to_range[symbol] = type(known)(known.lower, declared.upper)
    _check_inputs(method)
    for graph in all_graphs(method.graph):
        for node in graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
            _bound_by_check(node)
        for node in graph.nodes:
            if node.target in _REPEATS:
                _bound_repeats(node)
            for tensor in tensors_of(node):
                largest_sizes(node, tensor)


def _bound_by_check(check: Node) -> None:
    """Bound `n` from a check such as `4 * n <= 30`. PyTorch handles only the form `n <= 30`."""
    test: Any = check.args[0].meta["val"] if isinstance(check.args[0], Node) else None
    relation = expression(test)
    if getattr(relation, "rel_op", "") not in ("<", "<=", ">", ">="):
        return
    linear = linear_in(relation.lts - relation.gts + int(len(relation.rel_op) == 1))
    if linear and linear[1] > 1 and test.node.shape_env.is_unbacked_symint(linear[0]):
        symbol, scale, offset = linear
        _limit(test.node.shape_env, symbol, -offset // scale)


def _limit(shape_env: Any, symbol: Any, upper: int) -> None:
    known = shape_env.var_to_range[symbol]
    if known.lower <= (upper := max(upper, 2)) < known.upper:
        shape_env.var_to_range[symbol] = type(known)(known.lower, upper)


def _bound_repeats(node: Node) -> None:
    """Bound the size of `repeat_interleave`, if its counts are constant, clamped or checked."""
    unbounded = [size for size in node.meta["val"].shape if upper_bound(size) is None]
    if not unbounded:
        return
    given = arguments(node)
    repeats, source = given["repeats"], given.get("self", given["repeats"]).meta["val"]
    count = upper_bound(source.numel() if given.get("dim") is None else source.shape[given["dim"]])
    most = _largest_value(repeats)
    totals = [] if most is None or count is None else [count * most]
    # A single repeat count is broadcast to every element, so its sum is not the output size.
    if expression(repeats.meta["val"].numel()) != 1:
        constant = constant_of(repeats)
        totals += _checked(repeats, aten.sum) if constant is None else [int(constant.sum())]
    if not totals or not expression(unbounded[0]).is_Symbol:
        raise refusal(
            node,
            "the repeats' total depends on their values, so it has no upper bound, and memory is "
            "planned for the largest size",
            "Bound it after the call with `torch._check(result.shape[dim] <= N)`, clamp the "
            "repeats with `repeats.clamp(max=N)`, or give `output_size=` if the total is fixed",
        )
    _limit(unbounded[0].node.shape_env, expression(unbounded[0]), min(totals))


def _checked(node: Node, reduction: Any) -> list[int]:
    """The upper bounds that `torch._check` put on a reduction, such as `node.sum().item()`."""
    reduced = [
        user for user in node.users if getattr(user.target, "overloadpacket", None) is reduction
    ]
    items = [item.meta["val"] for user in reduced if len(user.args) == 1 for item in user.users]
    bounds = [upper_bound(item) for item in items if isinstance(item, torch.SymInt)]
    return [bound for bound in bounds if bound is not None]


def _largest_value(node: Node) -> int | None:
    """An integer upper bound on a tensor's values, or None if the graph does not show one."""
    if (constant := constant_of(node)) is not None:
        return math.ceil(constant.max()) if constant.numel() else 0
    if node.meta["val"].dtype == torch.bool:
        return 1
    if checked := _checked(node, aten.max):
        return min(checked)
    if getattr(node.target, "overloadpacket", None) not in (*_KEEP_BOUND, *_CLAMPS):
        return None
    given = arguments(node)
    low, high = given.get("min"), given.get("max")
    if isinstance(low, Node) or isinstance(high, Node):
        return None
    limits = [_largest_value(first_argument(node)), None if high is None else math.ceil(high)]
    known = [limit for limit in limits if limit is not None]
    return max(min(known), math.ceil(low or 0)) if known else None


def _check_inputs(method: Method) -> None:
    for node, name in method.input_names().items():
        for tensor in tensors_of(node):
            for dim, size in enumerate(tensor.shape):
                if upper_bound(size) is None:
                    raise ExportError(
                        f'dimension {dim} of the input "{name}" has no upper bound, and memory '
                        "is planned for the largest size. Give it one in dynamic_shapes, such as "
                        f'{{{dim}: torch.export.Dim("{name}_{dim}", max=1024)}}'
                    )


def largest_sizes(node: Node, tensor: torch.Tensor) -> list[int]:
    sizes = []
    for dim, size in enumerate(tensor.shape):
        bound = upper_bound(size)
        if bound is None or bound > schema.MAX_SIZE:
            problem = "has no upper bound" if bound is None else f"may be as large as {bound}"
            raise refusal(
                node,
                f"dimension {dim} of its result, {size}, {problem}, and a file must plan for a "
                f"largest size, of at most {schema.MAX_SIZE}",
                "Bound it in the model with `torch._check(size <= N)`, or give the inputs smaller "
                "bounds in dynamic_shapes",
            )
        sizes.append(max(bound, 0))
    return sizes


def dynamic_sizes(graph: Graph) -> dict[str, Any]:
    """The inputs' dynamic sizes, each keyed by a description for error messages."""
    return {
        f'dimension {dim} of the input "{node.name}"': size
        for node in placeholders(graph)
        for tensor in tensors_of(node)
        for dim, size in enumerate(tensor.shape)
        if not isinstance(expression(size), int)
    }


def check_still_dynamic(sizes: dict[str, Any], culprit: str) -> None:
    """Raise ExportError if tracing has silently specialized one of `sizes` to a constant."""
    for name, size in sizes.items():
        if isinstance(fixed := expression(size), int):
            raise ExportError(
                f"{name} is dynamic, but one op works only if it is {fixed}. Make it static, or "
                f"replace that op with others. The op is {culprit}"
            )
