"""`depute.export` and `depute.lower_module`: capture, lower, write and verify in one call."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from torch.export import ExportedProgram

from depute.compiler.capture.buffers import identity
from depute.compiler.capture.lowered_module import LoweredModule
from depute.compiler.capture.model import Model, captured, collector_paused, example_of
from depute.compiler.capture.torch_export import repeats_a_tensor
from depute.compiler.configs import EdgeCompileConfig
from depute.compiler.ir.method import Method
from depute.compiler.locking import exclusive
from depute.compiler.lowering import partitioning
from depute.compiler.staged import EdgeProgramManager, to_edge
from depute.errors import AccuracyError
from depute.graph.nodes import state_of
from depute.partitioners import NoFallback
from depute.program import Program
from depute.report import all_unchecked
from depute.verify.check import Verification
from depute.verify.loss import Baseline

_log = logging.getLogger("depute")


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
    min_snr_db: float | None = None,
    allow_training_mode: bool = False,
) -> Program:
    """Export a model, which is left unchanged.

    `model` is an nn.Module, an ExportedProgram, or a dict of them by method name. With a dict,
    `args`, `kwargs`, `dynamic_shapes` and `partitioners` may each be a dict by method name too.

    `partitioners` lists partitioners or backends' names in order of preference. [] means the
    portable kernels only, None the default backends, and "auto" a choice by cost.

    `runtime="executorch"` uses only what ExecuTorch's own runtime can run. Each of
    `constant_methods` becomes a method that takes nothing and returns the given value.

    `check` runs the result on the example inputs, and raises AccuracyError unless it gives the
    model's answer. Where precision was lowered, each output must keep a signal-to-noise ratio of
    `min_snr_db` against the float model. The default is the value given to `depute.quantize`, or
    else 10 dB.

    Active dropout and batch statistics are an error, unless `allow_training_mode` is set.
    """
    config = EdgeCompileConfig(runtime=runtime, allow_training_mode=allow_training_mode)
    settings = partitioners, dynamic_shapes, config, check, constant_methods, min_snr_db
    return _export(model, args, kwargs, *settings)[0]


class _WholeModule(NoFallback):
    """Refuses any op that the backend did not take, even one with a fast built-in kernel."""

    _allows_tuned = False


def lower_module(
    model: Model, args: Any = (), kwargs: Any = None, *, partitioner: Any, check: bool = True
) -> LoweredModule:
    """Compile a whole module for one backend. Raises ExportError if the backend declines any op.

    The result is an nn.Module that runs the compiled blob. Exporting a larger model that contains
    the result stores the blob unchanged. The result's `program` attribute holds this module alone.
    """
    partitioners = [partitioner, _WholeModule()]
    program, edge = _export(model, args, kwargs, partitioners, None, EdgeCompileConfig(), check)
    return LoweredModule(edge._methods["forward"], program)


@exclusive
def _export(
    model: Any,
    args: Any,
    kwargs: Any,
    partitioners: Any,
    dynamic_shapes: Any,
    config: EdgeCompileConfig,
    check: bool,
    constants: Any = None,
    floor_db: float | None = None,
) -> tuple[Program, EdgeProgramManager]:
    models = dict(model) if isinstance(model, Mapping) else {"forward": model}

    def for_method(value: Any, name: str) -> Any:
        by_method = isinstance(model, Mapping) and isinstance(value, Mapping)
        return value.get(name) if by_method and value.keys() <= models.keys() else value

    examples = {
        n: example_of(m, for_method(args, n), for_method(kwargs, n)) for n, m in models.items()
    }
    _log.info("capturing the graph")
    with collector_paused():
        programs = {}
        for name, each in models.items():
            # A model with a Baseline comes from `depute.quantize`, which has already checked it for
            # training mode.
            allowed = config.allow_training_mode or bool(Baseline.of(each))
            programs[name] = captured(
                name, each, examples[name], for_method(dynamic_shapes, name), allowed
            )
        # `captured` has checked the modules for training mode, so `to_edge` need not.
        accepted = EdgeCompileConfig(runtime=config.runtime, allow_training_mode=True)
        whole = to_edge(programs, constants, accepted)
    lists = whole._partitioner_lists(partitioners)
    in_fp32: frozenset[int] = frozenset()
    while True:
        _log.info("partitioning and compiling")
        edge = whole._lowered(lists, in_fp32)
        _log.info("planning memory and writing")
        program = edge.to_executorch()
        if not check:
            program.report.unchecked = all_unchecked("was turned off by check=False")
            break
        _log.info("comparing with PyTorch")
        verification = Verification(program, edge._methods, models, programs, examples, floor_db)
        try:
            verification.run()
            break
        except AccuracyError as error:
            # If fp16 caused the error, export once more with the affected ops kept in fp32.
            if in_fp32 or error.check == "capture":
                raise
            in_fp32 = verification.ops_needing_fp32()
            if not in_fp32 and error.check == "lowering":
                in_fp32 = partitioning.composites_in_fp16(whole._methods, lists)
            if not in_fp32:
                raise
    for name, method in edge._methods.items():
        program.report.notes += _cautions(name, models[name], method)
    program.report.notes += _unshared_buffers(programs, whole._methods)
    return program, edge


def _unshared_buffers(
    programs: Mapping[str, ExportedProgram], methods: Mapping[str, Method]
) -> Iterator[str]:
    """Notes on the buffers that have the name of another method's mutable buffer, but not its data.

    That happens when each method is loaded from its own .pt2 file.
    """
    states = (state_of(node) for method in methods.values() for node in method.graph.nodes)
    written = {(state.name, state.initial.shape): state.identity for state in states if state}
    for method, program in programs.items():
        for name, buffer in program.named_buffers():
            if (key := written.get((name, buffer.shape))) and key != identity(buffer):
                yield (
                    f"{method}.{name} is not shared with the buffer of its name in another method, "
                    "as they are two tensors. To share it, capture both methods from one module"
                )


def _cautions(name: str, model: Model, method: Method) -> Iterator[str]:
    """Notes on likely mistakes that comparing with PyTorch cannot detect."""
    unused = [given for node, given in method.input_names().items() if not node.users]
    if unused and isinstance(model, ExportedProgram) and repeats_a_tensor(model.example_inputs):
        yield (
            f"{name} ignores its input {unused[0]}, as torch.export does when one tensor is given "
            "for two inputs. Capture it with a separate tensor for each"
        )
