"""Decompositions of elementwise ops and reductions."""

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


def _with_number_first(op: Any) -> None:
    @decomposes(op.Scalar_Tensor)
    def as_tensors(number: Any, x: Tensor) -> Tensor:
        return op(torch.scalar_tensor(number, dtype=torch.result_type(x, number)), x)


for _name in ("and", "or", "xor", "left_shift", "right_shift"):
    _with_number_first(getattr(aten, f"bitwise_{_name}"))
_with_number_first(aten.remainder)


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
