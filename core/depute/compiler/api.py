"""depute.export."""

import contextlib
import gc
import logging
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import torch
from torch.export import ExportedProgram

from depute.compiler.accuracy import check_accuracy
from depute.compiler.exporting import repeats_a_tensor, trace
from depute.compiler.lowered import LoweredModule
from depute.compiler.method import Method
from depute.compiler.reference import Reference
from depute.compiler.staged import EdgeCompileConfig, EdgeProgramManager, to_edge
from depute.compiler.tolerance import all_nodes
from depute.errors import ExportError
from depute.graph import state_of
from depute.partitioners import NoFallback
from depute.program import Program

_log = logging.getLogger("depute")

Model: TypeAlias = torch.nn.Module | ExportedProgram


def export(
    model: Model | Mapping[str, Model],
    args: Any = (),
    kwargs: Any = None,
    *,
    partitioners: Any = None,
    dynamic_shapes: Any = None,
    runtime: str = "depute",
    check: bool = True,
    constant_methods: Mapping[str, Any] | None = None,
) -> Program:
    """Export a model, which is left unchanged.

    `model` is an nn.Module, an ExportedProgram, or a dict of them by method name. With a dict,
    `args`, `kwargs`, `dynamic_shapes` and `partitioners` may each be a dict by method name too.

    `partitioners` lists partitioners or backends' names in order of preference. [] means the
    portable kernels only, None the default backends, and "auto" a choice by cost.

    `runtime="executorch"` uses only what the stock ExecuTorch runtime can run. `check` runs the
    result on the example inputs, and raises AccuracyError unless it gives PyTorch's answer. Each
    of `constant_methods` becomes a method that takes nothing and returns the given value.
    """
    settings = partitioners, dynamic_shapes, runtime, check, constant_methods
    return _export(model, args, kwargs, *settings)[0]


def lower_module(
    model: Model, args: Any = (), kwargs: Any = None, *, partitioner: Any, check: bool = True
) -> LoweredModule:
    """Hand a whole module to a backend, or raise ExportError with the ops that it declines.

    The result is an nn.Module that runs the compiled blob. Use it inside a larger model, and that
    model's export holds the blob as it is. Its `program` is the module alone.
    """
    partitioners = [partitioner, NoFallback()]
    program, edge = _export(model, args, kwargs, partitioners, None, "depute", check)
    return LoweredModule(edge._methods["forward"], program)


def _export(
    model: Any,
    args: Any,
    kwargs: Any,
    partitioners: Any,
    dynamic_shapes: Any,
    runtime: str,
    check: bool,
    constants: Any = None,
) -> tuple[Program, EdgeProgramManager]:
    models = dict(model) if isinstance(model, Mapping) else {"forward": model}

    def own(value: Any, name: str) -> Any:
        by_method = isinstance(model, Mapping) and isinstance(value, Mapping)
        return value.get(name) if by_method and value.keys() <= models.keys() else value

    examples = {n: _example(m, own(args, n), own(kwargs, n)) for n, m in models.items()}
    _log.info("capturing the graph")
    with _collector_paused():
        programs = {n: _captured(m, examples[n], own(dynamic_shapes, n)) for n, m in models.items()}
        edge = to_edge(programs, constants, EdgeCompileConfig(runtime=runtime))
    _log.info("partitioning and compiling")
    edge = edge.to_backend(partitioners)
    _log.info("planning memory and writing")
    program = edge.to_executorch()
    if check:
        _log.info("comparing with PyTorch")
        check_accuracy(program, edge._methods, Reference(models, programs), examples)
    for name, method in edge._methods.items():
        program.report.notes += _cautions(name, models[name], method)
    return program, edge


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Tracing makes millions of objects that last, and searching them takes a tenth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _cautions(name: str, model: Model, method: Method) -> Iterator[str]:
    """Likely mistakes that the accuracy check cannot see."""
    ops = " ".join(str(node.target) for node in all_nodes(method.graph))
    if getattr(model, "training", False) and ("dropout" in ops or "norm_legit_functional" in ops):
        yield (
            f"{name} was exported in training mode, with dropout or batch statistics. Call "
            "`model.eval()` first, unless that was meant"
        )
    for state in filter(None, map(state_of, method.graph.nodes)):
        if state.renamed:
            yield (
                f"{state.name} is not shared with the buffer of its name in another method, as "
                "they are two tensors. To share it, capture both methods from one module"
            )
    unused = [own for node, own in method.input_names().items() if not node.users]
    if unused and isinstance(model, ExportedProgram) and repeats_a_tensor(model.example_inputs):
        yield (
            f"{name} ignores its input {unused[0]}, as torch.export does when one tensor is given "
            "for two inputs. Capture it with a separate tensor for each"
        )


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
        return trace(model, example[0], example[1], dynamic_shapes)
    if dynamic_shapes is not None:
        raise ExportError(
            "an ExportedProgram's shapes are settled. Give dynamic_shapes to torch.export.export, "
            "or give the nn.Module here"
        )
    return model
