"""Fixed-point arithmetic in int32.

Each result has a scale and a bound that are known at export, and is shifted right just enough to
avoid overflow. An op therefore keeps over 20 bits of precision, and rounds its result only once.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from depute.plugins import Unsupported
from depute_arm.tosa import Tensor, constant
from depute_arm.values import Value, apply, literal

# TOSA defines RESCALE only for results below this bound.
_RESCALABLE = 2**29 - 1
_INT32_LIMIT = 2**30


def scaled(x: Value, scale: Any, absmax: float) -> Value:
    """Attach a scale and a largest possible magnitude to an operator's integer result."""
    return replace(x, scale=scale, zero=0, low=-absmax, high=absmax)


def from_floats(values: Any) -> Value:
    if not np.isfinite(largest := float(np.abs(values).max())):
        raise Unsupported(f"it has the constant {largest}, which cannot be quantized")
    scale = largest / 2**24 or 1.0
    return scaled(literal(np.rint(np.float64(values) / scale), "int32"), scale, largest / scale)


def rescale(x: Value, scale: float, dtype: str = "int32", zero: int = 0) -> Value:
    """Requantize to another scale, dtype and zero point, with saturation."""
    if (x.dtype, x.zero) == (dtype, zero) and np.all(x.scale == scale):
        return replace(x, scale=scale)
    factors = np.minimum(np.atleast_1d(x.scale / scale), _RESCALABLE // 2)
    ends = np.iinfo(dtype)
    most = _RESCALABLE if dtype == "int32" else 2 * ends.max + 2
    absmax = min(x.absmax * factors.max(), most)
    limits = {"low": max(zero - absmax, ends.min), "high": min(zero + absmax, ends.max)}
    if x.tensor.data is not None:
        integers = np.rint((x.tensor.data.astype(float) - x.zero) * factors).clip(-most, most)
        tensor = constant((integers + zero).clip(ends.min, ends.max), dtype)
        return Value(tensor, x.order, scale, zero, **limits)
    if x.absmax * factors.max() > _RESCALABLE:
        if x.dtype == "int48":
            raise Unsupported(f"its result's scale, {scale:.3g}, is too fine for its inputs'")
        bound = Value.of(constant(np.minimum(_RESCALABLE // factors, _INT32_LIMIT), "int32"))
        bound = replace(bound.with_rank(x.rank), order=x.order)
        opposite = replace(bound, tensor=constant(-bound.tensor.data, "int32"))
        x = apply("MAXIMUM", apply("MINIMUM", widen(x), bound), opposite)
    bits = 15 if x.dtype == "int48" else 31
    shifts = np.minimum(bits - np.frexp(factors)[1], 62)
    multipliers = np.minimum(np.rint(np.ldexp(factors, shifts)), 2**bits - 1)
    if shifts.min() < 2:
        raise Unsupported(f"its result's scale, {scale:.3g}, is too fine for its inputs'")
    inputs = [
        *(x.tensor, constant(multipliers, f"int{bits + 1}"), constant(shifts, "int8")),
        *(constant(x.zero, x.dtype), constant(zero, dtype)),
    ]
    attributes = {"scale32": bits == 31, "per_channel": len(factors) > 1}
    tensor = Tensor("RESCALE", dtype, x.tensor.shape, inputs, attributes)
    return Value(tensor, x.order, scale, zero, **limits)


def widen(x: Value) -> Value:
    """Convert to int32 with a zero point of 0."""
    if x.dtype == "int48":
        return rescale(x, x.scale * 2 ** _excess_bits(2 * x.absmax, _RESCALABLE))
    return rescale(x, x.scale) if x.dtype != "int32" else x


def _excess_bits(absmax: float, limit: float = _INT32_LIMIT) -> int:
    return max(math.ceil(math.log2(max(absmax, 1) / limit)), 0)


def _shift_down(x: Value, bits: Any) -> Value:
    return apply("ARITHMETIC_RIGHT_SHIFT", x, bits, round=True)


def _shift_up(x: Any, bits: Any) -> Value:
    return apply("LOGICAL_LEFT_SHIFT", x, bits)


def aligned(op: str, x: Value, y: Value) -> Value:
    """Apply ADD, SUB, MAXIMUM or MINIMUM, after bringing both operands to one scale."""
    largest = max(x.absmax * x.scale, y.absmax * y.scale)
    # Make the common scale a power of two times one operand's scale. Vela, the Ethos-U compiler,
    # can then fuse the rescales into the operator.
    scale = max((v for v in (x, y)), key=lambda v: (v.tensor.data is None, v.scale)).scale
    fine = all(v.scale == scale or v.tensor.data is not None for v in (x, y))
    if largest and not (fine and 2**20 * (x.scale != y.scale) <= largest / scale <= _RESCALABLE):
        scale *= 2.0 ** math.ceil(math.log2(largest / scale) - 27)
    x, y = rescale(x, scale), rescale(y, scale)
    absmax = x.absmax + y.absmax if op in ("ADD", "SUB") else max(x.absmax, y.absmax)
    return scaled(apply(op, x, y), scale, absmax)


def times(x: Value, factor: float) -> Value:
    if not factor or not math.isfinite(factor):
        return multiply(x, from_floats(factor))
    if factor < 0:
        x = scaled(apply("SUB", 0, wide := widen(x)), wide.scale, wide.absmax)
    return replace(x, scale=x.scale * abs(factor))


def multiply(x: Value, y: Value) -> Value:
    x, y = widen(x), widen(y)
    shift = _excess_bits(absmax := x.absmax * y.absmax)
    return scaled(apply("MUL", x, y, shift=shift), x.scale * y.scale * 2**shift, absmax / 2**shift)


def absolute(x: Value) -> Value:
    return scaled(apply("ABS", x := widen(x)), x.scale, x.absmax)


def total(x: Value, dims: Sequence[int]) -> Value:
    x, count = widen(x), math.prod(x.shape[dim] for dim in dims)
    shift = _excess_bits(x.absmax * count)
    coarse = _shift_down(x, shift) if shift else x
    result = coarse.reduce("SUM", dims)
    if shift and count > 32:
        # The bits that the shift drops can add up to most of a long sum, so sum them separately.
        fine = apply("SUB", x, _shift_up(coarse, shift))
        if spill := _excess_bits(count * 2 ** (shift - 1)):
            fine = _shift_down(fine, spill)
        result = apply("ADD", result, _shift_down(fine.reduce("SUM", dims), max(shift - spill, 0)))
    return scaled(result, x.scale * 2**shift, x.absmax * count / 2**shift)


def rough_maximum(x: Value, dims: Sequence[int]) -> Value:
    """Find the maximum. Wider inputs are rounded to int16, as Ethos-U55 has no int32 REDUCE_MAX."""
    if x.dtype not in ("int8", "int16"):
        x = rescale(x, x.absmax * x.scale / 2**14, "int16")
    return x.reduce("MAX", dims)


@functools.cache
def _fit(function: Callable[[Any], Any], bits: int) -> list[float]:
    """Return the lowest-degree polynomial within 2^-bits of a function on [-1, 1]."""
    points = np.linspace(-1, 1, 200)
    fits = (Chebyshev.interpolate(function, degree) for degree in range(2, 12))
    best = next(fit for fit in fits if np.abs(fit(points) - function(points)).max() < 2.0**-bits)
    return list(best.convert(kind=Polynomial).coef)


def _polynomial(x: Value, fraction: int, coefficients: list[float], result_fraction: int) -> Value:
    highest, *rest = (round(c * 2**result_fraction) for c in reversed(coefficients))
    result: Any = highest
    for coefficient in rest:
        result = apply("ADD", apply("MUL", x, result, shift=fraction), coefficient)
    return result


def _half_octave(u: Any) -> Any:
    return 2 ** (-u / 2)


def _mantissa_log(u: Any) -> Any:
    return np.log2(1.5 + u / 2)


def exp_of_minus(x: Value, bits: int) -> Value:
    """Compute exp(-x), x >= 0, as 2^-n (a right shift) times a polynomial in the remainder."""
    octaves = apply("MINIMUM", rescale(x, math.log(2) / 2**24), 31 << 24)
    whole = _shift_down(octaves, 24)
    rest = apply("SUB", octaves, _shift_up(whole, 24))
    result = _shift_down(_polynomial(rest, 23, _fit(_half_octave, bits), 28), whole)
    return scaled(result, 2.0**-28, 1.01 * 2**28)


def log(x: Value, bits: int) -> Value:
    """Compute the natural logarithm. An input of 0 is treated as the integer 1."""
    integers = apply("MAXIMUM", x := widen(x), 1)
    zeros = apply("SUB", apply("CLZ", integers), 1)
    mantissa = apply("SUB", _shift_up(integers, zeros), 3 << 29)
    octaves = _polynomial(mantissa, 29, _fit(_mantissa_log, bits), 22)
    offset = 30 + math.log2(x.scale)
    octaves = apply("SUB", apply("ADD", octaves, round(offset * 2**22)), _shift_up(zeros, 22))
    return scaled(octaves, math.log(2) / 2**22, max(abs(offset + 1), abs(offset - 30)) * 2**22)


def inverse_power(x: Value, power: float, least: float, bits: int) -> Value:
    """Compute max(x, least) ** -power."""
    above = aligned("SUB", log(x, bits), from_floats(math.log(least)))
    above = scaled(apply("MAXIMUM", above, 0), above.scale * power, above.absmax)
    return times(exp_of_minus(above, bits), least**-power)


def block_normalize(x: Value, dims: Sequence[int], floor: float) -> tuple[Value, Value]:
    """Scale x and `floor` by one power of two for each slice along `dims`.

    The power is chosen so that the larger of max(|x|) and `floor` ends up just below 1.
    """
    unit = max(x.absmax * x.scale, floor)
    x = scaled(rescale(x, unit / 2**28), unit / 2**28, 2**28)
    largest = apply("ADD", widen(rough_maximum(absolute(x), dims)), 1)
    largest = apply("MAXIMUM", largest, math.ceil(floor / unit * 2**14))
    shift = apply("SUB", apply("CLZ", largest), 16)
    shifted = _shift_up(x, shift), _shift_up(round(floor / x.scale), shift)
    return scaled(shifted[0], 2.0**-30, 2**30), scaled(shifted[1], 2.0**-30, 2**30)
