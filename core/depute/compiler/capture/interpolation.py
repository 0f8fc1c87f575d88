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
    factors = list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * dims
    op = _OPS.get((mode, dims, antialias))
    varies = any(isinstance(factor, (torch.SymFloat, torch.SymInt)) for factor in factors)
    if not (op and varies and size is None and len(factors) == dims) or recompute_scale_factor:
        options = mode, align_corners, recompute_scale_factor, antialias
        return F.interpolate(x, size, scale_factor, *options)
    factors = [torch.sym_float(factor) for factor in factors]
    sizes = [torch.sym_int(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True)]
    return UPSAMPLE(x, op, sizes, bool(align_corners), *factors)
