"""Quantizing a language model's layers in place, for schemes whose activations need no ranges.

Unlike `depute.quantize`, this traces nothing and holds no second copy of the weights.
"""

import functools
import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from depute.errors import ExportError
from depute.llm import rounding
from depute.quantizers import Scheme

quantized = torch.ops.quantized_decomposed

_SAMPLES, _SAMPLE_LENGTH, _LIKELIEST = 32, 64, 50


class _Integers:
    """Mixed into a layer's class, so that its own `forward` reads a dequantized weight."""

    integers: Tensor
    scales: Tensor
    zeros: Tensor
    high: int

    @property
    def weight(self) -> Tensor:
        given, bounds = (self.integers, self.scales, self.zeros), (-self.high - 1, self.high)
        if self.scales.dim() == 1:
            return quantized.dequantize_per_channel(*given, 0, *bounds, torch.int8)
        group = self.integers.shape[1] // self.scales.shape[1]
        return quantized.dequantize_per_channel_group(
            *given, *bounds, torch.int8, group, torch.float32
        )


def is_rounded(layer: nn.Module) -> bool:
    return isinstance(layer, _Integers)


@functools.cache
def _with_integers(kind: Any) -> type:
    return type(kind.__name__, (_Integers, kind), {"__module__": kind.__module__})


def _store(layer: Any, integers: Tensor, scales: Tensor, high: int) -> None:
    del layer.weight
    layer.__class__, layer.high = _with_integers(layer.__class__), high
    zeros = torch.zeros_like(scales, dtype=torch.int64 if scales.dim() == 1 else torch.int8)
    for name, tensor in (("integers", integers), ("scales", scales), ("zeros", zeros)):
        layer.register_buffer(name, tensor)


def _by_rows(weight: Tensor, high: int = 127) -> tuple[Tensor, Tensor, int]:
    scales = (torch.linalg.vector_norm(weight, torch.inf, dim=1) / high).clamp(min=1e-12)
    parts = zip(weight.split(4096), scales[:, None].split(4096), strict=True)
    return torch.cat([(rows / by).round_().to(torch.int8) for rows, by in parts]), scales, high


def _prepare_input(layer: Any, inputs: tuple[Any]) -> Tensor:
    """Layers with one input share the result, which makes the graph quicker to trace."""
    [given] = inputs
    key = given._version, layer.input_group
    if getattr(given, "prepared_for", None) != key:
        x = given if layer.damping is None else given * layer.damping
        both = quantized.choose_qparams_per_token_asymmetric(x, torch.int8)
        settings = (*both, -128, 127, torch.int8)
        integers = quantized.quantize_per_token(x, *settings)
        given.prepared = quantized.dequantize_per_token(integers, *settings, torch.float32)
        given.prepared_for = key
    return given.prepared


def _round_input(layer: Any, damping: Tensor | None) -> None:
    layer.register_buffer("damping", damping)
    layer.input_group = id(damping)
    layer.register_forward_pre_hook(_prepare_input)


class _OneDnn(TorchFunctionMode):
    """Runs linears on oneDNN. MKL, the default, has half its speed on AMD's processors."""

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_plain = op is F.linear and len(args) == 3 and args[1].dtype == torch.float32
        if is_plain and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return op(*args, **kwargs or {})


@torch.no_grad()
def own_text(model: Any, context: int, rows: int = _SAMPLES, seed: int = 0) -> Tensor:
    """Rows of token ids that the model makes up, which suit it as no one text would suit all."""
    random = torch.Generator().manual_seed(seed)
    size = model.get_input_embeddings().num_embeddings
    # Tokenizers number the common tokens first.
    text, cache = [torch.randint(size // 100, size // 8 + 1, (rows, 1), generator=random)], None
    argument = (
        "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    )
    while len(text) < min(_SAMPLE_LENGTH, context):
        with _OneDnn():
            result = model(text[-1], **{argument: cache}, use_cache=True)
        scores, tokens = result.logits[:, -1].topk(min(_LIKELIEST, size))
        cache = result.get("cache", result.get("past_key_values"))
        text.append(tokens.gather(1, scores.softmax(1).multinomial(1, generator=random)))
    return torch.cat(text, 1)


@torch.no_grad()
def quantize_layers(model: Any, scheme: Scheme, text: Tensor | None) -> None:
    """Weights of under 8 bits, and rounded inputs, need `text`.

    The embedding and the head get 8 bits, and stay tied.
    """
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    layers = [m for m in model.modules() if isinstance(m, nn.Linear) and m is not head]
    for layer in (embedding, head, *layers):
        if not layer.weight.sum().isfinite():
            raise ExportError(f"a weight of sizes {list(layer.weight.shape)} holds NaN or infinity")
    high = 2 ** (scheme.weight_bits - 1) - 1
    # Weights of few bits lose more by it than the inputs gain.
    damps = scheme.dynamic and scheme.weight_bits >= 8
    latest: list[Any] = [None]

    def round_layer(layer: Any, inputs: tuple[Tensor]) -> Tensor:
        # Queries, keys and values have one input.
        if latest[0] is not inputs[0]:
            latest[:] = inputs[0], rounding.Inputs(inputs[0], damp=damps)
        seen = latest[1]
        if not isinstance(layer, _Integers):
            weight = layer.weight.detach() if seen.damping is None else layer.weight / seen.damping
            _store(layer, *_rounded(weight, scheme, high, seen))
            dampings[layer] = seen.damping
        return inputs[0] if dampings[layer] is None else inputs[0] * dampings[layer]

    dampings: dict[nn.Module, Tensor | None] = {}
    if text is not None:
        # Each layer is rounded as the text reaches it, so it sees the errors of those before.
        hooks = [layer.register_forward_pre_hook(round_layer) for layer in layers]
        with _OneDnn():
            model.base_model(text, use_cache=False)
        for hook in hooks:
            hook.remove()
    for layer in layers:
        if not isinstance(layer, _Integers):
            _store(layer, *_by_rows(layer.weight, high))
    rows, is_tied = _by_rows(embedding.weight), head.weight is embedding.weight
    _store(head, *(rows if is_tied else _by_rows(head.weight)))
    _store(embedding, *rows)
    for layer in (head, *layers) if scheme.dynamic else ():
        _round_input(layer, dampings.get(layer))


def _rounded(
    weight: Tensor, scheme: Scheme, high: int, seen: rounding.Inputs
) -> tuple[Tensor, Tensor, int]:
    if scheme.weight_bits >= 8:
        return _by_rows(weight, high)
    grouped = isinstance(scheme.granularity, int) and weight.shape[1] % scheme.granularity == 0
    group = int(scheme.granularity) if grouped else weight.shape[1]
    scales = rounding.group_scales(weight, group, high, seen.variances)
    return (
        rounding.round_weights(weight, scales, high, seen),
        scales if grouped else scales[:, 0],
        high,
    )
