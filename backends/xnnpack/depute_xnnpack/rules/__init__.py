"""One rule per op. Importing a module adds its rules to the table."""

from depute_xnnpack.rules import (
    convolution,
    elementwise,
    matmul,
    movement,
    pooling,
    quantized,
    reduction,
)
from depute_xnnpack.rules.table import CLAMPING_OPS, rules

__all__ = [
    "CLAMPING_OPS",
    "convolution",
    "elementwise",
    "matmul",
    "movement",
    "pooling",
    "quantized",
    "reduction",
    "rules",
]
