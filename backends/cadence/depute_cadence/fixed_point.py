"""Converts scales to the fixed-point form that the kernels take."""

from typing import Any

import numpy as np

from depute.graph import Quantization
from depute.partitioners import Operand
from depute.plugins import Unsupported

NEEDS_INT8 = (
    "the Cadence kernels are int8 only. Quantize the model first, with "
    'depute.quantize(model, args, quantizer="cadence", calibration=...)'
)


def factors(reals: Any) -> np.ndarray:
    """Express each real as a row [multiplier, exponent], for multiplier * 2^(exponent - 31)."""
    reals = np.asarray(reals, np.float64).reshape(-1)
    if not np.isfinite(reals).all():
        raise Unsupported("one of its scales or weights is not finite")
    fractions, exponents = np.frexp(np.clip(reals, -(2**29), 2**29))
    multipliers = np.clip(np.rint(fractions * 2**31), 1 - 2**31, 2**31 - 1)
    # A factor this small rounds every int32 to 0.
    multipliers[exponents < -31] = 0
    return np.stack([multipliers, np.maximum(exponents, -31)], 1).astype("<i4")


def check_int8(x: Any) -> Quantization:
    """Return an activation's quantization. Raise Unsupported unless it is int8 with one scale."""
    q = x.quantization if isinstance(x, Operand) else None
    if q is None or q.dtype != x.dtype or q.dtype.itemsize != 1 or not q.dtype.is_signed:
        raise Unsupported(f"it reads or gives {x}; {NEEDS_INT8}")
    if not q.is_per_tensor or not 0 < q.scale < np.inf or not -128 <= q.zero_point <= 127:
        raise Unsupported(f"{x} needs one fixed scale, and a zero point within int8")
    return q
