"""Calls torch.export on the user's model, with depute's hooks, and explains its errors."""

import traceback
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ConstraintViolationError

from depute._torch import pytree, without_partial_graph
from depute.compiler.capture.body_modules import name_modules_in_bodies
from depute.compiler.capture.caught_errors import CAUGHT_AT, caught_at
from depute.compiler.capture.declared_shapes import violation
from depute.compiler.capture.empty_inputs import NONEMPTY_DIMS, dims_wrong_when_empty
from depute.compiler.capture.hooks import Capturing
from depute.compiler.capture.inherited_guards import inherit_guards, inherited_shapes, rules_of
from depute.compiler.capture.input_layouts import required_dim_orders
from depute.compiler.capture.stride_use import (
    body_depends_on_strides,
    depends_on_strides,
    may_have_gaps,
    padding_guards,
)
from depute.errors import ExportError
from depute.graph.guards import NOT_USERS, Cause, Guards
from depute.graph.nodes import source_of


def trace(
    model: torch.nn.Module,
    args: Any,
    kwargs: Any,
    dynamic_shapes: Any,
    made_from: ExportedProgram | None = None,
) -> ExportedProgram:
    """Capture a model.

    If the model is a rewritten graph of an earlier capture, give that program as `made_from`. Its
    guards are then copied, because the graph lacks the Python branches that produced them.
    """
    # If one tensor is given for two inputs, torch.export ignores one input, so clone duplicates.
    if repeats_a_tensor((args, kwargs)):
        seen: dict[int, torch.Tensor] = {}
        args, kwargs = pytree.tree_map_only(
            torch.Tensor,
            lambda x: x.clone() if id(x) in seen else seen.setdefault(id(x), x),
            (args, kwargs),
        )
    earlier = None
    if made_from is not None:
        earlier = rules_of(made_from)
        dynamic_shapes = inherited_shapes(made_from, args, kwargs, dynamic_shapes)

    def traced(guards: Guards, inputs: list[Any], module: torch.fx.GraphModule) -> None:
        graph = module.graph
        written = capturing.skipped_copies.written(graph)
        depends = depends_on_strides(graph) or body_depends_on_strides(module)
        if depends or any(may_have_gaps(x, guards) for x in written):
            for guard, cause in guards.dropped.items():
                guards.record(guard, cause)
            for guard, node in padding_guards(graph):
                guards.record(guard, Cause(source_of(node), node.target))
        if earlier is not None:
            inherit_guards(guards, inputs, earlier)

    capturing = Capturing(_user_frames, traced)
    try:
        with capturing, without_partial_graph():
            program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    except ExportError:
        raise
    except Exception as error:
        is_violation = capturing.is_checking or isinstance(error, ConstraintViolationError)
        explained = violation(capturing.guards, error) if is_violation else None
        raise explained or ExportError(
            f"torch.export cannot capture {type(model).__name__}: {type(error).__name__}: {error}"
            f"{_raised_at(error)}"
        ) from error
    program.graph_module.meta[CAUGHT_AT] = caught_at(capturing.value_errors)
    name_modules_in_bodies(program, model)
    written = capturing.skipped_copies.written(program.graph)
    is_at_risk = capturing.read_strides or bool(written)
    required_dim_orders(program, model, made_from, is_at_risk, capturing.body_read_strides)
    program.graph_module.meta[NONEMPTY_DIMS] = (
        list(dims_wrong_when_empty(program, model))
        if made_from is None
        else made_from.graph_module.meta.get(NONEMPTY_DIMS, [])
    )
    return program


def repeats_a_tensor(inputs: Any) -> bool:
    tensors = [id(x) for x in pytree.tree_leaves(inputs) if isinstance(x, torch.Tensor)]
    return len(set(tensors)) < len(tensors)


def _is_users(frame: traceback.FrameSummary) -> bool:
    return not frame.filename.startswith(NOT_USERS)


def _user_frames(stack: traceback.StackSummary) -> traceback.StackSummary:
    """The frames of the model's `forward` methods and of the helper functions that they call."""
    start = next((i for i, frame in enumerate(stack) if frame.filename == __file__), 0)
    kept = [frame for frame in stack[start:] if frame.name == "forward" or _is_users(frame)]
    return traceback.StackSummary.from_list(kept)


def _raised_at(error: Exception) -> str:
    frames = list(filter(_is_users, traceback.extract_tb(error.__traceback__)))
    return f"\n  at {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
