"""Decompositions of elementwise ops, reductions, indexing and creation."""
