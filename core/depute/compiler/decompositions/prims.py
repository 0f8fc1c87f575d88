"""Maps the `prims` ops, which PyTorch's decompositions produce, to ATen ops that have kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from depute.compiler.decompositions.table import decomposes

aten, prims = torch.ops.aten, torch.ops.prims

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
    cat ceil conj_physical cos cosh digamma eq erf erfc exp exp2 expm1 fill floor fmax fmin
    fmod frexp gcd ge gt hypot igamma igammac imag isfinite le lgamma log log10 log1p log2 lt
    maximum minimum mul ne neg nextafter pow real reciprocal remainder reshape round rsqrt sign
    signbit sin sinh sqrt sub tan tanh trunc where
"""
_RENAMED = {
    "bessel_i0": aten.i0,
    "conj": aten.conj_physical,
    "erf_inv": aten.erfinv,
    "rev": aten.flip,
    "shift_left": aten.bitwise_left_shift,
    "shift_right_arithmetic": aten.bitwise_right_shift,
    "squeeze": aten.squeeze,
    "transpose": aten.permute,
    "view_of_dtype": aten.view.dtype,
}


def _forward_to(op: Any) -> Callable[..., Any]:
    return lambda *args, **_: op(*args)


for _name, _op in ({name: getattr(aten, name) for name in _SAME_NAME.split()} | _RENAMED).items():
    decomposes(getattr(prims, _name).default)(_forward_to(_op))


@decomposes(prims.div.default)
def div(a: Tensor, b: Tensor) -> Tensor:
    is_inexact = a.is_floating_point() or a.is_complex()
    return torch.div(a, b, rounding_mode=None if is_inexact else "trunc")


@decomposes(prims.convert_element_type.default)
def convert_element_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    return aten._to_copy(x, dtype=dtype)


@decomposes(prims.broadcast_in_dim.default)
def broadcast_in_dim(x: Tensor, shape: list[int], dims: list[int]) -> Tensor:
    sizes = dict(zip(dims, x.shape, strict=True))
    return x.reshape([sizes.get(dim, 1) for dim in range(len(shape))]).expand(shape)


@decomposes(prims.collapse.default, prims.collapse_view.default)
def collapse(x: Tensor, start: int, end: int) -> Tensor:
    return x.flatten(start, end)


@decomposes(prims.split_dim.default)
def split_dim(x: Tensor, dim: int, outer_length: int) -> Tensor:
    return x.unflatten(dim, (outer_length, x.shape[dim] // outer_length))


def _reduction(op: Any) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dims: list[int], *, output_dtype: torch.dtype | None = None) -> Tensor:
        # In prims an empty list of dims reduces nothing, whereas in ATen it reduces everything.
        return (op(x, dims) if dims else x.clone()).to(output_dtype or x.dtype)

    return reduce


for _name in ("sum", "amax", "amin"):
    decomposes(getattr(prims, _name).default)(_reduction(getattr(aten, _name)))


@decomposes(prims.var.default)
def var(x: Tensor, dims: list[int], correction: float | None = 1, **_: Any) -> Tensor:
    return torch.var(x, dims, correction=correction)


@decomposes(prims.iota.default)
def iota(length: int, *, start: int, step: int, dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.arange(start, start + length * step, step, dtype=dtype)


@decomposes(prims.empty.default)
def empty(shape: list[int], *, dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.empty(shape, dtype=dtype)


@decomposes(prims.uniform.default)
def uniform(shape: list[int], *, low: float, high: float, dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.rand(shape, dtype=dtype) * (high - low) + low


@decomposes(prims.normal.default)
def normal(shape: list[int], *, mean: float, std: float, dtype: torch.dtype, **_: Any) -> Tensor:
    return torch.randn(shape, dtype=dtype) * std + mean
