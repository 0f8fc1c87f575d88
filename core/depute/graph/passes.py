"""Passes that most backends need. Each edits a graph in place; list them in `Preprocess.passes`."""

from depute.graph.fusion import fold_batch_norm, fuse_activations

__all__ = ["fold_batch_norm", "fuse_activations"]
