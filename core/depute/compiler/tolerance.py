"""When an answer counts as PyTorch's."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from depute.compiler.delegate import Delegate
from depute.compiler.diagnostics import show
from depute.compiler.interpret import Interpreter
from depute.graph.nodes import all_graphs, tensors_of
from depute.graph.quantization import is_dequantize, is_quantize, quantization_of

FP32 = 1e-4
_NARROW = (torch.float16, torch.bfloat16)
# With fewer elements, a ratio of two errors is mostly chance.
_FEW = 256
_QUANTIZED = (torch.int8, torch.uint8, torch.int16, torch.uint16)
_RETRIES = 8

# PyTorch's own answer can be 1e-4 off, if several threads make a process's first call to MKL's sin,
# sqrt or the like (pytorch/pytorch#188792). One call on one thread settles them all.
torch.ones(1, dtype=torch.float32, device="cpu").sqrt()


def all_nodes(root: Graph) -> list[Node]:
    """Those inside branches, loops and partitions too."""
    nodes = [node for graph in all_graphs(root) for node in graph.nodes]
    inside = (node.target.graph for node in nodes if isinstance(node.target, Delegate))
    return nodes + [node for graph in inside for node in graph.nodes]


def rounding_step(graph: Graph) -> float:
    """The relative precision of the narrowest numbers in a graph, or 0 if they are all fp32."""
    dtypes = {tensor.dtype for node in all_nodes(graph) for tensor in tensors_of(node)}
    if uses_fp16(graph):
        dtypes.add(torch.float16)
    steps = [torch.finfo(dtype).eps for dtype in dtypes if dtype in _NARROW]
    return max([*steps, quantization_step(graph)])


def quantization_step(graph: Graph) -> float:
    """Half the coarsest step, as a part of its range, to which a graph rounds as it runs; or 0."""
    found = (quantization_of(node) for node in all_nodes(graph) if is_quantize(node))
    return max((0.5 / max(q.high - q.low, 1) for q in found if q), default=0.0)


def uses_fp16(graph: Graph) -> bool:
    """Whether a backend computes some of its fp32 ops in fp16."""
    return any(isinstance(n.target, Delegate) and n.target.spec.fp16 for n in all_nodes(graph))


class Rounded(Interpreter):
    """Computes as PyTorch would in fp16 inside the partitions that do."""

    rounding = False

    def value(self, tensor: Any) -> Any:
        wide = self.rounding and isinstance(tensor, torch.Tensor) and tensor.dtype == torch.float32
        return super().value(tensor.half().float() if wide else tensor)

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        return torch.utils._pytree.tree_map(self.value, super().operator(node, args, kwargs))

    def delegate(self, node: Node, delegate: Delegate, inputs: Sequence[Any]) -> list[Any]:
        self.rounding = delegate.spec.fp16
        results = super().delegate(node, delegate, inputs)
        self.rounding = False
        return results


class Precise(Interpreter):
    """Computes a narrow or quantized graph in fp32: the signal that its noise is measured against.

    Quantized weights stay as they are. Their noise is left out, so the bound is only the stricter.
    """

    def value(self, tensor: Any) -> Any:
        narrow = isinstance(tensor, torch.Tensor) and tensor.dtype in _NARROW
        return super().value(tensor.float() if narrow else tensor)

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        def widen(value: Any) -> Any:
            return torch.float32 if isinstance(value, torch.dtype) and value in _NARROW else value

        args, kwargs = map_aggregate((args, kwargs), widen)
        if node.target is torch.ops.aten._softmax.default:
            args = (*args[:2], False)
        result = super().operator(node, args, kwargs)
        if is_quantize(node):
            result.unrounded = args[0]
        return getattr(args[0], "unrounded", result) if is_dequantize(node) else result


class Nudged(Rounded):
    """Another right answer for a quantized graph: values near a tie may round the other way."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def operator(self, node: Node, args: Any, kwargs: Any) -> Any:
        if is_quantize(node) and (q := quantization_of(node)):
            reach = 0.1 / max(q.high - q.low, 1)
            factors = torch.empty(args[0].shape).uniform_(-reach, reach, generator=self.generator)
            args = ((args[0] * (1 + factors)).to(args[0].dtype), *args[1:])
        return super().operator(node, args, kwargs)


def other_roundings(replay: Callable[[Interpreter], Any], index: int) -> Iterable[Any]:
    """One flipped rounding spreads, so PyTorch's noise in a single run is partly chance."""
    return (replay(Nudged(seed))[index] for seed in range(_RETRIES))


@dataclass
class Difference:
    # The largest error over the largest expected value.
    error: float = 0.0
    # What is wrong, if the answer does not count.
    problem: str = ""


def _as_tensor(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return tensor.resolve_conj().resolve_neg()


def _real(tensor: torch.Tensor) -> torch.Tensor:
    parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return parts.to(torch.promote_types(parts.dtype, torch.float32))


def form_problem(got: Any, want: Any) -> str:
    if not isinstance(want, torch.Tensor):
        same = type(got) is type(want) or {type(got), type(want)} <= {int, float, bool}
        return "" if same else f"it is {got!r}, but PyTorch gives {want!r}"
    if isinstance(got, (np.ndarray, torch.Tensor)):
        got = torch.as_tensor(got)
        widened = (want.dtype, got.dtype) == (torch.bfloat16, torch.float32)
        if got.shape == want.shape and (got.dtype == want.dtype or widened):
            return ""
    return f"it is {show(got)}, but PyTorch gives {show(want)}"


def item_of(values: Callable[[], Any], index: int) -> Callable[[], Any]:
    return lambda: values()[index]


def compare(
    got: Any,
    want: Any,
    tolerance: float,
    step: float,
    precise: Callable[[], Any],
    others: Iterable[Any] | None = None,
) -> Difference:
    """In fp32, within `tolerance` of the largest value.

    With a rounding `step`, it is also enough to be at most 3 dB noisier than PyTorch, both measured
    against `precise()`. For a quantized graph, `others` are more answers that PyTorch could give.
    """
    if problem := form_problem(got, want):
        return Difference(math.inf, problem)
    if want is None or isinstance(want, str):
        return Difference(0.0, "" if got == want else f"it is {got!r}, but PyTorch gives {want!r}")
    ours, theirs = _as_tensor(got), _as_tensor(want)
    if not theirs.numel():
        return Difference()
    if others is not None and theirs.dtype in _QUANTIZED:
        ours, theirs = ours.float(), theirs.float()
        if (ours - theirs).abs().max() <= 1:
            return Difference()
    if theirs.is_floating_point() or theirs.is_complex():
        ours, theirs = _real(ours), _real(theirs)
        same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        errors = (ours - theirs).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)
        scale = float(theirs.nan_to_num(0, 0, 0).abs().max())
    else:
        errors, scale, tolerance = (ours != theirs).float(), 1.0, 0.0
    worst = float(errors.max())
    error = worst / scale if scale else math.inf if worst else 0.0
    noisy = step and math.isfinite(error)
    if error <= tolerance or (
        noisy and _is_as_quiet(ours, theirs, error, step, precise, others or ())
    ):
        return Difference(error)
    index = np.unravel_index(int(errors.argmax()), errors.shape)
    problem = f"at {[int(i) for i in index]} it is {ours[index].item():.7g}"
    problem += f", but PyTorch gives {theirs[index].item():.7g}"
    if theirs.is_floating_point() and math.isfinite(error):
        allowed = "more than 3 dB above PyTorch's own noise" if step else f"over {tolerance:g}"
        problem += f" (an error of {error:.2g} of the largest value, {allowed})"
    return Difference(error, problem)


def _is_as_quiet(
    ours: torch.Tensor,
    theirs: torch.Tensor,
    error: float,
    step: float,
    precise: Callable[[], Any],
    others: Iterable[Any],
) -> bool:
    if theirs.numel() < _FEW and error <= 4 * step:
        return True
    signal = _as_tensor(precise())
    signal = _real(signal) if theirs.is_floating_point() else signal
    if signal.shape != theirs.shape:
        return False

    def noise(values: torch.Tensor) -> float:
        if not values.is_floating_point():
            return float((values != signal).sum())
        counted = theirs.isfinite() & signal.isfinite()
        return float((values.double() - signal)[counted].square().sum())

    answers = (
        _real(_as_tensor(x)) if theirs.is_floating_point() else _as_tensor(x) for x in others
    )
    alike = (answer for answer in answers if answer.shape == theirs.shape)
    return any(noise(ours) <= 2 * noise(answer) for answer in itertools.chain([theirs], alike))
