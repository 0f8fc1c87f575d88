"""Quantizes a language model's layers in place, for weight-only and dynamic schemes.

Unlike `depute.quantize`, this needs no tracing and no second copy of the weights.
"""

import functools
from collections.abc import Mapping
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

_TOP_K = 50
_NOTED_SHARE = 0.25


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
    """Fake-quantize a layer's input per token. Layers with the same input share the result."""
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
def sample_text(model: Any, length: int, rows: int, seed: int = 0) -> Tensor:
    """Sample rows of token ids from the model itself, since no fixed text suits every model."""
    random = torch.Generator().manual_seed(seed)
    size = model.get_input_embeddings().num_embeddings
    # Start from a common token. Tokenizers give those the low ids.
    text, cache = [torch.randint(size // 100, size // 8 + 1, (rows, 1), generator=random)], None
    argument = cache_argument(model)
    while len(text) < length:
        with _OneDnn():
            result = model(text[-1], **{argument: cache}, use_cache=True)
        scores, tokens = result.logits[:, -1].topk(min(_TOP_K, size))
        cache = result.get(argument)
        text.append(tokens.gather(1, scores.softmax(1).multinomial(1, generator=random)))
    return torch.cat(text, 1)


def layers_to_quantize(model: Any) -> list[Any]:
    """Return the decoder's linear layers and expert layers.

    This leaves out the LM head, any image encoder, and MoE routers. An error in a router would send
    a token to other experts.
    """
    inside = list(model.get_decoder().modules())
    expert_counts = {len(layer.weight) for layer in inside if isinstance(layer, ExpertLinear)}
    # A router has an output for each expert, or is a module that transformers names as one.
    routers = {
        x for part in inside if type(part).__name__.endswith("Router") for x in part.modules()
    }
    return [
        layer
        for layer in inside
        if isinstance(layer, (nn.Linear, ExpertLinear))
        and layer is not model.get_output_embeddings()
        and layer not in routers
        and (isinstance(layer, ExpertLinear) or layer.out_features not in expert_counts)
    ]


def other_tables(model: Any) -> list[nn.Embedding]:
    """Return the decoder's other embeddings that are at least as large as that of the tokens."""
    main = model.get_input_embeddings()
    return [
        layer
        for layer in model.get_decoder().modules()
        if isinstance(layer, nn.Embedding)
        and layer is not main
        and layer.num_embeddings * layer.embedding_dim >= main.num_embeddings * main.embedding_dim
    ]


def float_weights_note(model: Any) -> list[str]:
    """Return a note for the report if weights that no scheme covers fill much of the file."""
    decoder = model.get_decoder()
    floats = {name: x.nbytes for name, x in decoder.named_parameters() if x.dim() > 1}
    total = sum(floats.values())
    if total < _NOTED_SHARE * (total + sum(x.nbytes for x in decoder.buffers())):
        return []
    largest = max(floats, key=floats.__getitem__)
    return [f"{total / 2**20:.3g} MiB of weights stay in floating point. The largest is {largest}"]


class _Calibration:
    """A forward pre-hook that quantizes each layer when it first runs.

    Earlier layers are already quantized by then, so a layer is calibrated on their real outputs.
    """

    def __init__(self, scheme: Scheme, bits: Mapping[nn.Module, int]) -> None:
        self._scheme, self._bits = scheme, bits
        self.smoothings: dict[nn.Module, Tensor | None] = {}
        self._input: Tensor | None = None
        self._stats: dict[bool, gptq.InputStatistics] = {}

    def _quantize(self, layer: Any, x: Tensor) -> None:
        # SmoothQuant would cost low-bit weights more accuracy than it gains for the inputs.
        smooths = self._scheme.dynamic and self._bits[layer] >= 8
        # The query, key and value projections have the same input, so they share its statistics.
        if self._input is not x:
            self._input, self._stats = x, {}
        if smooths not in self._stats:
            self._stats[smooths] = gptq.InputStatistics(x, smooths)
        stats = self._stats[smooths]
        self.smoothings[layer] = factors = stats.smoothing
        weight = layer.weight.detach() if factors is None else layer.weight / factors
        _store(layer, *_quantize_weight(weight, self._scheme, self._bits[layer], stats))

    def __call__(self, layer: Any, inputs: tuple[Tensor]) -> Tensor:
        if not isinstance(layer, _IntegerWeight):
            self._quantize(layer, inputs[0])
        return inputs[0] if self.smoothings[layer] is None else inputs[0] * self.smoothings[layer]


def _quantize_tables(model: Any, scheme: Scheme, hidden: Tensor) -> None:
    """Quantize the embedding and the LM head to 8 bits. Tied weights stay tied.

    The head's input, sampled in `hidden`, has a large mean. The mean is subtracted from the input,
    and its exact contribution is added back as a float bias.
    """
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    mean, is_tied = hidden.mean(0), head.weight is embedding.weight
    factors = gptq.InputStatistics(hidden - mean, scheme.dynamic).smoothing
    # Smoothing costs a tied embedding some precision, so use the factors' square roots.
    factors = None if factors is None else factors.sqrt()
    head.bias = nn.Parameter(F.linear(mean, head.weight, head.bias))
    rows = _per_channel(head.weight if factors is None else head.weight / factors)
    _store(embedding, *(rows if is_tied else _per_channel(embedding.weight)))
    _store(head, *rows)
    head.register_buffer("input_mean", mean)
    head.register_forward_pre_hook(lambda layer, x: x[0] - layer.input_mean)
    if factors is not None:
        _quantize_input_of(head, factors)
    if factors is not None and is_tied:
        embedding.register_buffer("damping", factors)
        embedding.register_forward_hook(lambda layer, _, rows: rows * layer.damping)


@torch.no_grad()
def quantize_layers(model: Any, scheme: Scheme, text: Tensor, bits: Mapping[Any, int]) -> None:
    """Quantize each layer of `bits` in place, calibrating on the rows of tokens in `text`."""
    head = model.get_output_embeddings()
    tables = other_tables(model)
    for layer in (model.get_input_embeddings(), head, *tables, *bits):
        if not layer.weight.sum().isfinite():
            raise ExportError(f"a weight of sizes {list(layer.weight.shape)} holds NaN or infinity")
    calibration, hidden = _Calibration(scheme, bits), []

    def keep_hidden(_: Any, inputs: tuple[Tensor]) -> Tensor:
        hidden.append(inputs[0].flatten(0, -2))
        return inputs[0][:, -1:]

    hooks = [x.register_forward_pre_hook(calibration) for x in bits if isinstance(x, nn.Linear)]
    hooks.append(head.register_forward_pre_hook(keep_hidden))
    with _OneDnn():
        model(text, use_cache=False)
    for hook in hooks:
        hook.remove()
    for layer in bits:
        if isinstance(layer, ExpertLinear):
            layer.quantize(bits[layer])
    # A layer that never ran as a module has its weight read directly, so it stays in float.
    for layer, smoothing in calibration.smoothings.items() if scheme.dynamic else ():
        _quantize_input_of(layer, smoothing)
    _quantize_tables(model, scheme, hidden[0])
    for table in tables:
        _store(table, *_per_channel(table.weight))


def _quantize_weight(
    weight: Tensor, scheme: Scheme, bits: int, stats: gptq.InputStatistics
) -> tuple[Tensor, Tensor, int]:
    qmax = 2 ** (bits - 1) - 1
    if bits >= 8:
        return _per_channel(weight, qmax)
    grouped = isinstance(scheme.granularity, int) and weight.shape[1] % scheme.granularity == 0
    group = int(scheme.granularity) if grouped else weight.shape[1]
    scales = gptq.group_scales(weight, group, qmax, stats.variances)
    integers = gptq.round_weights(weight, scales, qmax, stats)
    return integers, scales if grouped else scales[:, 0], qmax
