"""Chooses the bit width of each layer's weights, so that the file fits in a given size.

A layer's sensitivity is the rise in the model's loss that its rounding errors cause. That is
estimated from the gradient at the layer's output (the Fisher information), in one backward pass.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from depute.compiler.decompositions.experts import GROUP
from depute.errors import ExportError
from depute.llm import gptq, quantization
from depute.llm.experts import ExpertLinear

_MIB = 2**20
_ROWS, _ROWS_AT_ONCE = 32, 4
# Upper bounds on the file's bytes besides weights (ops, debug data and the export report): a fixed
# part, and a part for each quantized layer. A layer costs more with static shapes, because the file
# then has separate methods for prefill and decoding, each with its own ops.
_BASE_BYTES, _LAYER_BYTES, _STATIC_LAYER_BYTES = 64 << 10, 3 << 10, 8 << 10


def _rounded_output(layer: Any, inputs: tuple[Tensor, ...]) -> Tensor:
    """Return the layer's output with 4-bit weights."""
    if isinstance(layer, ExpertLinear):
        rounded = ExpertLinear(layer.weight, layer.bias)
        rounded.quantize(4)
        return rounded(*inputs)
    width = layer.weight.shape[1]
    group = GROUP if width % GROUP == 0 else width
    scale = gptq.group_scales(layer.weight, group, 7, torch.ones(width)).repeat_interleave(group, 1)
    # Call the layer's own `forward`, since a subclass of nn.Linear may use its weight in any way.
    exact = layer.weight
    layer.weight = nn.Parameter((exact / scale).round().clamp(-8, 7) * scale)
    try:
        return layer.forward(*inputs)
    finally:
        layer.weight = exact


def _sensitivities(model: Any, layers: list[Any], text: Tensor) -> dict[Any, float]:
    costs = dict.fromkeys(layers, 0.0)

    def watch(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        with torch.no_grad():
            error = _rounded_output(layer, inputs) - output

        def add(gradient: Tensor) -> None:
            costs[layer] += float((gradient * error).sum(-1).square().sum())

        if output.requires_grad:
            output.register_hook(add)

    embedded: list[Tensor] = []

    def start(_layer: Any, _inputs: Any, output: Tensor) -> Tensor:
        # The gradient starts here. The model gets ids, since it may look them up in other tables.
        embedded.append(output.detach().requires_grad_())
        return embedded[-1].clone()

    hooks = [layer.register_forward_hook(watch) for layer in layers]
    hooks.append(model.get_input_embeddings().register_forward_hook(start))
    with torch.enable_grad():
        for rows in text[:_ROWS].split(_ROWS_AT_ONCE):
            embedded.clear()
            logits = model(rows[:, :-1], use_cache=False).logits
            loss = F.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten(), reduction="sum")
            torch.autograd.grad(loss, embedded, allow_unused=True)
    for hook in hooks:
        hook.remove()
    return costs


def _bytes_in(layer: Any, bits: int) -> int:
    count, rows = layer.weight.numel(), layer.weight.numel() // layer.weight.shape[-1]
    # In 8 bits, each row has a float scale, and each input channel may have a smoothing factor.
    if bits == 8:
        return count + 4 * (rows + count // rows)
    return (bits * count + 16 * count // GROUP) // 8


def choose(
    model: Any,
    layers: list[Any],
    widths: Sequence[int],
    text: Tensor,
    size: float,
    other_bytes: int,
    static: bool,
) -> dict[nn.Module, int]:
    """Choose each layer's bits from `widths`, lowest 4, so that the file fits in `size` MiB."""
    tables = (model.get_input_embeddings().weight, model.get_output_embeddings().weight)
    others = quantization.other_tables(model)
    quantized = {id(layer.weight) for layer in (*layers, *others)} | set(map(id, tables))
    float_bytes = sum(x.nbytes for x in model.parameters() if id(x) not in quantized)
    # The embedding and the head are int8 with a float scale per row, and the head has a bias too.
    in_tables = sum(x.numel() for x in set(tables)) + 12 * len(tables[0])
    in_tables += sum(_bytes_in(table, 8) for table in others)
    overhead = _BASE_BYTES + len(layers) * (_STATIC_LAYER_BYTES if static else _LAYER_BYTES)
    least = other_bytes + float_bytes + in_tables + overhead + sum(_bytes_in(x, 4) for x in layers)
    left = size * _MIB - least
    if left < 0:
        raise ExportError(
            f"the size is {size:g} MiB, but in 4 bits the file takes {least / _MIB:.1f}. Give more"
        )
    costs, bits = _sensitivities(model, layers, text), dict.fromkeys(layers, 4)
    # Widen layers greedily, by gain per byte. Each extra bit cuts a layer's loss to a quarter.
    upgrades = []
    for layer in layers:
        is_grouped = isinstance(layer, nn.Linear) and layer.in_features % GROUP == 0
        for low, high in itertools.pairwise(widths if is_grouped else (4, 8)):
            extra = max(_bytes_in(layer, high) - _bytes_in(layer, low), 1)
            gain = costs[layer] * (4.0 ** (4 - low) - 4.0 ** (4 - high))
            upgrades.append((gain / extra, extra, layer, low, high))
    for _, extra, layer, low, high in sorted(upgrades, key=lambda x: -x[0]):
        if bits[layer] == low and extra <= left:
            bits[layer], left = high, left - extra
    return bits
