"""Tracing one op's decomposition into a small graph."""

import contextlib
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols
from torch.fx.node import map_aggregate

from depute._torch import (
    FunctionalTensorMode,
    OpOverload,
    dispatch_functionalize,
    enable_python_dispatcher,
    no_autocast,
    no_torch_function,
    replace_symbol,
    schema_of,
    trace_graph,
)
from depute.compiler.capture.hooks import tracing_ops
from depute.compiler.ir.method import form, import_graph
from depute.compiler.passes.normalize import normalize
from depute.graph.guards import guards_of
from depute.graph.nodes import (
    arguments,
    fake_mode_of,
    fake_tensor,
    is_getitem,
    is_number,
    leaves,
    outputs,
    source_of,
    split_arguments,
)
from depute.graph.sizes import expression, expressions


class NotApplicable(Exception):
    """The decomposition does not cover this case, so the next one should be tried."""


def signature(node: Node) -> tuple[Any, ...]:
    """A hashable key that is equal for nodes that decompose in the same way."""
    inputs = node.all_input_nodes

    def leaf(value: Any) -> Any:
        if isinstance(value, Node):
            return inputs.index(value), form(value.meta["val"])
        return form(value)

    given = map_aggregate(tuple(arguments(node).values()), leaf)
    return node.target, _hashable(given)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, (list, tuple)) else value


def trace(node: Node, decomposition: Callable[..., Any], own: bool, may_guard: bool) -> Graph:
    """Trace a decomposition to a graph that takes the node's input nodes and gives its results.

    `own` says that the decomposition is depute's rather than PyTorch's. Unless `may_guard` is set,
    tracing fails if the decomposition holds for only some dynamic sizes.
    """
    inputs = node.all_input_nodes
    mode = fake_mode_of(node.graph)

    def function(*values: Any) -> Any:
        lookup = dict(zip(inputs, values, strict=True))
        given = split_arguments(node.target, arguments(node)) if own else (node.args, node.kwargs)
        args, kwargs = _plain(given, lookup)
        # Turn off __torch_function__. With it, the tracer would record a call of PyTorch's
        # decomposition as the very op that is being decomposed.
        with no_torch_function():
            results = decomposition(*args, **kwargs)
        if results is NotImplemented:
            raise NotApplicable
        return leaves(results)

    def run(traced: Callable[..., Any], pre_dispatch: bool) -> GraphModule:
        values = [
            fake_tensor(mode, v.shape, v.dtype) if isinstance(v, torch.Tensor) else v
            for v in (used.meta["val"] for used in inputs)
        ]
        return trace_graph(traced, values, pre_dispatch)

    with contextlib.ExitStack() as stack:
        for context in (mode, torch.no_grad(), no_autocast(), enable_python_dispatcher()):
            stack.enter_context(context)
        if mode.shape_env and free_symbols([used.meta["val"] for used in inputs]):
            stack.enter_context(tracing_ops(guards := guards_of(mode.shape_env)))
            stack.enter_context(guards.replaying(node.meta.get("origin"), lambda: source_of(node)))
            if not may_guard:
                stack.enter_context(guards.general_paths())
        if mode.shape_env and not may_guard:
            stack.enter_context(mode.shape_env.error_on_new_guards())
        # Pre-dispatch tracing keeps high-level ops, but cannot remove in-place writes. If there are
        # any, trace again with functionalization.
        module = run(function, pre_dispatch=True)
        if not all(map(_is_pure, module.graph.nodes)):
            module = run(dispatch_functionalize(function, FunctionalTensorMode()), False)
    graph = import_graph(module)
    normalize(graph)
    _check_results(node, graph)
    return graph


def _plain(value: Any, lookup: dict[Node, Any]) -> Any:
    """Replace nodes with their values, and FX's immutable lists with ordinary ones."""
    if isinstance(value, Node):
        return lookup[value]
    if isinstance(value, dict):
        return {key: _plain(item, lookup) for key, item in value.items()}
    return [_plain(item, lookup) for item in value] if isinstance(value, (list, tuple)) else value


def _is_pure(node: Node) -> bool:
    if node.op != "call_function" or is_getitem(node) or is_number(node):
        return True
    op = node.target
    if not isinstance(op, OpOverload):
        return False
    hidden = torch.Tag.maybe_aliasing_or_mutating in op.tags and "norm" in op.__name__
    return not schema_of(op).is_mutable and not hidden


def _check_results(node: Node, graph: Graph) -> None:
    expected, found = leaves(node.meta["val"]), outputs(graph)
    single = not isinstance(node.meta["val"], (list, tuple))
    used: list[Any] = [0] if single else [user.args[1] for user in node.users]
    for index in used:
        want = expected[index]
        if not isinstance(want, torch.Tensor):
            continue
        got = found[index].meta["val"] if isinstance(found[index], Node) else None
        same = got is not None and (got.dtype, got.dim()) == (want.dtype, want.dim())
        if not same or any(
            isinstance(a, int) and isinstance(b, int) and a != b
            for a, b in zip(expressions(got), expressions(want), strict=True)
        ):
            raise NotApplicable
        _share_symbols(got, want, free_symbols([used.meta["val"] for used in node.all_input_nodes]))


def _share_symbols(got: Any, want: Any, known: Any) -> None:
    """Replace the decomposition's new symbols for data-dependent sizes with the original op's.

    Only the original symbol carries the upper bound that the model declared.
    """
    for new, old in zip(got.shape, want.shape, strict=True):
        symbol = expression(new)
        is_fresh = getattr(symbol, "is_Symbol", False) and free_unbacked_symbols(new)
        if is_fresh and symbol not in known and symbol not in free_symbols(old):
            replace_symbol(new.node.shape_env, symbol, sympy.sympify(expression(old)), "decomposed")
