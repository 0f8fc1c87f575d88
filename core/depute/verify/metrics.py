"""Accuracy metrics for an output in lower precision: SNR, cosine similarity and top-1 agreement."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from depute.verify.magnitudes import masked, slice_peaks, without_outliers
from depute.verify.tolerance import absolute_errors, as_real

# For each sample, the actual output and the float model's output.
Pairs = Sequence[tuple[Any, Any]]

# Values that are `_FAR_BELOW` times smaller than an output's peak get a separate SNR, if they make
# up at least `_LEAST_SHARE` of the output. Their signal power per element counts as at least
# `_LEAST_POWER`. An output that is all zeros is given that power too.
_FAR_BELOW, _LEAST_SHARE, _LEAST_POWER = 64, 0.1, 1e-4
# Softmax gives no weight to a score that is this far below all the others.
_HIDDEN_BY = 10


def _tensors(pairs: Pairs) -> list[tuple[Tensor, Tensor]] | None:
    """The pairs in fp64, stacked if they all have one shape. None if any shape is wrong."""
    found = [(as_real(got).double(), as_real(want).double()) for got, want in pairs]
    if any(got.shape != want.shape for got, want in found):
        return None
    if len(found) > 1 and len({want.shape for _, want in found}) == 1:
        gots, wants = zip(*found, strict=True)
        found = [(torch.stack(gots), torch.stack(wants))]
    return [pair for pair in found if pair[1].numel()]


def _without_masks(got: Tensor, want: Tensor) -> tuple[Tensor, Tensor]:
    """Zeroes the elements whose expected value is a mask, such as -1e9, or is not finite.

    A mask value may change, as long as it stays low enough to hide its element from a softmax. The
    amount by which it rises above that level counts as error.
    """
    hidden = masked(want) | want.isneginf()
    shown = want.isfinite() & ~hidden
    if shown.all():
        return got, want
    ceiling = (want[shown].min() if shown.any() else 0) - _HIDDEN_BY
    return got.where(shown, (got - ceiling).clamp(min=0).where(hidden, 0)), want.where(shown, 0)


def snr_db(pairs: Pairs) -> float:
    """The signal-to-noise ratio in dB, over all samples.

    If an output mixes small and huge values, as a detector mixes scores and boxes, the small ones
    get an SNR of their own, and the result is the lower of the two.
    """
    if (tensors := _tensors(pairs)) is None:
        return -math.inf
    # One row for all values and one for the small ones: count, signal power and noise power.
    totals = torch.zeros(2, 3, dtype=torch.float64)
    for got, want in (_without_masks(*pair) for pair in tensors):
        terms = torch.ones_like(want), want.square(), absolute_errors(got, want).square()
        magnitudes = want.abs()
        scales = slice_peaks(without_outliers(magnitudes)).maximum(magnitudes).clamp(min=1)
        small = scales * _FAR_BELOW < magnitudes.max()
        totals[0] += torch.stack([term.sum() for term in terms])
        if small.any():
            totals[1] += torch.stack([term[small].sum() for term in terms])
    (count, signal, noise), (small_count, small_signal, small_noise) = totals.tolist()
    ratios = [_decibels(signal or count * _LEAST_POWER, noise)]
    if small_count >= _LEAST_SHARE * count:
        ratios.append(_decibels(max(small_signal, small_count * _LEAST_POWER), small_noise))
    return min(ratios)


def _decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if math.isfinite(noise) else -math.inf


def cosine(pairs: Pairs) -> float:
    """The mean cosine similarity, over the items of each batch."""
    found = []
    for pair in pairs:
        for got, want in (_without_masks(*both) for both in _tensors([pair]) or ()):
            rows = [x.reshape(len(x) if x.dim() > 1 else 1, -1) for x in (got, want)]
            similar = F.cosine_similarity(*rows, eps=1e-300).nan_to_num(0)
            found.append(similar.where((rows[0] != rows[1]).any(1), 1))
    return float(torch.cat(found).mean()) if found else 0.0


def agreement(pairs: Pairs) -> float:
    """The share of labels that are equal."""
    tensors = _tensors(pairs)
    equal = torch.cat([(got == want).flatten() for got, want in tensors]) if tensors else None
    return float(tensors is not None) if equal is None else float(equal.double().mean())


def class_axis(name: str, value: Any) -> int | None:
    """The axis of an output's classes, if it looks like scores and not like features."""
    scores = as_real(value)
    if re.search("embed|hidden|pool|feature|box", name) or not scores.numel():
        return None
    if not scores.is_floating_point():
        return None
    is_named = re.search("logit|score|prob", name)
    axis = {2: 1, 3: 2 if is_named else None, 4: 1 if is_named else None}.get(scores.dim())
    if axis is None or scores.shape[axis] < 2:
        return None
    is_normalized = (scores.norm(dim=axis) - 1).abs().max() < 1e-3 and scores.min() < 0
    return None if is_normalized else axis


def top1_agreement(pairs: Pairs, axis: int) -> float:
    if _tensors(pairs) is None:
        return 0.0
    return agreement([(as_real(a).argmax(axis), as_real(b).argmax(axis)) for a, b in pairs])
