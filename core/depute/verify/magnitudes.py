"""Chooses the scale that each element's error is measured against.

One scale for a whole tensor would let a few huge values, such as a mask of -1e9 or boxes in pixels,
hide any error in the rest. So each element's scale comes from its own row, column or channel.
"""

import functools
import math

import torch
from torch import Tensor

from depute._outliers import outlier_threshold

# A tensor whose values all stay below this has a single scale.
_MODERATE = 16.0
# A slice needs this many elements for its peak to be a useful scale.
_SMALLEST_SLICE = 8
# For normally distributed values, the largest magnitude is about this many times the 10th
# percentile of the magnitudes.
_PEAK_OVER_DECILE = 32


def finite_magnitudes(values: Tensor) -> Tensor:
    """Absolute values, with zero in place of NaN and infinity. bfloat16 is widened."""
    values = values.float() if values.dtype == torch.bfloat16 else values
    return values.detach().abs().nan_to_num(0, 0, 0)


def masked(values: Tensor) -> Tensor:
    """Which elements are mask values: negative outliers, such as -1e9 among attention scores."""
    return values <= -outlier_threshold(finite_magnitudes(values))


def without_outliers(magnitudes: Tensor) -> Tensor:
    threshold = outlier_threshold(magnitudes)
    return magnitudes if threshold == math.inf else magnitudes.where(magnitudes < threshold, 0)


def slice_peaks(ordinary: Tensor) -> Tensor:
    """For each element, the smallest peak of the slices that contain it, in a broadcastable shape.

    A slice is one index along one axis, such as a channel, a token or a detector's score column.
    """
    axes = [axis for axis, size in enumerate(ordinary.shape) if size > 1]
    thick = [axis for axis in axes if ordinary.numel() // ordinary.shape[axis] >= _SMALLEST_SLICE]
    peaks = (ordinary.amax([a for a in axes if a != axis], keepdim=True) for axis in thick)
    return functools.reduce(torch.minimum, peaks, ordinary.max())


def local_scales(values: Tensor) -> Tensor:
    """A scale for each element of a non-empty tensor, in a shape that broadcasts with it.

    A scale is at least 1 and at least the element's magnitude, but at most the tensor's peak.
    """
    magnitudes = finite_magnitudes(values)
    peak = magnitudes.max()
    if peak <= _MODERATE or values.numel() == 1:
        return peak
    ordinary = without_outliers(magnitudes)
    typical = slice_peaks(ordinary)
    # A vector has no slices, so estimate the scale from its smaller values.
    if values.numel() // max(values.shape) < _SMALLEST_SLICE and ordinary.any():
        nonzero = ordinary[ordinary > 0]
        decile = nonzero.kthvalue(len(nonzero) // 10 + 1).values
        typical = typical.minimum(_PEAK_OVER_DECILE * decile)
    return magnitudes.maximum(typical).clamp(min=1)
