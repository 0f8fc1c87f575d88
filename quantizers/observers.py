"""Observers: the modules that PT2E inserts to find scales, and then turns into Q/DQ nodes.

In quantization-aware training (QAT) they also fake-quantize the values that pass through.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from depute._torch import quantized
from depute.errors import ExportError
from depute.quantizers._torchao import FakeQuantizeBase
from depute.quantizers.attributes import add_buffer, attribute
from depute.quantizers.batch_norm import finish_folding
from depute.quantizers.schemes import Scheme
from depute.verify.magnitudes import masked

_BINS = 2048
_MOST_HISTOGRAMS = 16
_HEADROOM = 0.1
_SMALLEST_SCALE = 1e-12
# A value of at least this magnitude is assumed to be an attention mask, even in a tensor that feeds
# no softmax.
_ALWAYS_A_MASK = 1e9
# Mask values are clipped before a range is chosen. A negative one becomes the lowest real score
# minus _MASK_MARGIN, which is enough for softmax to ignore it. If there is no nonzero real score,
# or the mask value is positive, it gets the magnitude _MASK_SIZE.
_MASK_SIZE, _MASK_MARGIN = 100, 20
# The momentum of a range's moving average in QAT.
_MOMENTUM = 0.01


class _Observer(FakeQuantizeBase):
    def __init__(self, scheme: Scheme, qat: bool, **spec: Any) -> None:
        super().__init__()
        self.scheme, self.qat = scheme, qat
        self.dtype, self.low, self.high = spec["dtype"], spec["quant_min"], spec["quant_max"]
        self.enable_fake_quant(qat)

    def forward(self, x: Tensor) -> Tensor:
        if self.observer_enabled[0]:
            self.observe(x.detach())
        if not self.fake_quant_enabled[0]:
            return x
        scale, zero = self.parameters_for(x.detach())
        clipped = torch.clamp(x, (self.low - zero) * scale, (self.high - zero) * scale)
        # The gradient passes straight through the rounding.
        return clipped + ((clipped / scale).round() * scale - clipped).detach()

    def observe(self, x: Tensor) -> None:
        pass

    def parameters_for(self, x: Tensor) -> tuple[Any, Any]:
        """The scale and the zero point, in shapes that broadcast with `x`."""
        return self.calculate_qparams()

    def calculate_qparams(self) -> tuple[Any, Any]:
        raise NotImplementedError(f"the scales of {type(self).__name__} depend on the tensor")

    def write(self, model: GraphModule, node: Node) -> Node:
        raise NotImplementedError

    def convert(self, model: GraphModule, node: Node) -> None:
        """Called by `convert_pt2e`."""
        with model.graph.inserting_before(node):
            node.replace_all_uses_with(self.write(model, node))
        model.graph.erase_node(node)

    def pair(self, node: Node, kind: str, *before: Any, after: Any = (), last: Any = ()) -> Node:
        """Insert a quantize node and a dequantize node for the observed value."""
        shared = (*before, self.low, self.high, self.dtype, *after)
        first, second = (getattr(quantized, f"{p}quantize_per_{kind}").default for p in ("", "de"))
        integers = node.graph.call_function(first, (node.args[0], *shared))
        return node.graph.call_function(second, (integers, *shared, *last))


class Activations(_Observer):
    """Finds a per-tensor range: the one with least squared error or, in QAT, a moving average.

    A model's output is never clipped, and gets some headroom, because its largest scores matter
    most and clipping would make them tie.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # The quantizer sets these, once it is known which tensors share the observer.
        self.is_output = self.feeds_softmax = False
        self.register_buffer("range", torch.full((2,), torch.nan))
        # Each histogram is its bins' centres and their counts.
        self.histograms: list[tuple[Tensor, Tensor]] = []

    def observe(self, x: Tensor) -> None:
        if x.numel() and not -_MASK_SIZE < x.min() <= x.max() < _ALWAYS_A_MASK:
            x = self._with_masks_saturated(x[~x.isnan()])
        if not x.numel():
            return
        ends = torch.stack([x.min().clamp(max=0), x.max().clamp(min=0)])
        seen = self.range.where(self.range.isfinite(), ends)
        if self.qat:
            self.range.copy_(seen.lerp(ends, _MOMENTUM))
            return
        self.range.copy_(torch.stack([seen[0].minimum(ends[0]), seen[1].maximum(ends[1])]))
        low, high = ends.tolist()
        counts = torch.histc(x, _BINS, low, high).double()
        # Leave out exact zeros, which are half of a ReLU's output and have no error at any scale.
        zero_bin = torch.histc(x.new_zeros(1), _BINS, low, high).argmax()
        counts[zero_bin] = (counts[zero_bin] - (x.numel() - x.count_nonzero())).clamp(min=0)
        self.histograms.append((_centres(low, high), counts))
        if len(self.histograms) > _MOST_HISTOGRAMS:
            self.histograms = [self._merged()]

    def _with_masks_saturated(self, x: Tensor) -> Tensor:
        x = x.where(x < _ALWAYS_A_MASK, _MASK_SIZE)
        hidden = x <= -_ALWAYS_A_MASK
        if self.feeds_softmax:
            hidden |= masked(x)
        rest = x[~hidden]
        return x.masked_fill(hidden, rest.min() - _MASK_MARGIN if rest.any() else -_MASK_SIZE)

    def _merged(self) -> tuple[Tensor, Tensor]:
        values, counts = map(torch.cat, zip(*self.histograms, strict=True))
        low, high = self.range.tolist()
        merged = torch.histogram(values.clamp(low, high), _BINS, range=(low, high), weight=counts)
        return _centres(low, high), merged.hist

    def _best_range(self) -> tuple[float, float]:
        if self.range.isnan().any():
            raise ExportError(
                "a tensor has no range, because calibration gave it no finite value. Run the "
                "prepared model on typical inputs before converting it"
            )
        low, high = self.range.tolist()
        if self.is_output:
            spare = _HEADROOM * (high - low)
            return low and low - spare, high and high + spare
        if not self.histograms:
            return low, high
        values, counts = self._merged()
        fractions = torch.linspace(1, 0.1, 46, dtype=torch.float64)[:, None]
        lows, highs = low * fractions, high * fractions
        below = (lows - values).clamp(min=0).square() @ counts
        above = (values - highs).clamp(min=0).square() @ counts
        spans = 2 * (-lows).maximum(highs.T) if self.scheme.symmetric else highs.T - lows
        rounding = (spans / (self.high - self.low)).square() / 12 * counts.sum()
        i, j = divmod(int((below[:, None] + above + rounding).argmin()), len(fractions))
        return float(lows[i]), float(highs[j])

    def calculate_qparams(self) -> tuple[float, int]:
        low, high = self._best_range()
        middle = (self.low + self.high + 1) // 2
        scale = (high - low) / (self.high - self.low)
        if self.scheme.symmetric:
            scale = max(-low, high) / (self.high - middle)
        # If only zeros were seen, any scale will do.
        scale = float(torch.tensor(max(scale, _SMALLEST_SCALE) if scale else 2.0**-12))
        return scale, middle if self.scheme.symmetric else self.low - round(low / scale)

    def write(self, model: GraphModule, node: Node) -> Node:
        return self.pair(node, "tensor", *self.calculate_qparams())


def _centres(low: float, high: float) -> Tensor:
    return low + (torch.arange(_BINS, dtype=torch.float64) + 0.5) * (high - low) / _BINS


class Tokens(_Observer):
    """Dynamic quantization: each row (token) gets its own range at run time."""

    def parameters_for(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scale, zero = quantized.choose_qparams_per_token_asymmetric(x, self.dtype)
        return scale.float(), zero.float()

    def write(self, model: GraphModule, node: Node) -> Node:
        choose = quantized.choose_qparams_per_token_asymmetric.default
        both = model.graph.call_function(choose, (node.args[0], self.dtype))
        chosen = [model.graph.call_function(operator.getitem, (both, i)) for i in range(2)]
        return self.pair(node, "token", *chosen, last=(torch.float32,))


class Weights(_Observer):
    """Symmetric scales for a weight whose output channels lie along `axis`."""

    def __init__(self, axis: int, **settings: Any) -> None:
        super().__init__(**settings)
        self.axis = axis
        self.seen: Tensor | None = None

    def observe(self, x: Tensor) -> None:
        self.seen = x

    def convert(self, model: GraphModule, node: Node) -> None:
        finish_folding(model, node)
        super().convert(model, node)

    def _group(self, weight: Tensor) -> int | None:
        size = self.scheme.granularity
        fits = isinstance(size, int) and weight.dim() == 2 and weight.shape[1] % size == 0
        return int(size) if fits else None

    def _scales(self, weight: Tensor) -> Tensor:
        group = self._group(weight)
        blocks = weight.reshape(-1, group) if group else weight.movedim(self.axis, 0).flatten(1)
        if self.scheme.granularity == "tensor":
            blocks = blocks.reshape(1, -1)
        largest = blocks.abs().amax(1, keepdim=True)
        if not largest.isfinite().all():
            raise ExportError(f"a weight of sizes {list(weight.shape)} holds NaN or infinity")
        # Give an all-zero block the largest scale, to keep scale ratios within hardware limits.
        best = (largest.where(largest > 0, largest.max()) / self.high).clamp(min=_SMALLEST_SCALE)
        least = torch.full_like(best, torch.inf)
        # Under 8 bits, clipping the largest weights can lower the total error, so try smaller
        # scales.
        for scale in [best * f for f in _CLIPPINGS] if self.scheme.weight_bits < 8 else ():
            # Kernels for group-wise weights store their scales in bfloat16.
            scale = scale.bfloat16().float()
            levels = (blocks / scale).round_().clamp_(self.low, self.high)
            error = levels.mul_(scale).sub_(blocks).square_().sum(1, keepdim=True)
            best, least = scale.where(error < least, best), error.minimum(least)
        return best.flatten()

    def parameters_for(self, x: Tensor) -> tuple[Tensor, int]:
        scales = self._scales(x)
        if group := self._group(x):
            return scales.repeat_interleave(group).view(x.shape), 0
        return scales.view([-1 if dim == self.axis else 1 for dim in range(x.dim())]), 0

    def write(self, model: GraphModule, node: Node) -> Node:
        source = node.all_input_nodes[0]
        weight = attribute(model, source).detach() if source.op == "get_attr" else self.seen
        if weight is None:
            raise ExportError("a weight is computed. Run the prepared model once before converting")
        scales = self._scales(weight)
        if group := self._group(weight):
            scales = scales.view(len(weight), -1)
            both = [add_buffer(model, x) for x in (scales, torch.zeros_like(scales).char())]
            return self.pair(node, "channel_group", *both, after=(group,), last=(torch.float32,))
        for layer in node.users:
            scales = scales.maximum(_least_scales(model, layer, len(scales)))
        if self.scheme.granularity == "tensor":
            return self.pair(node, "tensor", float(scales), 0)
        both = [add_buffer(model, x) for x in (scales, torch.zeros_like(scales).long())]
        return self.pair(node, "channel", *both, self.axis)


_CLIPPINGS = (1.0, 0.9, 0.8, 0.65, 0.5)


def _least_scales(model: GraphModule, layer: Node, count: int) -> Tensor:
    """The smallest weight scales at which the layer's bias still fits a 32-bit accumulator."""
    x, bias = layer.args[0], layer.args[2] if len(layer.args) > 2 else None
    scale = None
    if x.target is quantized.dequantize_per_tensor.default:
        scale = x.args[1]
    elif x.op == "call_module" and isinstance(observer := attribute(model, x), Activations):
        scale = observer.calculate_qparams()[0]
    if scale is None or not isinstance(bias, Node) or bias.op != "get_attr":
        return torch.zeros(())
    return attribute(model, bias).detach().abs().view(-1, count).amax(0) / (scale * 2**29)
