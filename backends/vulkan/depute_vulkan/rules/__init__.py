"""The lowering rules, one for each op. Importing a module registers its rules."""

from depute_vulkan.rules import (  # noqa: F401
    attention,
    convolution,
    elementwise,
    functions,
    indexing,
    matmul,
    movement,
    pooling,
    quantized,
    reduction,
)
from depute_vulkan.rules.table import rules as rules
