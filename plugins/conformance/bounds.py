"""Decides whether a backend's outputs are close enough to PyTorch's."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from depute._torch import pytree
from depute.graph import op_name
from depute.verify.tolerance import compare, compare_noise, form_problem

_NARROW = (torch.float16, torch.bfloat16)


def is_quantization(node: Node) -> bool:
    return op_name(node).startswith(("quantized_decomposed.", "torchao."))


class _Eager:
    """A copy of a model, optionally cast to a float dtype. Its buffers persist between runs."""

    def __init__(self, model: torch.nn.Module, dtype: torch.dtype | None = None) -> None:
        self.model, self.dtype = copy.deepcopy(model), dtype
        if dtype:
            self.model.to(dtype)

    @torch.no_grad()
    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the outputs, followed by the inputs as they are after the run."""
        own = pytree.tree_map_only(torch.Tensor, self._copy, list(inputs))
        return [*copy.deepcopy(pytree.tree_leaves(self.model(*own))), *own]

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.dtype if tensor.is_floating_point() else None, copy=True)


class Bound:
    """Checks successive runs of one module. `fp16` says the backend computes fp32 ops in fp16."""

    def __init__(
        self, model: torch.nn.Module, quantized: GraphModule | None, tolerance: float, fp16: bool
    ) -> None:
        self.expected = _Eager(quantized or model)
        self.precise = _Eager(model, torch.float32)
        self.halved = _Eager(model, torch.float16) if fp16 and not quantized else None
        self.scales = _output_scales(quantized) if quantized else None
        self.tolerance = tolerance

    def problem(self, inputs: Sequence[Any], results: list[Any], after: list[Any]) -> str:
        """Describe an error in a run's `results` or in its inputs `after` it, or return ""."""
        expected = self.expected(inputs)
        count = len(expected) - len(inputs)
        if len(results) != count:
            return f"there are {len(results)} outputs, but PyTorch gives {count}"
        inexact = self.scales or self.halved or any(map(_epsilon, expected))
        signals = self.precise(inputs) if inexact else expected
        try:
            halves = self.halved(inputs) if self.halved else None
        except RuntimeError:  # PyTorch has no fp16 kernel, so round its fp32 outputs instead.
            halves = [x.half() if torch.is_tensor(x) else x for x in expected]
        for i, (got, want) in enumerate(zip([*results, *after], expected, strict=True)):
            if i >= count and not _differs(want, inputs[i - count]):
                if _differs(got, want):
                    return f"input {i - count} was written to"
                continue
            signal, eps = signals[i], _epsilon(want)
            problem = self._problem(got, want, eps, signal)
            if problem and not form_problem(got, want) and torch.is_tensor(want):
                if self.scales and i < count and want.is_floating_point():
                    problem = _quantized_problem(torch.as_tensor(got), want, signal, self.scales[i])
                elif halves:
                    half, eps = halves[i].to(want.dtype), torch.finfo(torch.float16).eps
                    problem = self._problem(got, half, eps, signal)
            if problem:
                what = f"output {i}" if i < count else f"the mutated input {i - count}"
                return f"{what} is wrong: {problem}"
        return ""

    def _problem(self, got: Any, want: Any, eps: float, signal: Any) -> str:
        return compare_noise(got, want, self.tolerance, eps, lambda: signal).problem


def _epsilon(value: Any) -> float:
    return torch.finfo(value.dtype).eps if getattr(value, "dtype", None) in _NARROW else 0.0


def _differs(a: Any, b: Any) -> bool:
    return bool(compare(a, b, 0.0).problem)


def _output_scales(quantized: GraphModule) -> list[float | None]:
    """Return each output's scale if a single quantized op computes it, or else None."""
    # For each node, how many times its value has been requantized since the inputs.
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
        else None
        for node in pytree.tree_leaves(quantized.graph.output_node().args)
    ]


def _quantized_problem(
    got: torch.Tensor, want: torch.Tensor, signal: torch.Tensor, scale: float | None
) -> str:
    if scale:
        worst = float((got - want).abs().max()) / scale
        # Results differ by whole multiples of the scale, plus a little float rounding.
        if worst <= 1.05:
            return ""
        return f"it is {worst:.3g} quantization steps from PyTorch's quantized graph, over 1"
    ours, theirs = (float((x.double() - signal).square().sum()) for x in (got, want))
    if ours <= 2 * theirs:
        return ""
    lost = 10 * math.log10(ours / theirs) if theirs else math.inf
    return f"it is {lost:.1f} dB noisier than PyTorch's quantized graph, over 3"
