"""Decides whether a backend's outputs are close enough to PyTorch's."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import map_aggregate

from depute._torch import pytree
from depute.graph import is_quantize, op_name
from depute.verify.magnitudes import finite_magnitudes
from depute.verify.rounding import Fp16
from depute.verify.tolerance import FEW, absolute_errors, as_real, compare, form_problem
from depute.verify.unfused import unfused_result

_NARROW = (torch.float16, torch.bfloat16)
_COARSE_DB = 18


def is_quantization(node: Node) -> bool:
    return op_name(node).startswith(("quantized_decomposed.", "torchao."))


@dataclass(frozen=True)
class Limit:
    """A bound on an output's error. `depute-run --verify` checks saved cases in the same way."""

    reference: Tensor
    # An output passes if no element is further from the reference than `absolute`, or if the sum of
    # the squared errors is at most `noise`. NaN and infinity must match exactly.
    absolute: float = 0.0
    noise: float = 0.0
    # The quantization step, if `absolute` is one step.
    step: float = 0.0

    def excess(self, got: Any) -> str:
        """Say by how much a value is outside the limit, or return ""."""
        errors = absolute_errors(as_real(got), as_real(self.reference)).double()
        worst, noise = float(errors.max()), float(errors.square().sum())
        if worst <= self.absolute or noise <= self.noise:
            return ""
        if self.step:
            return f"{worst / self.step:.3g} quantization steps from its quantized graph, over 1"
        lost = 10 * math.log10(2 * noise / self.noise) if self.noise else math.inf
        return f"{lost:.1f} dB noisier than PyTorch in the same precision, over 3 dB"


@dataclass(frozen=True)
class Expected:
    """An output is right if it is within `tolerance` of PyTorch's `value`, or within any limit."""

    value: Any
    tolerance: float
    limits: Sequence[Limit] = ()
    # A looser limit for a 16-bit result. It is used if the backend declares "coarse-rounding",
    # which means that its hardware also rounds inside an op.
    coarse: Limit | None = None

    def relaxed(self) -> "Expected":
        return Expected(self.value, self.tolerance, [*self.limits, *filter(None, [self.coarse])])

    def problem(self, got: Any) -> str:
        found = compare(got, self.value, self.tolerance)
        if not found.problem or not self.limits or form_problem(got, self.value):
            return found.problem
        excesses = [limit.excess(got) for limit in self.limits]
        where = compare(got, self.value, 0).problem
        return f"{where} ({excesses[-1]})" if all(excesses) else ""


class _Eager:
    """A copy of a model, optionally cast to a float dtype. Its buffers persist between runs."""

    def __init__(self, model: torch.nn.Module, dtype: torch.dtype | None = None) -> None:
        self.model, self.dtype = copy.deepcopy(model), dtype
        if dtype:
            self.model.to(dtype)

    @torch.no_grad()
    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the outputs, followed by the inputs as they are after the run."""
        own = pytree.tree_map_only(Tensor, self._copy, list(inputs))
        return [*copy.deepcopy(pytree.tree_leaves(self.model(*own))), *own]

    def _copy(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.dtype if tensor.is_floating_point() else None, copy=True)


class _RoundingToFp16(Interpreter):
    """Rounds the operands and the result of each float op to fp16's precision, with no overflow."""

    unfused: bool | Sequence[Any] = False

    def run_node(self, node: Node) -> Any:
        if not _is_float_op(node):
            return super().run_node(node)
        narrowed = Fp16().narrowed
        args, kwargs = map_aggregate(self.fetch_args_kwargs_from_env(node), narrowed)
        if (result := unfused_result(node.target, args, kwargs, self.unfused)) is not None:
            return narrowed(result)
        return pytree.tree_map(narrowed, self.call_function(node.target, args, kwargs))


def _is_float_op(node: Node) -> bool:
    """Whether this is an op that the quantizer, if there was one, left in floating point."""
    annotation = node.meta.get("quantization_annotation")
    is_aten = getattr(node.target, "namespace", "") == "aten"
    return is_aten and not (annotation and _has_integer_operands(annotation))


def _has_integer_operands(annotation: Any) -> bool:
    # A layer with only its weight quantized has one input spec and no output spec, so it is False.
    return bool(annotation.output_qspec or len(annotation.input_qspec_map) > 1)


class Bound:
    """Gives the expected results of successive runs of one module.

    `graph` is the model as it was captured, or as it was quantized if `is_quantized`. `fp16` says
    that the backend computes fp32 ops in fp16.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        graph: GraphModule,
        is_quantized: bool,
        tolerance: float,
        fp16: bool,
        unfused: bool | Sequence[Any] = False,
    ) -> None:
        self.exact = _Eager(graph if is_quantized else model)
        self.precise = _Eager(model, torch.float32)
        self.halved = _Eager(model, torch.float16) if fp16 and not is_quantized else None
        # Whether the model casts to fp32, as in `mask.float()`. From such a cast on, `self.halved`
        # computes in fp32, so it understates the error of fp16.
        self.casts_to_fp32 = any(
            torch.float32 in (*node.args, *node.kwargs.values())
            for node in graph.graph.nodes
            if str(node.target).startswith(("aten.to.", "aten._to_copy."))
        )
        self.rounding = _RoundingToFp16(copy.deepcopy(graph)) if fp16 else None
        if self.rounding:
            self.rounding.unfused = unfused
        self.steps = _output_steps(graph) if is_quantized else None
        outputs = pytree.tree_leaves(graph.graph.output_node().args) if is_quantized else []
        self.float_outputs = {i for i, node in enumerate(outputs) if not is_quantization(node)}
        given = (x for node in graph.graph.nodes if is_quantize(node) for x in node.args)
        self.activations = {x for x in given if isinstance(x, torch.dtype)}
        self.tolerance = tolerance

    def expected(self, inputs: Sequence[Any]) -> list[Expected]:
        """Return what to expect of each output, and then of each input after the run."""
        values = self.exact(inputs)
        inexact = self.steps or self.rounding or any(map(_epsilon, values))
        signals = self.precise(inputs) if inexact else values
        halves = self._in_fp16(inputs, values) if self.rounding else [None] * len(values)
        steps = [*(self.steps or ()), *[None] * len(values)]
        found = []
        for index, value in enumerate(values):
            signal, half, step = signals[index], halves[index], steps[index]
            limits = list(self._limits(value, signal, half, step))
            # A quantized graph may give only a few distinct values. Noise power is unreliable then,
            # so also accept a small absolute error.
            if index in self.float_outputs and limits and half is not None:
                few = _few_values_limit(half, half.unique().numel(), torch.finfo(torch.half).eps)
                limits = [*few, *limits]
            coarse = None
            if limits and value.is_floating_point() and self._has_16_bits(value):
                answers = [value] if half is None else [value, half.to(value.dtype)]
                coarse = _noise_limit(signal, answers, _COARSE_DB)
            found.append(Expected(value, self.tolerance, limits, coarse))
        return found

    def _has_16_bits(self, value: Tensor) -> bool:
        """Whether an output's noise comes from fp16 or 16-bit integers, rather than 8-bit ones."""
        if self.activations:
            return self.activations <= {torch.int16, torch.uint16}
        return bool(self.rounding or _epsilon(value))

    @torch.no_grad()
    def _in_fp16(self, inputs: Sequence[Any], values: list[Any]) -> list[Any]:
        """Return PyTorch's fp16 results. Simulate them if PyTorch lacks a kernel or overflows."""
        assert self.rounding
        own = copy.deepcopy(list(inputs))
        simulated = [*pytree.tree_leaves(self.rounding.run(*own, enable_io_processing=False)), *own]
        try:
            real = self.halved(inputs) if self.halved else simulated
        except RuntimeError:
            return simulated
        choices = zip(real, simulated, values, strict=True)
        if self.rounding.unfused or self.casts_to_fp32:
            return [_noisier(*choice) for choice in choices]
        return [x if _is_finite_alike(x, value) else other for x, other, value in choices]

    def _limits(self, value: Any, signal: Any, half: Any, step: float | None) -> Iterator[Limit]:
        if not torch.is_tensor(value) or not value.numel():
            return
        if step is not None and value.is_floating_point():
            if step:
                # Results differ by whole steps, plus a little float rounding.
                yield Limit(value, absolute=1.05 * step, step=step)
            else:
                yield _noise_limit(signal, [value] if half is None else [value, half])
            return
        if half is not None and _is_finite_alike(half, value) and not _epsilon(value):
            yield from _rounding_limits(half.to(value.dtype), signal, torch.finfo(torch.half).eps)
        if _epsilon(value):
            yield from _rounding_limits(value, signal, _epsilon(value))


def _rounding_limits(theirs: Tensor, signal: Tensor, epsilon: float) -> Iterator[Limit]:
    """Yield the limits for a low-precision result. `theirs` is PyTorch's in that precision."""
    if not as_real(theirs).is_floating_point():
        yield Limit(theirs)
    yield from _few_values_limit(theirs, theirs.numel(), epsilon)
    yield _noise_limit(signal, [theirs])


def _few_values_limit(theirs: Tensor, count: int, epsilon: float) -> Iterator[Limit]:
    if count < FEW and as_real(theirs).is_floating_point():
        yield Limit(theirs, absolute=4 * epsilon * float(finite_magnitudes(as_real(theirs)).max()))


def _noise_limit(signal: Tensor, answers: list[Tensor], db: int = 3) -> Limit:
    """Allow `db` more noise than the noisiest of PyTorch's answers has."""
    finite = signal.isfinite() & answers[0].isfinite()
    noises = (absolute_errors(as_real(x), as_real(signal))[finite].double() for x in answers)
    noise = max(float(errors.nan_to_num(posinf=0).square().sum()) for errors in noises)
    return Limit(signal.where(finite, answers[0].to(signal.dtype)), noise=2 ** (db / 3) * noise)


def _noisier(real: Any, simulated: Any, exact: Any) -> Any:
    if not torch.is_tensor(real) or not _is_finite_alike(real, exact):
        return simulated
    return max(real, simulated, key=lambda x: absolute_errors(as_real(x), as_real(exact)).norm())


def _is_finite_alike(a: Any, b: Any) -> bool:
    return not torch.is_tensor(a) or torch.equal(a.isfinite(), b.isfinite())


def _epsilon(value: Any) -> float:
    return torch.finfo(value.dtype).eps if getattr(value, "dtype", None) in _NARROW else 0.0


def _output_steps(quantized: GraphModule) -> list[float]:
    """Return each output's quantization step if a single quantized op computes it, or else 0."""
    # For each node, the largest number of quantize ops on any path to it. Ops that quantize the
    # model's inputs or weights are not counted.
    roundings: dict[Node, int] = {}
    computed: set[Node] = set()
    for node in quantized.graph.nodes:
        sources = node.all_input_nodes
        rounds = ".quantize" in op_name(node) and not computed.isdisjoint(sources)
        roundings[node] = max((roundings[used] for used in sources), default=0) + rounds
        if sources and (not is_quantization(node) or not computed.isdisjoint(sources)):
            computed.add(node)
    return [
        node.args[1]
        if op_name(node) == "quantized_decomposed.dequantize_per_tensor.default"
        and roundings[node] == 1
        else 0.0
        for node in pytree.tree_leaves(quantized.graph.output_node().args)
    ]
