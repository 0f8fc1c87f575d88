"""depute.quantize: capture, annotate, calibrate, convert."""

import copy
import functools
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node

from depute import plugins
from depute.compiler.capture import functionalize
from depute.compiler.exporting import trace
from depute.compiler.folding import one_thread
from depute.errors import Error, ExportError
from depute.graph.quantization import is_quantize
from depute.graph.sizes import expression
from depute.quantizers import observers
from depute.quantizers._torchao import ComposableQuantizer, Quantizer, convert_pt2e, prepare_pt2e
from depute.quantizers.annotator import TableQuantizer
from depute.quantizers.calibration import Inputs
from depute.quantizers.correction import correct_biases, mean_inputs
from depute.quantizers.mutation import remove_in_place_ops, writes_to_results, written_memory
from depute.quantizers.sensitivity import AccuracyReport, Sensitivity, with_only

_log = logging.getLogger("depute")

# The report runs the model once for each layer, on so many calibration samples.
_MEASURED_SAMPLES = 4


def quantize(
    model: torch.nn.Module | ExportedProgram,
    args: Any = (),
    kwargs: Any = None,
    *,
    quantizer: Any,
    calibration: Any = None,
    dynamic_shapes: Any = None,
    min_snr_db: float | None = None,
) -> ExportedProgram:
    """Quantize a model, which is left unchanged, for `depute.export`.

    `quantizer` is a torchao Quantizer; a backend's name, for its default scheme; "BACKEND:SCHEME";
    or a list of those, in which the first to claim a layer has it. Static schemes need
    `calibration`: an iterable of input tuples, an .npz file, or a folder of images. With
    `min_snr_db`, as few layers stay in floating point as give the output that signal to noise.
    """
    calibrated = calibrate(
        model,
        args,
        kwargs,
        quantizer=quantizer,
        calibration=calibration,
        dynamic_shapes=dynamic_shapes,
    )
    if min_snr_db is not None:
        calibrated.meet(min_snr_db)
    return calibrated.exported_program()


def calibrate(
    model: torch.nn.Module | ExportedProgram,
    args: Any = (),
    kwargs: Any = None,
    *,
    quantizer: Any,
    calibration: Any = None,
    dynamic_shapes: Any = None,
) -> "Calibrated":
    """The first step of `depute.quantize`, for those who want the accuracy report."""
    quantizers = _quantizers(quantizer)
    args, kwargs = (args,) if torch.is_tensor(args) else tuple(args or ()), dict(kwargs or {})
    _log.info("capturing the graph to quantize")
    if isinstance(model, ExportedProgram):
        if not args and not kwargs:
            args, kwargs = model.example_inputs or ((), {})
        program, dynamic_shapes = model, dynamic_shapes or _dynamic_shapes(model, args, kwargs)
    elif isinstance(model, torch.nn.Module):
        program = trace(model, args, kwargs, dynamic_shapes)
    else:
        raise ExportError(f"got a {type(model).__name__} to quantize, not an nn.Module")
    with _quiet():
        module = program.module(check_guards=False)
        remove_in_place_ops(module.graph)
        if writes_to_results(module.graph):
            module = functionalize(program).module(check_guards=False)
    _check_settings(module.graph, quantizers)
    state = _State(module)
    with _quiet():
        prepared = prepare_pt2e(module, ComposableQuantizer(quantizers))
    watching = [
        prepared.get_submodule(n.target) for n in prepared.graph.find_nodes(op="call_module")
    ]
    if not watching:
        raise ExportError(
            "the quantizer found nothing to quantize. It takes float32 layers, with constant "
            "weights, of the kinds that its scheme is for"
        )
    is_static = any(map(_needs_data, watching))
    if calibration is None and is_static:
        raise ExportError(
            "a static scheme needs calibration data. Give typical inputs as `calibration` "
            "(--calibration), or "
            'choose a scheme that needs none, such as "int8-dynamic"'
        )
    inputs = Inputs(args, kwargs, _input_names(program))
    samples = []
    _log.info("calibrating")
    data = [inputs.example] if calibration is None else inputs.samples(calibration)
    with one_thread() if is_static else nullcontext():
        with mean_inputs(prepared) as means:
            for index, sample in enumerate(data):
                if index < _MEASURED_SAMPLES:
                    samples.append(sample)
                _observe(prepared, pytree.tree_unflatten(copy.deepcopy(sample), inputs.spec), index)
        state.reset()
        with _quiet():
            converted = convert_pt2e(prepared, fold_quantize=False)
        correct_biases(converted, means)
    return Calibrated(converted, (args, kwargs, dynamic_shapes), samples, state)


class Calibrated:
    """A model whose scales are known. `depute.quantizers.calibrate` makes one."""

    def __init__(self, module: GraphModule, call: Any, samples: list[Any], state: "_State"):
        self._module, self._call, self._samples, self._state = module, call, samples, state
        self._kept: set[str] = set()

    @functools.cached_property
    def _sensitivity(self) -> Sensitivity:
        return Sensitivity(self._module, self._samples, self._state.reset)

    def report(self) -> AccuracyReport:
        """The signal to noise of the output and of each layer, on the first calibration samples."""
        return self._sensitivity.report(self._kept)

    def meet(self, min_snr_db: float) -> None:
        """Keep as few layers in floating point as give the output this signal to noise."""
        self._kept = self._sensitivity.fewest_to_keep(min_snr_db)

    def exported_program(self) -> ExportedProgram:
        """The quantized model, for `depute.export`."""
        graph = copy.deepcopy(self._module.graph)
        if self._kept:
            graph = with_only(graph, self._sensitivity.layers.keys() - self._kept)
        module = GraphModule(self._module, graph)
        _fold_weights(module, self._state.saved.keys())
        # A new module holds only what its graph still reads.
        return trace(GraphModule(module, module.graph), *self._call)


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch|copyreg")
        yield


class _State:
    """Gives a module its own copy of each buffer that it writes, and restores those."""

    def __init__(self, module: GraphModule) -> None:
        self.saved: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        written = {n.target for n in written_memory(module.graph) if n.op == "get_attr"}
        for node in module.graph.find_nodes(op="get_attr"):
            path, _, name = node.target.rpartition(".")
            # Batch norm in training mode writes its statistics without saying so.
            if node.target in written or name.startswith("running_"):
                initial = observers.attribute(module, node)
                own = copy.deepcopy(initial)
                setattr(module.get_submodule(path), name, own)
                self.saved[node.target] = own, initial

    @torch.no_grad()
    def reset(self) -> None:
        for own, initial in self.saved.values():
            own.copy_(initial)


def _quantizers(given: Any) -> list[Any]:
    if isinstance(given, (list, tuple)) and given:
        return [quantizer for item in given for quantizer in _quantizers(item)]
    if isinstance(given, Quantizer):
        return [given]
    if not isinstance(given, str):
        raise ExportError(
            f"{given!r} is not a quantizer. Give a backend's name, or an instance of a Quantizer"
        )
    name, _, scheme = given.partition(":")
    kind = TableQuantizer if name == "portable" else plugins.find(name).load("quantizer")
    if scheme and not issubclass(kind, TableQuantizer):
        if scheme != "int8":
            raise ExportError(f'the quantizer of "{name}" has no scheme {scheme!r}')
        return [kind()]
    return [kind(scheme) if scheme else kind()]


def _check_settings(graph: Graph, quantizers: Sequence[Any]) -> None:
    stacks = [node.meta.get("nn_module_stack") or {} for node in graph.nodes]
    paths = {f"{path}." for stack in stacks for path, _ in stack.values()}
    for quantizer in quantizers:
        if getattr(quantizer, "qat", False):
            raise ExportError("the quantizer has qat=True, which is for prepare_qat_pt2e")
        for name in quantizer.modules if isinstance(quantizer, TableQuantizer) else ():
            if isinstance(name, str) and not any(path.startswith(f"{name}.") for path in paths):
                raise ExportError(f'no op is in a module "{name}". Use a name of named_modules()')


def _needs_data(observer: Any) -> bool:
    """Of another quantizer's observers, only those that are dynamic or per channel need none."""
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


def _fold_weights(module: GraphModule, written: Any) -> None:
    """Store the integers in place of each float weight."""

    def value(node: Node) -> Any:
        return observers.attribute(module, node).detach()

    for node in [node for node in module.graph.nodes if is_quantize(node)]:
        sources = node.all_input_nodes
        if all(used.op == "get_attr" and used.target not in written for used in sources):
            integers = node.target(*torch.fx.node.map_arg(node.args, value)).contiguous()
            with module.graph.inserting_before(node):
                node.replace_all_uses_with(observers.add_buffer(module, integers))
            module.graph.erase_node(node)
    for node in module.graph.find_nodes(op="get_attr"):
        if not node.users:
            module.graph.erase_node(node)


def _input_names(program: ExportedProgram) -> list[str]:
    specs = program.graph_signature.input_specs
    return [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]


def _dynamic_shapes(program: ExportedProgram, args: Any, kwargs: Any) -> Any:
    """What captures the same sizes as dynamic again."""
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
