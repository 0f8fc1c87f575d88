"""Decompositions of elementwise ops and reductions."""

import math
from typing import Any

import torch
from torch import Tensor

from depute.compiler.decompositions.table import decomposes

aten = torch.ops.aten

decomposes(aten.clamp_min.default, aten.clamp_min.Tensor)(lambda x, low: x.clamp(min=low))
decomposes(aten.clamp_max.default, aten.clamp_max.Tensor)(lambda x, high: x.clamp(max=high))
decomposes(aten.fmax.default)(lambda a, b: torch.where((a > b) | b.isnan(), a, b))
decomposes(aten.fmin.default)(lambda a, b: torch.where((a < b) | b.isnan(), a, b))
decomposes(aten.frac.default)(lambda x: x - x.trunc())
decomposes(aten.mish.default)(lambda x: x * aten.softplus(x).tanh())
decomposes(aten.__lshift__.Tensor, aten.__lshift__.Scalar)(torch.bitwise_left_shift)
decomposes(aten.__rshift__.Tensor, aten.__rshift__.Scalar)(torch.bitwise_right_shift)


@decomposes(aten.ldexp.Tensor)
def ldexp(x: Tensor, exponent: Tensor) -> Any:
    """Scales in three steps, because 2 ** exponent may overflow where the result does not."""
    if not x.is_floating_point() or exponent.is_floating_point() or exponent.is_complex():
        return NotImplemented
    wide = torch.promote_types(x.dtype, torch.float32)
    most = -int(math.log2(torch.finfo(wide).tiny))
    result, left = x.to(wide), exponent.long()
    for _ in range(3):
        step = left.clamp(-most, most)
        result, left = result * torch.exp2(step.to(wide)), left - step
    return result.to(x.dtype)


def _with_number_first(op: Any) -> None:
    @decomposes(op.Scalar_Tensor)
    def as_tensors(number: Any, x: Tensor) -> Tensor:
        return op(torch.scalar_tensor(number, dtype=torch.result_type(x, number)), x)


for _name in ("and", "or", "xor", "left_shift", "right_shift"):
    _with_number_first(getattr(aten, f"bitwise_{_name}"))
_with_number_first(aten.remainder)


@decomposes(aten.remainder.Tensor, aten.remainder.Scalar)
def integer_remainder(x: Tensor, y: Any) -> Any:
    """For ExecuTorch's runtime, whose kernel wrongly gives the sign of the dividend."""
    rest = x.fmod(y)
    if rest.is_floating_point():
        return NotImplemented
    y = torch.zeros_like(rest) + y
    return torch.where(rest.sign() * y.sign() < 0, rest + y, rest)


@decomposes(aten.add.Tensor, aten.add.Scalar)
def integer_plus_real(x: Any, y: Any, alpha: Any = 1) -> Any:
    """For ExecuTorch's runtime, whose kernel does not promote a tensor to a number's type."""
    if type(y) is int and x.dtype == torch.bool:
        return torch.add(x.long(), y, alpha=alpha)
    if not isinstance(y, (float, torch.SymFloat)) or x.is_floating_point() or x.is_complex():
        return NotImplemented
    return torch.add(x.to(torch.result_type(x, 1.0)), y, alpha=alpha)


def _with_complex_numbers(*ops: Any) -> None:
    """Turn complex number arguments into tensors, since the file format has no complex Scalar."""
    for op in ops:

        @decomposes(op)
        def as_tensors(*args: Any, op: Any = op, **options: Any) -> Any:
            if not any(isinstance(x, complex) for x in args):
                return NotImplemented
            tensors = [torch.tensor(x) if isinstance(x, complex) else x for x in args]
            return op.overloadpacket(*tensors, **options)


for _name in ("add", "sub", "rsub", "mul", "div", "eq", "ne", "fill", "masked_fill"):
    _with_complex_numbers(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)
_with_complex_numbers(aten.pow.Tensor_Scalar, aten.pow.Scalar)
_with_complex_numbers(aten.where.Scalar, aten.where.ScalarSelf, aten.where.ScalarOther)


@decomposes(aten.add.Tensor)
def add_with_complex_alpha(x: Any, y: Any, alpha: Any = 1) -> Any:
    return x + y * alpha if isinstance(alpha, complex) else NotImplemented


@decomposes(aten.full.default)
def complex_full(size: Any, value: Any, *, dtype: Any = None, **_: Any) -> Any:
    if not isinstance(value, complex):
        return NotImplemented
    return torch.tensor(value, dtype=dtype).expand(size)


decomposes(aten.scalar_tensor.default)(lambda value, **options: complex_full((), value, **options))
decomposes(aten.full_like.default)(
    lambda x, value, dtype=None, **_: complex_full(x.shape, value, dtype=dtype or x.dtype)
)


@decomposes(aten.count_nonzero.default, aten.count_nonzero.dim_IntList)
def count_nonzero(x: Tensor, dim: Any = None) -> Tensor:
    return (x != 0).sum(dim)


@decomposes(aten.norm.Scalar, aten.norm.ScalarOpt_dim)
@decomposes(aten.norm.ScalarOpt_dtype, aten.norm.ScalarOpt_dim_dtype)
def norm(x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor:
    return aten.linalg_vector_norm(x, 2 if p is None else p, dim, keepdim, **options)


@decomposes(aten.linalg_vector_norm.default)
def complex_norm(z: Tensor, *args: Any, **_: Any) -> Any:
    return aten.linalg_vector_norm(z.abs(), *args) if z.is_complex() else NotImplemented


@decomposes(aten.std_mean.correction)
def std_mean(*args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    variance, mean = aten.var_mean.correction(*args, **options)
    return variance.sqrt(), mean
