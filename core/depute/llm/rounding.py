"""Rounding weights to few bits so that a layer's results change least, on typical inputs.

This is GPTQ (Frantar et al., 2022): each input's weights are rounded in turn, and those still to
come make up for the error, as far as the inputs are correlated.
"""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Added to the covariance's diagonal, as a share of its mean, since the inputs seen are few.
_RIDGE = 0.05
_CLIPPINGS = (1.0, 0.94, 0.88, 0.8)
_BATCH = 64


class Inputs:
    """What a layer was given. Each token counts alike, though a few are far larger."""

    def __init__(self, given: Tensor, damp: bool = False) -> None:
        self.rows = F.normalize(given.flatten(0, -2), dim=1)
        # Factors for the inputs, which the weights undo. Without them, a few outsized inputs would
        # set the range that all are rounded in (SmoothQuant, Xiao et al., 2022).
        self.damping = None
        if damp:
            largest = self.rows.abs().amax(0).clamp(min=1e-6)
            self.damping = (largest.median() / largest).clamp(1e-3, 1).sqrt()
            self.rows *= self.damping
        variances = self.rows.square().sum(0)
        self.variances = variances + (_RIDGE * variances.mean() + 1e-12)
        # The inputs that vary most are last here, and are rounded first.
        self.order = self.variances.argsort()

    @functools.cached_property
    def shares(self) -> Tensor:
        """What share of each later input's error a weight takes on."""
        columns = self.rows.T[self.order].contiguous()
        covariance = F.linear(columns, columns, None)
        covariance.diagonal().copy_(self.variances[self.order])
        factor = torch.linalg.cholesky(covariance, upper=True)
        return (factor / factor.diagonal()[:, None]).contiguous()


def group_scales(weight: Tensor, group: int, high: int, importance: Tensor) -> Tensor:
    """For each group, the scale with the least error. Kernels keep them in bfloat16."""
    blocks, importance = weight.unflatten(1, (-1, group)), importance.view(-1, group)
    widest = torch.maximum(blocks.amax(2, True) / high, blocks.amin(2, True) / (-high - 1))
    best, least = widest, torch.full_like(widest, torch.inf)
    for clipping in _CLIPPINGS:
        scales = (widest * clipping).clamp(min=1e-12).bfloat16().float()
        error = (blocks / scales).round_().clamp_(-high - 1, high).mul_(scales).sub_(blocks)
        error = error.square_().mul_(importance).sum(2, True)
        best, least = scales.where(error < least, best), error.minimum(least)
    return best.squeeze(2)


def round_weights(weight: Tensor, scales: Tensor, high: int, seen: Inputs) -> Tensor:
    """The integers for a weight, given a scale for each group of its columns."""
    order, factor = seen.order, seen.shares
    exact = weight.T[order].contiguous()
    steps = scales.T.contiguous().numpy()
    groups = (order // (len(order) // len(steps))).tolist()
    errors, integers = torch.zeros_like(exact), np.empty(exact.shape, np.int8)
    # NumPy's calls cost less than torch's.
    exact_rows, error_rows, shares = exact.numpy(), errors.numpy(), factor.numpy()
    for end in range(len(order), 0, -_BATCH):
        start = max(end - _BATCH, 0)
        wanted = torch.addmm(exact[start:end], factor[start:end, end:], errors[end:]).numpy()
        for i in range(end - 1, start - 1, -1):
            target = wanted[i - start] + shares[i, i + 1 : end] @ error_rows[i + 1 : end]
            step = steps[groups[i]]
            integers[i] = rounded = np.rint(target / step).clip(-high - 1, high)
            error_rows[i] = exact_rows[i] - rounded * step
    return torch.from_numpy(integers)[order.argsort()].T.contiguous()
