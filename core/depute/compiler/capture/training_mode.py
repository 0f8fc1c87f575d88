"""Refuses a model that was left in training mode, whose file would give noisy results."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from depute._torch import OpOverload
from depute.compiler.capture.nested_graphs import nested_graphs
from depute.compiler.diagnostics import where
from depute.errors import ExportError
from depute.graph.nodes import arguments, is_random, op_name


def _operators(program: ExportedProgram) -> list[Node]:
    graphs = (program.graph, *nested_graphs(program.graph_module))
    return [n for g in graphs for n in g.nodes if isinstance(n.target, OpOverload)]


def uses_batch_statistics(node: Node) -> bool:
    """Whether a norm op has running statistics, but normalizes with the batch's instead."""
    if not isinstance(node.target, OpOverload) or "norm" not in op_name(node):
        return False
    given = arguments(node)
    is_active = given.get("training", given.get("use_input_stats", "with_update" in op_name(node)))
    return bool(is_active) and given.get("running_mean") is not None


def _is_active(node: Node) -> bool:
    """Whether an op has a training flag that is switched on."""
    if not is_random(node):
        return uses_batch_statistics(node)
    given = arguments(node)
    return not given.keys().isdisjoint(("train", "training", "dropout_p")) and given.get("p") != 0


def refuse_training_graph(name: str, program: ExportedProgram) -> None:
    """Detect training mode from the ops alone, for a graph whose module is not available."""
    if active := next(filter(_is_active, _operators(program)), None):
        remedy = (
            "Call `model.eval()` before capturing it, or `move_exported_model_to_eval` after "
            "quantization-aware training"
        )
        raise _error(name, active, remedy)


def refuse_training_mode(
    name: str, model: Any, program: ExportedProgram, trace_again: Callable[[], ExportedProgram]
) -> None:
    """Raise ExportError for random ops or batch statistics that eval mode would remove.

    An op that is still there when the model is traced in eval mode is intended, and is allowed.
    """
    if not isinstance(model, torch.nn.Module):
        return refuse_training_graph(name, program)
    training = [module for module in model.modules() if module.training]
    if any(isinstance(module, GraphModule) for module in training):
        return refuse_training_graph(name, program)

    def suspects(captured: ExportedProgram) -> list[Node]:
        # Layers such as stochastic depth use plain random ops, which have no training flag.
        ops = (n for n in _operators(captured) if is_random(n) or uses_batch_statistics(n))
        return [n for n in ops if "dropout" not in op_name(n) or _is_active(n)]

    if not training or not (found := suspects(program)):
        return
    try:
        for module in training:
            module.training = False
        intended = Counter(node.target for node in suspects(trace_again()))
    finally:
        for module in training:
            module.training = True
    extra = Counter(node.target for node in found) - intended
    if active := next((node for node in found if node.target in extra), None):
        raise _error(name, active, "Call `model.eval()` first")


def _error(name: str, node: Node, remedy: str) -> ExportError:
    effect = "draws random numbers" if is_random(node) else "uses each batch's statistics"
    return ExportError(
        f"{name} is in training mode: {op_name(node)} {effect}. {remedy}. If that is what you "
        f"want, give allow_training_mode=True (--allow-training-mode).{where(node)}"
    )
