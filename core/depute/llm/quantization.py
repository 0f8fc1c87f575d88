"""Quantizes a language model's layers in place, for weight-only and dynamic schemes.

Unlike `depute.quantize`, this needs no tracing and no second copy of the weights.
"""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from depute._torch import onednn_linear, quantized, write_count
from depute.errors import ExportError
from depute.llm import gptq
from depute.llm.checkpoints import cache_argument
from depute.llm.experts import ExpertLinear
from depute.quantizers import Scheme

_SAMPLES, _SAMPLE_LENGTH, _TOP_K = 32, 64, 50


class _IntegerWeight:
    """A mixin for a layer's class that makes `weight` dequantize the stored integers."""

    integers: Tensor
    scales: Tensor
    zeros: Tensor
    qmax: int

    @property
    def weight(self) -> Tensor:
        given, bounds = (self.integers, self.scales, self.zeros), (-self.qmax - 1, self.qmax)
        if self.scales.dim() == 1:
            return quantized.dequantize_per_channel(*given, 0, *bounds, torch.int8)
        group = self.integers.shape[1] // self.scales.shape[1]
        return quantized.dequantize_per_channel_group(
            *given, *bounds, torch.int8, group, torch.float32
        )


def is_quantized_layer(layer: nn.Module) -> bool:
    is_experts = isinstance(layer, ExpertLinear) and layer.scales is not None
    return is_experts or isinstance(layer, _IntegerWeight)


@functools.cache
def _with_integers(kind: Any) -> type:
    return type(kind.__name__, (_IntegerWeight, kind), {"__module__": kind.__module__})


def _store(layer: Any, integers: Tensor, scales: Tensor, qmax: int) -> None:
    del layer.weight
    layer.__class__, layer.qmax = _with_integers(layer.__class__), qmax
    zeros = torch.zeros_like(scales, dtype=torch.int64 if scales.dim() == 1 else torch.int8)
    for name, tensor in (("integers", integers), ("scales", scales), ("zeros", zeros)):
        layer.register_buffer(name, tensor)


def _per_channel(weight: Tensor, qmax: int = 127) -> tuple[Tensor, Tensor, int]:
    return *gptq.round_rows(weight, qmax), qmax


def _prepare_input(layer: Any, inputs: tuple[Any]) -> Tensor:
    """Quantize and dequantize a layer's input per token. Layers with the same input share it."""
    [given] = inputs
    key = write_count(given), layer.input_group
    if getattr(given, "prepared_for", None) != key:
        x = given if layer.damping is None else given * layer.damping
        both = quantized.choose_qparams_per_token_asymmetric(x, torch.int8)
        settings = (*both, -128, 127, torch.int8)
        integers = quantized.quantize_per_token(x, *settings)
        given.prepared = quantized.dequantize_per_token(integers, *settings, torch.float32)
        given.prepared_for = key
    return given.prepared


def _quantize_input_of(layer: Any, damping: Tensor | None) -> None:
    layer.register_buffer("damping", damping)
    layer.input_group = id(damping)
    layer.register_forward_pre_hook(_prepare_input)


class _OneDnn(TorchFunctionMode):
    """Runs linear layers on oneDNN, which is twice as fast as the default MKL on AMD processors."""

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_plain = op is F.linear and len(args) == 3 and args[1].dtype == torch.float32
        if is_plain and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
            return onednn_linear(*args)
        return op(*args, **kwargs or {})


@torch.no_grad()
def sample_text(model: Any, context: int, rows: int = _SAMPLES, seed: int = 0) -> Tensor:
    """Sample rows of token ids from the model itself, since no fixed text suits every model."""
    random = torch.Generator().manual_seed(seed)
    size = model.get_input_embeddings().num_embeddings
    # Start from a common token. Tokenizers give those the low ids.
    text, cache = [torch.randint(size // 100, size // 8 + 1, (rows, 1), generator=random)], None
    argument = cache_argument(model)
    while len(text) < min(_SAMPLE_LENGTH, context):
        with _OneDnn():
            result = model(text[-1], **{argument: cache}, use_cache=True)
        scores, tokens = result.logits[:, -1].topk(min(_TOP_K, size))
        cache = result.get(argument)
        text.append(tokens.gather(1, scores.softmax(1).multinomial(1, generator=random)))
    return torch.cat(text, 1)


@torch.no_grad()
def quantize_layers(model: Any, scheme: Scheme, text: Tensor | None) -> None:
    """Quantize the linear layers. GPTQ and SmoothQuant need the calibration tokens in `text`.

    The embedding and the head always get 8 bits, and stay tied if they were.
    """
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    layers = [m for m in model.modules() if isinstance(m, nn.Linear) and m is not head]
    for layer in (embedding, head, *layers):
        if not layer.weight.sum().isfinite():
            raise ExportError(f"a weight of sizes {list(layer.weight.shape)} holds NaN or infinity")
    qmax = 2 ** (scheme.weight_bits - 1) - 1
    # SmoothQuant would cost low-bit weights more accuracy than it gains for the inputs.
    smooths = scheme.dynamic and scheme.weight_bits >= 8
    latest: list[Any] = [None]

    def quantize_layer(layer: Any, inputs: tuple[Tensor]) -> Tensor:
        # The query, key and value projections have the same input, so they share its statistics.
        if latest[0] is not inputs[0]:
            latest[:] = inputs[0], gptq.InputStatistics(inputs[0], smooth=smooths)
        stats = latest[1]
        if not isinstance(layer, _IntegerWeight):
            smoothings[layer] = factors = stats.smoothing
            weight = layer.weight.detach() if factors is None else layer.weight / factors
            _store(layer, *_quantize_weight(weight, scheme, qmax, stats))
        return inputs[0] if smoothings[layer] is None else inputs[0] * smoothings[layer]

    smoothings: dict[nn.Module, Tensor | None] = {}
    if text is not None:
        # Quantize each layer as the text reaches it, so that its input includes earlier errors.
        hooks = [layer.register_forward_pre_hook(quantize_layer) for layer in layers]
        with _OneDnn():
            model.base_model(text, use_cache=False)
        for hook in hooks:
            hook.remove()
    for layer in model.modules():
        if isinstance(layer, ExpertLinear):
            layer.quantize(scheme.weight_bits, None)
    for layer in layers:
        if not isinstance(layer, _IntegerWeight):
            _store(layer, *_per_channel(layer.weight, qmax))
    rows, is_tied = _per_channel(embedding.weight), head.weight is embedding.weight
    _store(head, *(rows if is_tied else _per_channel(head.weight)))
    _store(embedding, *rows)
    for layer in (head, *layers) if scheme.dynamic else ():
        _quantize_input_of(layer, smoothings.get(layer))


def _quantize_weight(
    weight: Tensor, scheme: Scheme, qmax: int, stats: gptq.InputStatistics
) -> tuple[Tensor, Tensor, int]:
    if scheme.weight_bits >= 8:
        return _per_channel(weight, qmax)
    grouped = isinstance(scheme.granularity, int) and weight.shape[1] % scheme.granularity == 0
    group = int(scheme.granularity) if grouped else weight.shape[1]
    scales = gptq.group_scales(weight, group, qmax, stats.variances)
    integers = gptq.round_weights(weight, scales, qmax, stats)
    return integers, scales if grouped else scales[:, 0], qmax
