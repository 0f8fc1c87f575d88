"""Keeps a few calibration samples, to measure accuracy on, and the range of each input."""

import math
from typing import Any

import torch

from depute.compiler.ir.interpreter import copies
from depute.verify import metrics
from depute.verify.magnitudes import masked
from depute.verify.trials import is_constant

_MOST_KEPT = 8


def _ordinary_values(value: Any) -> torch.Tensor:
    """The finite floats of an input, without mask values (negative outliers such as -1e9)."""
    if not (torch.is_tensor(value) and value.is_floating_point()):
        return torch.zeros(0)
    return value[value.isfinite() & ~masked(value.float())].float()


class SampleLog:
    """Keeps a few samples, spread evenly over data of unknown length, and each input's range."""

    def __init__(self) -> None:
        self.kept: list[list[Any]] = []
        self.ranges: dict[int, tuple[float, float]] = {}
        self._stride, self._count = 1, 0

    def add(self, sample: list[Any]) -> None:
        if self._count % self._stride == 0 and len(self.kept) == _MOST_KEPT:
            self.kept, self._stride = self.kept[::2], 2 * self._stride
        if self._count % self._stride == 0:
            self.kept.append(copies(sample))
        self._count += 1
        for position, values in enumerate(map(_ordinary_values, sample)):
            if values.numel():
                low, high = self.ranges.get(position, (math.inf, -math.inf))
                least, most = float(values.min()), float(values.max())
                self.ranges[position] = min(low, least), max(high, most)

    def outside(self, example: list[Any], least_db: float) -> tuple[int, str] | None:
        """Find an example input that is far outside the calibrated range: its position, and why.

        An input is outside if int8 over that range would give it an SNR under `least_db`.
        """
        for position, (low, high) in self.ranges.items():
            values = _ordinary_values(example[position])
            if not values.numel() or is_constant(values):
                continue
            scale = (max(high, 0) - min(low, 0)) / 255 or 1.0
            rounded = (values.clamp(min(low, 0), max(high, 0)) / scale).round() * scale
            if metrics.snr_db([(rounded, values)]) < least_db:
                return position, (
                    f"ranges from {values.min():.3g} to {values.max():.3g} in the example, but "
                    f"from {low:.3g} to {high:.3g} in the calibration data"
                )
        return None
