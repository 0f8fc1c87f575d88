"""Decompositions of the ops that make new tensors, random ones included."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from depute.compiler.decompositions.table import decomposes
from depute.errors import Unsupported

aten = torch.ops.aten

DType: TypeAlias = torch.dtype | None


def _like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dtype=None, **_: make(x.shape, dtype=dtype or x.dtype)


def _new(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, size, dtype=None, **_: make(size, dtype=dtype or x.dtype)


decomposes(aten.zeros_like.default, aten.zero.default)(_like(torch.zeros))
decomposes(aten.ones_like.default)(_like(torch.ones))
decomposes(aten.rand_like.default)(_like(torch.rand))
decomposes(aten.randn_like.default)(_like(torch.randn))
decomposes(aten.new_ones.default)(_new(torch.ones))
decomposes(aten.new_zeros.default)(_new(torch.zeros))


@decomposes(aten.new_full.default)
def new_full(x: Tensor, size: list[int], value: Any, *, dtype: DType = None, **_: Any) -> Tensor:
    return torch.full(size, value, dtype=dtype or x.dtype)


@decomposes(aten.arange.start)
def arange(start: Any, end: Any, *, dtype: DType = None, **_: Any) -> Tensor:
    return aten.arange.start_step(start, end, 1, dtype=dtype)


@decomposes(aten.linspace.default, aten.linspace.Tensor_Tensor)
@decomposes(aten.linspace.Tensor_Scalar, aten.linspace.Scalar_Tensor)
def integer_linspace(start: Any, end: Any, steps: int, *, dtype: DType = None, **_: Any) -> Any:
    """Truncate the endpoints first, as PyTorch's kernel does and its decomposition does not."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return NotImplemented
    first, last = ((torch.zeros((), dtype=torch.float64) + x).trunc() for x in (start, end))
    index, step = torch.arange(steps), (last - first) / torch.sym_max(steps - 1, 1)
    from_start = index < torch.sym_max(steps // 2, 1)
    return torch.where(from_start, first + step * index, last - step * (steps - 1 - index)).to(
        dtype
    )


@decomposes(aten.resize.default)
def resize(x: Tensor, size: list[int], **_: Any) -> Tensor:
    return aten.constant_pad_nd(x.reshape(-1), [0, math.prod(size) - x.numel()]).view(size)


@decomposes(aten.randint.default)
def randint(high: int, size: list[int], *, dtype: DType = None, **_: Any) -> Tensor:
    return aten.randint.low(0, high, size, dtype=dtype or torch.int64)


@decomposes(aten.randint_like.default, aten.randint_like.low_dtype)
def randint_like(x: Tensor, *limits: int, dtype: DType = None, **_: Any) -> Tensor:
    low, high = (0, *limits)[-2:]
    return aten.randint.low(low, high, x.shape, dtype=dtype or x.dtype)


def _refuse_generator(generator: Any) -> None:
    if generator is not None:
        raise Unsupported("a torch.Generator cannot be exported; seed the loaded module instead")


def _fine_uniform(shape: Any) -> Tensor:
    """Uniform samples in float64, so that tiny probabilities work whatever the op's dtype is."""
    return torch.rand(shape, dtype=torch.float64)


@decomposes(aten.uniform.default)
def uniform(x: Tensor, low: float = 0, high: float = 1, *, generator: Any = None) -> Tensor:
    _refuse_generator(generator)
    return torch.rand_like(x) * (high - low) + low


@decomposes(aten.normal_functional.default)
def normal_like(x: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Tensor:
    _refuse_generator(generator)
    return torch.randn_like(x) * std + mean


@decomposes(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor)
def bernoulli(x: Tensor, p: Tensor | float | None = None, *, generator: Any = None) -> Tensor:
    _refuse_generator(generator)
    return (_fine_uniform(x.shape) < (x if p is None else p)).to(x.dtype)


@decomposes(aten.rrelu_with_noise_functional.default)
def rrelu(
    x: Tensor, noise: Tensor, low: float, high: float, training: bool, generator: Any = None
) -> tuple[Tensor, Tensor]:
    if not training:
        return aten.leaky_relu(x, (low + high) / 2), noise.clone()
    slopes = torch.where(x <= 0, uniform(x, low, high, generator=generator), 1)
    return x * slopes, slopes


@decomposes(aten.multinomial.default)
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    _refuse_generator(generator)
    totals = weights.cumsum(-1, dtype=torch.float64)
    total = totals[..., -1:]
    aten._assert_async.msg(
        (weights >= 0).all() & ((total > 0) & (total < math.inf)).all(),
        "multinomial needs weights that are finite, not negative and not all zero",
    )
    if replacement or count == 1:
        draws = _fine_uniform((*weights.shape[:-1], count)) * total
        return torch.searchsorted(totals, draws, right=True)
    # Sampling without replacement: take the largest of weight / Exp(1), as PyTorch does.
    return (weights / -_fine_uniform(weights.shape).log()).topk(count).indices
