"""Rewrites of a whole graph that keep its meaning: normalizing, constant folding, user's passes."""
