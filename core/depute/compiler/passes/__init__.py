"""Rewrites of a whole graph that keep its results: normalization, constant folding, user passes."""
