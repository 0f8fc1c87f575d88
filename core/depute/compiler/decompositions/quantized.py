"""Decomposes quantized ops that have no kernel, and keeps embedding tables quantized."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from depute._torch import quantized
from depute.compiler.decompositions.table import decomposes
from depute.graph.nodes import add_constant, arguments, constant_of, first_argument
from depute.graph.quantization import is_dequantize, quantization_of

aten = torch.ops.aten


@decomposes(quantized.dequantize_per_channel_group.default)
def dequantize_groups(
    x: Tensor, scales: Tensor, zeros: Any, low: int, high: int, dtype: Any, size: int, result: Any
) -> Any:
    rows = x.reshape(-1, min(size, x.shape[-1]))
    zeros = None if zeros is None else zeros.flatten().long()
    real = quantized.dequantize_per_channel(rows, scales.flatten(), zeros, 0, low, high, dtype)
    return real.reshape(x.shape).to(result)


@decomposes(quantized.choose_qparams_symmetric.tensor)
def choose_symmetric(x: Tensor, low: int, high: int, eps: float, dtype: torch.dtype) -> Any:
    scale = (x.abs().max() / ((high - low) / 2)).float().clamp(min=eps).reshape(1)
    return scale.double(), torch.full((1,), 128 * (dtype == torch.uint8), dtype=torch.int64)


@decomposes(quantized.convert_element_type.no_fuse)
def convert(x: Tensor, dtype: torch.dtype) -> Any:
    return x.to(dtype)


# The quantized embedding ops. ExecuTorch defines the same ops when it is imported, so ours need a
# separate namespace. They only name the runtime's kernels, and never run in PyTorch.
NAMESPACE = "depute_quantized"
_EMBEDDINGS = {8: "embedding_byte", 4: "embedding_4bit", 2: "embedding_2bit"}
for _name in _EMBEDDINGS.values():
    torch.library.define(
        f"{NAMESPACE}::{_name}",
        "(Tensor weight, Tensor weight_scales, Tensor? weight_zero_points, int weight_quant_min, "
        "int weight_quant_max, Tensor indices) -> Tensor",
    )


def _packed(weight: Tensor, bits: int) -> Tensor:
    if bits == 8:
        return weight
    shifts = (4, 0) if bits == 4 else (0, 2, 4, 6)
    items = (weight + 2 ** (bits - 1)).to(torch.uint8).unflatten(1, (-1, len(shifts)))
    return (items << torch.tensor(shifts, dtype=torch.uint8)).sum(-1, dtype=torch.uint8)


def pack_embeddings(graph: Graph) -> None:
    """Fuse dequantize into embedding, so that a run dequantizes only the rows that it looks up."""
    for node in graph.find_nodes(op="call_function", target=aten.embedding.default):
        table, indices, *_ = arguments(node).values()
        q = quantization_of(table) if is_dequantize(table) else None
        weight = constant_of(first_argument(table)) if q else None
        if q is None or weight is None or q.is_dynamic or weight.element_size() != 1:
            continue
        if node.meta["val"].dtype != torch.float32 or (q.block and q.block[0] != 1):
            continue
        magnitude = max(-q.low, q.high + 1) if q.dtype.is_signed else 256
        fitting = (n for n in (2, 4) if magnitude <= 2 ** (n - 1) and weight.shape[1] * n % 8 == 0)
        bits = next(fitting, 8)
        scales, zeros = (
            torch.as_tensor(x).float().expand(len(weight), -1 if q.block else 1).squeeze(1)
            for x in (q.scale, q.zero_point)
        )
        low, high = (q.low, q.high) if bits == 8 else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        node.target = getattr(getattr(torch.ops, NAMESPACE), _EMBEDDINGS[bits]).default
        node.kwargs = {}
        node.args = (
            add_constant(graph, _packed(weight, bits), f"{node.name}_weight"),
            add_constant(graph, scales, f"{node.name}_scales"),
            None if q.is_symmetric else add_constant(graph, zeros, f"{node.name}_zeros"),
            low,
            high,
            indices,
        )
