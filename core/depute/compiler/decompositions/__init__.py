"""Decompositions, by family. Importing a family registers it."""

from depute.compiler.decompositions import (  # noqa: F401
    creation,
    general,
    gradients,
    indexing,
    nn,
    prims,
    quantized,
    recurrent,
    shapes,
)
from depute.compiler.decompositions.table import own_decompositions, torch_decompositions

__all__ = ["own_decompositions", "torch_decompositions"]
