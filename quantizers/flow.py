"""depute.quantize: capture, annotate, calibrate, convert."""

import functools
import itertools
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule

from depute._torch import pytree
from depute.compiler.capture.assignments import with_exact_assignments
from depute.compiler.capture.functional import functionalize
from depute.compiler.capture.model import captured, example_of
from depute.compiler.capture.torch_export import trace
from depute.compiler.ir.interpreter import copies
from depute.compiler.locking import exclusive
from depute.compiler.passes.constant_folding import one_thread
from depute.errors import Error, ExportError
from depute.graph.sizes import expression
from depute.quantizers import observers
from depute.quantizers._torchao import ComposableQuantizer, convert_pt2e, prepare_pt2e
from depute.quantizers.attributes import attribute
from depute.quantizers.batch_norm import fold_batch_norms, use_in_torchao
from depute.quantizers.calibrated import Calibrated
from depute.quantizers.calibration import Inputs
from depute.quantizers.capture_check import check_prepared
from depute.quantizers.correction import correct_biases, mean_inputs
from depute.quantizers.joins import mark_uneven_joins
from depute.quantizers.lists import check_settings, quantizer_list
from depute.quantizers.mutation import has_hidden_writes, loosen_views, remove_in_place_ops
from depute.quantizers.samples import SampleLog
from depute.quantizers.sensitivity import Sensitivity, measured_values, with_only
from depute.quantizers.state import State
from depute.report import Agreement
from depute.verify.loss import Samples
from depute.verify.reference import Answer, Reference, seeded
from depute.verify.trials import Trial, flatten_example

_log = logging.getLogger("depute")

# How many samples are run before calibration, to measure the inputs of ops such as `cat`.
_SAMPLES_FOR_JOINS = 4


def quantize(
    model: torch.nn.Module | ExportedProgram,
    args: Any = (),
    kwargs: Any = None,
    *,
    quantizer: Any,
    calibration: Any = None,
    dynamic_shapes: Any = None,
    min_snr_db: float | None = None,
    allow_training_mode: bool = False,
) -> ExportedProgram:
    """Quantize a model, which is left unchanged, for `depute.export`.

    `quantizer` is a torchao Quantizer; a backend's name, for its default scheme; "BACKEND:SCHEME";
    or a list of those, in which earlier ones have priority. Static schemes need `calibration`: an
    iterable of input tuples, an .npz file, or a folder of images.

    Each output must keep a signal-to-noise ratio of `min_snr_db`, by default 10 dB, against the
    float model. If it does not, as few layers as needed stay in floating point.
    """
    calibrated = calibrate(
        model,
        args,
        kwargs,
        quantizer=quantizer,
        calibration=calibration,
        dynamic_shapes=dynamic_shapes,
        allow_training_mode=allow_training_mode,
    )
    if min_snr_db is not None:
        calibrated.meet(min_snr_db)
    return calibrated.exported_program()


@exclusive
def calibrate(
    model: torch.nn.Module | ExportedProgram,
    args: Any = (),
    kwargs: Any = None,
    *,
    quantizer: Any,
    calibration: Any = None,
    dynamic_shapes: Any = None,
    allow_training_mode: bool = False,
) -> Calibrated:
    """Capture and calibrate a model as `depute.quantize` does, and stop before converting it.

    The result gives an accuracy report, and then the quantized program.
    """
    quantizers = quantizer_list(quantizer)
    if not isinstance(model, (torch.nn.Module, ExportedProgram)):
        raise ExportError(f"got a {type(model).__name__} to quantize, not an nn.Module")
    args, kwargs = example_of(model, args, kwargs) or ((), {})
    _log.info("capturing the graph to quantize")
    if isinstance(model, ExportedProgram):
        program = captured("forward", model, None, None, allow_training_mode)
        dynamic_shapes = dynamic_shapes or _dynamic_shapes(model, args, kwargs)
    else:
        program = captured("forward", model, (args, kwargs), dynamic_shapes, allow_training_mode)
    flat = flatten_example("forward", program.call_spec.in_spec, (args, kwargs))
    args, kwargs = pytree.tree_unflatten(flat, program.call_spec.in_spec)
    inputs = Inputs(args, kwargs, _input_names(program))
    data = iter([flat] if calibration is None else inputs.samples(calibration))

    module = _editable(program)
    check_settings(module.graph, quantizers)
    state = State(module)
    read = {node.target for node in module.graph.find_nodes(op="get_attr") if node.users}
    buffers = {k: x for k, x in module.named_buffers(remove_duplicate=False) if k in read}
    fold_batch_norms(module)
    measured = measured_values(module)
    if calibration is not None:
        first = [copies(sample) for sample in itertools.islice(data, _SAMPLES_FOR_JOINS)]
        # Ignore a bad sample here. Calibration reports it below, with its index.
        with one_thread(), seeded(), suppress(Exception):
            mark_uneven_joins(module, first)
        state.reset()
        data = itertools.chain(first, data)
    use_in_torchao()
    with _quiet():
        prepared = prepare_pt2e(module, _Composed(quantizers))
    is_static = _needs_calibration(prepared, calibration)
    _log.info("calibrating")
    log = SampleLog()
    with one_thread() if is_static else nullcontext():
        converted = _converted(prepared, data, inputs, log, state.reset)

    def retrace(graph_module: GraphModule) -> ExportedProgram:
        return trace(graph_module, args, kwargs, dynamic_shapes, made_from=program)

    _log.info("comparing with PyTorch")
    reference = Reference({"forward": model}, {"forward": program}, state.initial_values())
    agreement, answer = _check_unrounded(reference, converted, flat, inputs.spec, retrace, state)
    sets = [Samples("the example", [copies(flat)], [list(answer)])]
    if calibration is not None and not _same_samples(log.kept, [flat]):
        answers = reference.separate_answers([Trial("forward", sample) for sample in log.kept])
        name = f"{len(log.kept)} calibration sample{'s' * (len(log.kept) > 1)}"
        sets.insert(0, Samples(name, log.kept, [list(each) for each in answers]))
    return Calibrated(
        Sensitivity(converted, sets, measured, state.reset),
        sets,
        agreement,
        inputs.names,
        log if is_static else None,
        retrace,
        state.saved.keys(),
        buffers,
        any(not getattr(q, "integer_only", False) or q.has_floats for q in quantizers),
    )


def _check_unrounded(
    reference: Reference,
    converted: GraphModule,
    example: list[Any],
    in_spec: Any,
    retrace: Callable[[GraphModule], ExportedProgram],
    state: State,
) -> tuple[Agreement, Answer]:
    """Compare the converted graph, with its quantize ops removed, with the user's model."""
    exact = GraphModule(converted, with_only(converted.graph, ()))

    @torch.no_grad()
    def run_exact(given: list[Any]) -> Any:
        call = pytree.tree_unflatten(copies(given), in_spec)
        with seeded():
            return copies(pytree.tree_leaves(exact(*call[0], **call[1])))

    def trace_exact() -> ExportedProgram:
        state.reset()
        return retrace(exact)

    outcome = check_prepared(reference, example, run_exact, trace_exact)
    state.reset()
    return outcome


def _editable(program: ExportedProgram) -> GraphModule:
    """The program as a GraphModule with no in-place writes to intermediate tensors."""
    program = with_exact_assignments(program)
    with _quiet():
        module = program.module(check_guards=False)
        remove_in_place_ops(module.graph)
        if has_hidden_writes(module):
            module = functionalize(program).module(check_guards=False)
    loosen_views(module.graph)
    module.recompile()
    return module


class _Composed(ComposableQuantizer):
    """A ComposableQuantizer that also forwards `prepare_obs_or_fq_callback` to its quantizers."""

    def prepare_obs_or_fq_callback(self, model: GraphModule, observed: Any) -> None:
        for quantizer in self.quantizers:
            quantizer.prepare_obs_or_fq_callback(model, observed)


def _needs_calibration(prepared: GraphModule, calibration: Any) -> bool:
    watching = [attribute(prepared, node) for node in prepared.graph.find_nodes(op="call_module")]
    if not watching:
        raise ExportError(
            "the quantizer found nothing to quantize. It takes float32 layers, with constant "
            "weights, of the kinds that its scheme is for"
        )
    is_static = any(map(_needs_data, watching))
    if calibration is None and is_static:
        raise ExportError(
            "a static scheme needs calibration data. Give typical inputs as `calibration` "
            '(--calibration), or choose a scheme that needs none, such as "int8-dynamic"'
        )
    return is_static


def _converted(
    prepared: GraphModule,
    data: Iterable[list[Any]],
    inputs: Inputs,
    log: SampleLog,
    reset: Callable[[], None],
) -> GraphModule:
    with mean_inputs(prepared) as means:
        for index, sample in enumerate(data):
            log.add(sample)
            _observe(prepared, pytree.tree_unflatten(copies(sample), inputs.spec), index)
    reset()
    with _quiet():
        converted = convert_pt2e(prepared, fold_quantize=False)
    correct_biases(converted, means)
    return converted


def _same_samples(some: list[list[Any]], others: list[list[Any]]) -> bool:
    pairs = zip(*map(pytree.tree_leaves, (some, others)), strict=False)
    return len(some) == len(others) and all(
        torch.equal(a, b) if torch.is_tensor(a) else a == b for a, b in pairs
    )


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch|copyreg")
        yield


def _needs_data(observer: Any) -> bool:
    """Whether an observer needs calibration. Dynamic and per-channel (weight) observers do not."""
    if isinstance(observer, (observers.Tokens, observers.Weights)):
        return False
    return not (getattr(observer, "is_dynamic", False) or hasattr(observer, "ch_axis"))


@torch.no_grad()
def _observe(prepared: GraphModule, call: Any, index: int) -> None:
    try:
        prepared(*call[0], **call[1])
    except Error:
        raise
    except Exception as error:
        shapes = [list(x.shape) for x in pytree.tree_leaves(call) if torch.is_tensor(x)]
        raise ExportError(
            f"the model fails on calibration sample {index}, of sizes {shapes}: {error}. Give "
            "samples like the example inputs, or say which sizes vary in dynamic_shapes"
        ) from error


def _input_names(program: ExportedProgram) -> list[str]:
    specs = program.graph_signature.input_specs
    return [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]


def _dynamic_shapes(program: ExportedProgram, args: Any, kwargs: Any) -> Any:
    """Rebuild a `dynamic_shapes` argument from the dynamic sizes of an ExportedProgram."""
    names = _input_names(program)
    values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}

    @functools.cache
    def dim(size: Any) -> Any:
        if not size.is_Symbol:
            return Dim.DYNAMIC
        bounds = program.range_constraints[size]
        upper = int(bounds.upper) if bounds.upper.is_Integer else None
        return Dim(str(size), min=int(bounds.lower), max=upper)

    shapes = torch.export.ShapesCollection()
    for name, example in zip(names, pytree.tree_leaves((args, kwargs)), strict=False):
        if torch.is_tensor(example):
            sizes = enumerate(map(expression, values[name].shape))
            shapes[example] = {i: dim(size) for i, size in sizes if not isinstance(size, int)}
    return shapes
