"""Validates the model and example inputs given to `export` or `quantize`, and captures them."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from torch.export import ExportedProgram

from depute.compiler.capture.snapshot import preserved
from depute.compiler.capture.torch_export import trace
from depute.compiler.capture.training_mode import refuse_training_mode
from depute.errors import ExportError

Model: TypeAlias = torch.nn.Module | ExportedProgram
Example: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]


def example_of(model: Any, args: Any, kwargs: Any) -> Example | None:
    """The example inputs as (args, kwargs). None for an ExportedProgram that has none."""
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


def captured(
    name: str, model: Model, example: Any, dynamic_shapes: Any, allow_training_mode: bool
) -> ExportedProgram:
    def traced() -> ExportedProgram:
        # Tracing runs the model's Python code, which may count calls or cache fake tensors.
        with preserved([model]), collector_paused():
            return trace(model, example[0], example[1], dynamic_shapes)

    if isinstance(model, ExportedProgram) and dynamic_shapes is not None:
        raise ExportError(
            "an ExportedProgram's shapes are settled. Give dynamic_shapes to torch.export.export, "
            "or give the nn.Module here"
        )
    program = model if isinstance(model, ExportedProgram) else traced()
    if not allow_training_mode:
        refuse_training_mode(name, model, program, traced)
    return program


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would otherwise take a tenth of the time of tracing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
