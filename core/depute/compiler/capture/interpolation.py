"""F.interpolate with scale factors that are computed from dynamic sizes.

PyTorch's upsampling ops take their factors as plain floats, so tracing them would make those sizes
static. Capture therefore records the custom op `depute::upsample`. Normalization replaces it with
PyTorch's op, since our kernels can read the factors at run time.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten

# The ATen op for each (mode, number of spatial dims, antialias).
_OPS = {
    **{("nearest", n, False): f"upsample_nearest{n}d" for n in (1, 2, 3)},
    **{("nearest-exact", n, False): f"_upsample_nearest_exact{n}d" for n in (1, 2, 3)},
    ("linear", 1, False): "upsample_linear1d",
    ("bilinear", 2, False): "upsample_bilinear2d",
    ("bilinear", 2, True): "_upsample_bilinear2d_aa",
    ("bicubic", 2, False): "upsample_bicubic2d",
    ("bicubic", 2, True): "_upsample_bicubic2d_aa",
    ("lanczos", 2, True): "_upsample_lanczos2d_aa",
    ("trilinear", 3, False): "upsample_trilinear3d",
}

_library = torch.library.Library("depute", "FRAGMENT")
_library.define(
    "upsample(Tensor x, str op, SymInt[] size, bool align_corners, Scalar first, "
    "Scalar? second=None, Scalar? third=None) -> Tensor"
)
UPSAMPLE = torch.ops.depute.upsample.default


def aten_call(
    x: Any, op: str, size: Any, align_corners: bool, *factors: Any
) -> tuple[Any, tuple[Any, ...]]:
    """Convert the arguments of `depute::upsample` to the ATen op and its arguments."""
    flags = () if "nearest" in op else (align_corners,)
    return getattr(aten, op).default, (x, size, *flags, *factors[: len(size)])


def _upsample(*args: Any) -> Any:
    op, given = aten_call(*args)
    return op(*given)


_library.impl("upsample", _upsample, "CPU")
torch.library.register_fake(
    UPSAMPLE, lambda x, op, size, *_: x.new_empty(*x.shape[:2], *size), lib=_library
)


def layout_changes_result(
    x: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", *_: Any, **__: Any
) -> bool:
    """Whether F.interpolate may pick other pixels if `x` is channels-last. See `_as_applied`."""
    is_vectorized = mode == "nearest" and x.dim() > 3 and statically_known_true(x.shape[1] > 3)
    return is_vectorized and any(map(_is_just_above_whole, _per_axis(x, scale_factor)))


def _per_axis(x: Tensor, factor: Any) -> list[Any]:
    return list(factor) if isinstance(factor, Sequence) else [factor] * (x.dim() - 2)


def _is_just_above_whole(factor: Any) -> bool:
    return isinstance(factor, float) and (1 < factor < 1.5 or 2 < factor < 2.5)


def _as_applied(size: Any, factor: Any) -> Any:
    """PyTorch's channels-last kernel uses a factor of exactly 1 or 2 if it gives the same size."""
    if not _is_just_above_whole(factor):
        return factor
    # 1 if the fraction makes the output larger, and otherwise 0. This is arithmetic, since an `if`
    # on a dynamic size would restrict the sizes that the file accepts.
    is_larger = torch.sym_min(torch.sym_int(size * factor) - int(factor) * size, 1)
    return factor * is_larger + int(factor) * (1 - is_larger)


def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Replaces F.interpolate during tracing. A call with constant factors goes to the original."""
    dims = x.dim() - 2
    factors = _per_axis(x, scale_factor)
    depends = len(factors) == dims and layout_changes_result(x, size, factors, mode)
    if depends and statically_known_true(x.stride(1) == 1):
        scale_factor = factors = list(map(_as_applied, x.shape[2:], factors))
    op = _OPS.get((mode, dims, antialias))
    varies = any(isinstance(factor, (torch.SymFloat, torch.SymInt)) for factor in factors)
    if not (op and varies and size is None and len(factors) == dims) or recompute_scale_factor:
        options = mode, align_corners, recompute_scale_factor, antialias
        return F.interpolate(x, size, scale_factor, *options)
    factors = [torch.sym_float(factor) for factor in factors]
    sizes = [torch.sym_int(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True)]
    return UPSAMPLE(x, op, sizes, bool(align_corners), *factors)
