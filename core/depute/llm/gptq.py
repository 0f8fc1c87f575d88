"""GPTQ (Frantar et al., 2022): rounds weights so that a layer's output changes least.

The weight's columns are rounded one at a time. The columns that remain are adjusted to compensate
for the error, as far as the correlation between the layer's input channels allows.
"""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# GPTQ's damping, added to the covariance's diagonal as a fraction of its mean. It is large because
# the calibration samples are few, and may be unlike the text that the model will get.
_RIDGE = 0.5
_CLIPPINGS = (1.0, 0.94, 0.88, 0.8)
_BATCH = 64


class InputStatistics:
    """A layer's calibration inputs. Tokens are normalized, so that outliers do not dominate."""

    def __init__(self, given: Tensor, smooth: bool = False) -> None:
        self.rows = F.normalize(given.flatten(0, -2), dim=1)
        # The input is multiplied by these per-channel factors and the weights are divided by them,
        # so that a few outlier channels do not set the quantization range of the whole input
        # (SmoothQuant, Xiao et al., 2022).
        self.smoothing = None
        if smooth:
            largest = self.rows.abs().amax(0).clamp(min=1e-6)
            self.smoothing = (largest.median() / largest).clamp(1e-3, 1).sqrt()
            self.rows *= self.smoothing
        variances = self.rows.square().sum(0)
        self.variances = variances + (_RIDGE * variances.mean() + 1e-12)
        # The channels by increasing variance. They are rounded from last to first.
        self.order = self.variances.argsort()

    @functools.cached_property
    def compensation(self) -> Tensor:
        """Entry [i, j] is how much of column j's rounding error column i compensates for."""
        columns = self.rows.T[self.order].contiguous()
        covariance = F.linear(columns, columns, None)
        covariance.diagonal().copy_(self.variances[self.order])
        factor = torch.linalg.cholesky(covariance, upper=True)
        return (factor / factor.diagonal()[:, None]).contiguous()


def round_rows(weight: Tensor, qmax: int) -> tuple[Tensor, Tensor]:
    """Round to the nearest, with a scale for each row. Returns the integers and the scales."""
    scales = (torch.linalg.vector_norm(weight, torch.inf, dim=1) / qmax).clamp(min=1e-12)
    parts = zip(weight.split(4096), scales[:, None].split(4096), strict=True)
    return torch.cat([(rows / by).round_().to(torch.int8) for rows, by in parts]), scales


def group_scales(weight: Tensor, group: int, qmax: int, importance: Tensor) -> Tensor:
    """Search for each group's best scale among bfloat16 values, which is what kernels store."""
    blocks, importance = weight.unflatten(1, (-1, group)), importance.view(-1, group)
    widest = torch.maximum(blocks.amax(2, True) / qmax, blocks.amin(2, True) / (-qmax - 1))
    best, least = widest, torch.full_like(widest, torch.inf)
    for clipping in _CLIPPINGS:
        scales = (widest * clipping).clamp(min=1e-12).bfloat16().float()
        error = (blocks / scales).round_().clamp_(-qmax - 1, qmax).mul_(scales).sub_(blocks)
        error = error.square_().mul_(importance).sum(2, True)
        best, least = scales.where(error < least, best), error.minimum(least)
    return best.squeeze(2)


def round_weights(weight: Tensor, scales: Tensor, qmax: int, stats: InputStatistics) -> Tensor:
    """Return the weight as integers, given a scale for each group of its columns."""
    order, factor = stats.order, stats.compensation
    exact = weight.T[order].contiguous()
    scale_rows = scales.T.contiguous().numpy()
    groups = (order // (len(order) // len(scale_rows))).tolist()
    errors, integers = torch.zeros_like(exact), np.empty(exact.shape, np.int8)
    # The inner loop uses NumPy, which has less overhead for each call than torch.
    exact_rows, error_rows, compensation = exact.numpy(), errors.numpy(), factor.numpy()
    for end in range(len(order), 0, -_BATCH):
        start = max(end - _BATCH, 0)
        wanted = torch.addmm(exact[start:end], factor[start:end, end:], errors[end:]).numpy()
        for i in range(end - 1, start - 1, -1):
            target = wanted[i - start] + compensation[i, i + 1 : end] @ error_rows[i + 1 : end]
            scale = scale_rows[groups[i]]
            integers[i] = rounded = np.rint(target / scale).clip(-qmax - 1, qmax)
            error_rows[i] = exact_rows[i] - rounded * scale
    return torch.from_numpy(integers)[order.argsort()].T.contiguous()
