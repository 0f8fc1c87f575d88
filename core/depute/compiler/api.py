"""depute.export."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from depute.compiler.accuracy import check_accuracy
from depute.compiler.capture import trace
from depute.compiler.choosing import defaults
from depute.compiler.reference import Reference
from depute.compiler.staged import EdgeCompileConfig, to_edge
from depute.errors import ExportError
from depute.program import Program

Model = torch.nn.Module | ExportedProgram


def export(
    model: Model | Mapping[str, Model],
    args: Any = (),
    kwargs: Any = None,
    *,
    partitioners: Any = None,
    dynamic_shapes: Any = None,
    runtime: str = "depute",
    check: bool = True,
) -> Program:
    """Export a model, which is left unchanged.

    `model` is an nn.Module, an ExportedProgram, or a dict of them by method name. With a dict,
    `args`, `kwargs`, `dynamic_shapes` and `partitioners` may each be a dict by method name too.

    `partitioners` lists partitioners or backends' names in order of preference. [] means the
    portable kernels only, None the default backends, and "auto" a choice by cost.

    `runtime="executorch"` uses only what the stock ExecuTorch runtime can run. `check` runs the
    result on the example inputs, and raises AccuracyError unless it gives PyTorch's answer.
    """
    models = dict(model) if isinstance(model, Mapping) else {"forward": model}

    def own(value: Any, name: str) -> Any:
        by_method = isinstance(model, Mapping) and isinstance(value, Mapping)
        return value.get(name) if by_method and value.keys() <= models.keys() else value

    examples = {n: _example(m, own(args, n), own(kwargs, n)) for n, m in models.items()}
    programs = {n: _captured(m, examples[n], own(dynamic_shapes, n)) for n, m in models.items()}
    edge = to_edge(programs, compile_config=EdgeCompileConfig(runtime=runtime))
    lowered = edge.to_backend(defaults() if partitioners is None else partitioners)
    program = lowered.to_executorch()
    if check:
        check_accuracy(program, lowered._methods, Reference(models, programs), examples)
    return program


def _example(model: Any, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    if not isinstance(model, (torch.nn.Module, ExportedProgram)):
        raise ExportError(
            f"got a {type(model).__name__} to export, but an nn.Module or an ExportedProgram was "
            "expected. Wrap a function in a module"
        )
    args = () if args is None else (args,) if isinstance(args, torch.Tensor) else args
    if not isinstance(args, (tuple, list)):
        raise ExportError(
            f"args is a {type(args).__name__}, but a tuple of example inputs was expected, such as "
            "(image,). Keyword inputs go in kwargs"
        )
    if isinstance(model, ExportedProgram) and not args and not kwargs:
        return model.example_inputs
    return tuple(args), dict(kwargs or {})


def _captured(model: Model, example: Any, dynamic_shapes: Any) -> ExportedProgram:
    if not isinstance(model, ExportedProgram):
        return trace(model, *example, dynamic_shapes)
    if dynamic_shapes is not None:
        raise ExportError(
            "an ExportedProgram's shapes are settled. Give dynamic_shapes to torch.export.export, "
            "or give the nn.Module here"
        )
    return model
