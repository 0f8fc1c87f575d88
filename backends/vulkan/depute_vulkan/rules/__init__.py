"""One rule per op. Importing a module adds its rules to the table."""

from depute_vulkan.rules import (
    convolution,
    elementwise,
    functions,
    indexing,
    matmul,
    movement,
    pooling,
    reduction,
    textures,
)
from depute_vulkan.rules.table import rules

__all__ = [
    "convolution",
    "elementwise",
    "functions",
    "indexing",
    "matmul",
    "movement",
    "pooling",
    "reduction",
    "rules",
    "textures",
]
