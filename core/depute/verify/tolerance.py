"""Compares two results, within a tolerance or by their noise."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depute.compiler.diagnostics import show
from depute.verify.magnitudes import finite_magnitudes, local_scales, masked

# The bound on an error in fp32, as a fraction of the expected value's scale.
FP32 = 1e-4
# A tensor with fewer elements than this is too small to judge by noise power alone, which would be
# mostly chance. So it also passes if its error is within a few epsilons.
FEW = 256
_QUANTIZED = (torch.int8, torch.uint8, torch.int16, torch.uint16)

# PyTorch's results can be 1e-4 off if several threads make a process's first call of an MKL vector
# function such as sqrt. One single-threaded call at import prevents that.
torch.ones(1, dtype=torch.float32, device="cpu").sqrt()


@dataclass
class Difference:
    # The largest error, as a fraction of the expected value's scale.
    error: float = 0.0
    # What is wrong, or "" if the answer is within its bound.
    problem: str = ""


def as_real(value: Any) -> Tensor:
    """A number, an array or a tensor as a real tensor. Floats are widened to fp32 at least."""
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    tensor = tensor.resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def is_numeric(value: Any) -> bool:
    return isinstance(value, (Tensor, np.ndarray, int, float, complex))


def form_problem(got: Any, want: Any) -> str:
    """How the type, the dtype or the shape differs, or ""."""
    if not isinstance(want, Tensor):
        same = type(got) is type(want) or {type(got), type(want)} <= {int, float, bool}
        return "" if same else f"it is {got!r}, but PyTorch gives {want!r}"
    if isinstance(got, (np.ndarray, Tensor)):
        got = torch.as_tensor(got)
        widened = (want.dtype, got.dtype) == (torch.bfloat16, torch.float32)
        if got.shape == want.shape and (got.dtype == want.dtype or widened):
            return ""
    return f"it is {show(got)}, but PyTorch gives {show(want)}"


def absolute_errors(ours: Tensor, theirs: Tensor) -> Tensor:
    """Zero where both are NaN or the same infinity, and infinite where only one is."""
    if not theirs.is_floating_point():
        # Doubles cannot tell all 64-bit integers apart.
        return (ours.double() - theirs.double()).abs().maximum((ours != theirs).double())
    errors = (ours - theirs).abs_()
    if errors.sum().isfinite():
        return errors
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    return errors.nan_to_num_(math.inf, math.inf).masked_fill_(same, 0)


def compare(
    got: Any,
    want: Any,
    tolerance: float,
    *,
    local: bool = False,
    slack: Tensor | None = None,
) -> Difference:
    """Floats must be within `tolerance` of their scale, and everything else must be equal.

    The scale is the largest expected magnitude. With `local`, each element has a scale from its own
    row or channel. `slack` is an extra absolute error that each element is allowed.
    """
    if problem := form_problem(got, want):
        return Difference(math.inf, problem)
    if not is_numeric(want):
        return Difference(0.0, "" if got == want else f"it is {got!r}, but PyTorch gives {want!r}")
    ours, theirs = as_real(got), as_real(want)
    if not theirs.numel():
        return Difference()
    errors = absolute_errors(ours, theirs)
    if slack is not None:
        errors = (errors - slack).clamp_(min=0)
    if not errors.max():
        return Difference()
    if theirs.is_floating_point():
        scales = local_scales(theirs) if local else finite_magnitudes(theirs).max()
        errors = (errors / scales).nan_to_num_(0, math.inf)
    error = float(errors.max())
    if theirs.is_floating_point() and error <= tolerance:
        return Difference(error)
    index = np.unravel_index(int(errors.argmax()), errors.shape)
    problem = f"at {[int(i) for i in index]} it is {ours[index].item():.7g}"
    problem += f", but PyTorch gives {theirs[index].item():.7g}"
    if theirs.is_floating_point() and math.isfinite(error) and tolerance:
        problem += f" (a relative error of {error:.2g}, over {tolerance:.2g})"
    return Difference(error, problem)


def compare_noise(
    got: Any,
    want: Any,
    tolerance: float,
    epsilon: float,
    precise: Callable[[], Any],
    others: Iterable[Any] | None = None,
    *,
    local: bool = False,
) -> Difference:
    """Like `compare`, but more lenient for a value computed in low precision (`epsilon` above 0).

    Such a value also passes if it is at most 3 dB noisier than `want`. The noise of each is its
    distance from `precise()`. For a quantized graph, `others` are further valid PyTorch results,
    and being within 3 dB of any of them is enough.
    """
    found = compare(got, want, tolerance, local=local)
    if not (found.problem and epsilon and math.isfinite(found.error) and is_numeric(want)):
        return found
    ours, theirs = as_real(got), as_real(want)
    if others is not None and theirs.dtype in _QUANTIZED:
        if found.error <= 1:
            return Difference()
        as_floats = (as_real(answer).float() for answer in others)
        pair = ours.float(), theirs.float()
        return compare_noise(*pair, tolerance, epsilon, precise, as_floats, local=local)
    if theirs.numel() < FEW and found.error <= 4 * epsilon:
        return Difference(found.error)
    signal = as_real(precise())
    if signal.shape == theirs.shape:
        noise = _noise_meter(signal, theirs, local)
        answers = (x for x in map(as_real, others or ()) if x.shape == theirs.shape)
        own = noise(ours)
        if any(own <= 2 * noise(answer) for answer in itertools.chain([theirs], answers)):
            return Difference(found.error)
    where = compare(got, want, 0, local=local).problem
    return Difference(found.error, f"{where} (more than 3 dB above PyTorch's own rounding noise)")


def _noise_meter(signal: Tensor, theirs: Tensor, local: bool) -> Callable[[Tensor], float]:
    """A function that measures noise: its power for floats, or the count of differing integers."""
    if not theirs.is_floating_point():
        return lambda values: float((values != signal).sum())
    signal = signal.double()
    counted = theirs.isfinite() & signal.isfinite()
    # Leave out mask values such as -1e9. Quantization clamps them, and that error would drown all
    # the others.
    counted = counted & ~masked(signal) if local else counted
    scales = local_scales(signal).clamp(min=1e-300) if local else 1
    return lambda values: float(((values - signal) / scales)[counted].square().sum())
