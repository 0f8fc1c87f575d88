"""Lowers quantized and palettized tensors to Core ML's ops for them."""

from typing import Any

import numpy as np
import torch

from depute.graph import Quantization
from depute.partitioners import Operand
from depute.plugins import Unsupported
from depute_coreml.builder import FP32, MilBuilder, dtype_of
from depute_coreml.mil import types
from depute_coreml.palettes import BITS, palette_of

_BYTES = {torch.int8: np.int8, torch.uint8: np.uint8}


def weight(g: MilBuilder, x: Operand) -> Any:
    """Return the value of a layer's weight, which is palettized if it has few distinct values.

    A palettized weight is stored as indices into a table of those values.
    """
    palette = None if g.trial or g.target < 16 else palette_of(x.constant)
    if palette is None:
        return g.get(x)
    return g.once((x.node, "palette", g.real), lambda: _palettized(g, x.constant, palette))


def _palettized(g: MilBuilder, dense: Any, palette: torch.Tensor) -> Any:
    bits = next(bits for bits in BITS if len(palette) <= 2**bits)
    indices = torch.searchsorted(palette, dense.detach().contiguous()).to(torch.uint8).numpy()
    lut = np.pad(palette.numpy(), (0, 2**bits - len(palette))).astype(g.real)
    if g.target >= 18:
        indices = indices.astype(getattr(types, f"np_uint{bits}_dtype", np.uint8))
        lut = lut.reshape(*(1,) * indices.ndim, -1, 1)
        return g.emit("constexpr_lut_to_dense", indices=indices, lut=lut)
    rows = np.unpackbits(indices.reshape(-1, 1), 1, bits, "little")
    packed, shape = np.packbits(rows, bitorder="little"), np.array(indices.shape, np.uint32)
    return g.emit("constexpr_lut_to_dense", indices=packed, lut=lut, shape=shape)


def _integer_type(q: Quantization) -> Any:
    if q.is_dynamic:
        raise Unsupported("Core ML cannot quantize with a scale that is found at run time")
    if q.dtype not in _BYTES:
        raise Unsupported(f"Core ML quantizes to 8 bits or fewer, not to {q.dtype}")
    return _BYTES[q.dtype]


def _activations(g: MilBuilder, q: Quantization, real: Any) -> dict[str, Any]:
    integers = _integer_type(q)
    g.needs(17, "a quantized activation")
    if not q.is_per_tensor:
        raise Unsupported(f"its activations have a scale for each block of {q.block}, not just one")
    return {"scale": real(q.scale), "zero_point": integers(q.zero_point)}


def quantize(g: MilBuilder, var: Any, q: Quantization) -> Any:
    real, limits = dtype_of(var), torch.iinfo(q.dtype)
    settings = _activations(g, q, real)
    if (q.low, q.high) != (limits.min, limits.max):
        low, high = (real((n - q.zero_point) * q.scale) for n in (q.low, q.high))
        var = g.emit("clip", x=var, alpha=low, beta=high)
    return g.emit("quantize", input=var, output_dtype=_BYTES[q.dtype].__name__, **settings)


def dequantize(g: MilBuilder, x: Operand, q: Quantization) -> Any:
    integers = _integer_type(q)
    if x.constant is None:
        settings = _activations(g, q, g.real)
        return g.emit("dequantize", input=g.cast(x.value, integers), **settings)
    return g.once((x.node, "quantized", g.real, _key(q)), lambda: _quantized(g, x.constant, q))


def _key(q: Quantization) -> Any:
    return q.block, *(np.asarray(x).tobytes() for x in (q.scale, q.zero_point))


def _quantized(g: MilBuilder, weight: Any, q: Quantization) -> Any:
    data = np.ascontiguousarray(weight.numpy())
    grid = (1,) * data.ndim if q.is_per_tensor else q.scale.shape
    scale, zero = (np.asarray(x).reshape(grid) for x in (q.scale, q.zero_point))
    if not np.array_equal(zero.astype(data.dtype), zero):
        raise Unsupported(f"its zero points are not {q.dtype} values")
    least = -8 if q.dtype.is_signed else 0
    is_narrow = least <= min(q.low, zero.min()) and max(q.high, zero.max()) < least + 16
    axes = [axis for axis, count in enumerate(grid) if count > 1] or [0]
    if is_narrow:
        g.needs(18, "a 4-bit weight")
    if len(axes) > 1 or grid[axes[0]] not in (1, data.shape[axes[0]]):
        g.needs(18, "a weight with a scale for each block")
    g.needs(16, "a quantized weight")
    if g.target < 18:
        scale, zero = scale.astype(g.real).squeeze()[()], zero.astype(data.dtype).squeeze()[()]
        settings = {"scale": scale, "zero_point": zero, "axis": axes[0]}
        return g.emit("constexpr_affine_dequantize", quantized_data=data, **settings)
    narrow = types.np_int4_dtype if q.dtype.is_signed else types.np_uint4_dtype
    stored = narrow if is_narrow else data.dtype
    return g.emit(
        "constexpr_blockwise_shift_scale",
        data=data.astype(stored),
        scale=scale.astype(g.real),
        offset=zero.astype(stored) if zero.any() else None,
    )


def widen_for_small_scales(g: MilBuilder, quantizations: list[Quantization]) -> None:
    """Compute in fp32 if a scale would be subnormal in fp16, and so lose precision."""
    scales = (q.scale for q in quantizations if not q.is_dynamic)
    if any(torch.as_tensor(scale).max() < torch.finfo(torch.float16).tiny for scale in scales):
        g.real = FP32
