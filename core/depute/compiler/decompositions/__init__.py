"""Decompositions, by family. Importing a family registers it."""

from depute.compiler.decompositions import creation, general, gradients, indexing, nn, prims, shapes  # noqa: F401
from depute.compiler.decompositions.table import own_decompositions, torch_decompositions

__all__ = ["own_decompositions", "torch_decompositions"]
