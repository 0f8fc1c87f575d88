"""Decompositions of the layers of neural networks."""
