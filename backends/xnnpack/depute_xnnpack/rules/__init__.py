"""The lowering rules, one for each op. Importing a module registers its rules."""

from depute_xnnpack.rules import (  # noqa: F401
    convolution,
    elementwise,
    matmul,
    movement,
    norms,
    pooling,
    quantized,
    reduction,
)
from depute_xnnpack.rules.table import rules as rules
