"""Passes that most backends need. Each edits a graph in place; list them in `Preprocess.passes`."""

from depute.graph.fusion import fold_batch_norm, fuse_activations
from depute.graph.layout import choose_layout
from depute.graph.quantization import fold_quantize_pairs
from depute.graph.rank import limit_rank

__all__ = [
    "choose_layout",
    "fold_batch_norm",
    "fold_quantize_pairs",
    "fuse_activations",
    "limit_rank",
]
