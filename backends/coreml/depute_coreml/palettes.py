"""Palettization: storing a weight that has few distinct values as indices into a table of them."""

import copy

import numpy as np
import torch

from depute import ExportError

BITS = (1, 2, 4, 6, 8)
# With fewer elements than this, a weight would save less space than its palette takes.
_SMALLEST = 2048
_ROUNDS = 100


def palettize(model: torch.nn.Module, bits: int = 4) -> torch.nn.Module:
    """Return a copy of the model in which each large weight has 2 ** bits values, by k-means.

    The copy is an ordinary model, so you can measure its accuracy in PyTorch. The backend detects
    that a weight has few distinct values, and stores it as a palette.
    """
    if bits not in BITS:
        raise ExportError(f"bits is {bits!r}, but Core ML's palettes have one of {BITS}")
    if not isinstance(model, torch.nn.Module):
        raise ExportError(f"got a {type(model).__name__} to palettize, not an nn.Module")
    model = copy.deepcopy(model)
    for name, weight in model.named_parameters():
        if weight.is_floating_point() and weight.dim() > 1 and weight.numel() >= _SMALLEST:
            if not weight.isfinite().all():
                raise ExportError(f"the weight {name} holds NaN or infinity, so it has no palette")
            centres = _centres(weight.detach().flatten().double().sort().values, 2**bits)
            nearest = torch.bucketize(weight.detach().double().contiguous(), _between(centres))
            weight.data = centres.to(weight.dtype)[nearest]
    return model


def _between(centres: torch.Tensor) -> torch.Tensor:
    return (centres[1:] + centres[:-1]) / 2


def _centres(ordered: torch.Tensor, count: int) -> torch.Tensor:
    """Lloyd's algorithm. In one dimension a cluster is a run of the sorted values."""
    sums = torch.cat([ordered.new_zeros(1), ordered.cumsum(0)])
    # The algorithm converges slowly, so start near the optimum: make the density of the centres
    # proportional to the cube root of the density of the values.
    counts, edges = np.histogram(ordered.numpy(), 32)
    shares = np.cumsum([0, *np.cbrt(counts)])
    centres = torch.tensor(np.interp((np.arange(count) + 0.5) / count * shares[-1], shares, edges))
    for _ in range(_ROUNDS):
        cuts = torch.searchsorted(ordered, _between(centres))
        cuts = torch.cat([cuts.new_zeros(1), cuts, cuts.new_full((1,), len(ordered))])
        sizes = cuts.diff()
        centres = torch.where(sizes > 0, sums[cuts].diff() / sizes, centres).sort().values
    return centres


def palette_of(weight: torch.Tensor | None) -> torch.Tensor | None:
    """Return a weight's sorted distinct values, or None if it should not be a palette."""
    if weight is None or not weight.is_floating_point() or weight.numel() < _SMALLEST:
        return None
    most = 2 ** BITS[-1]
    if weight.dim() < 2 or len(weight.flatten()[:_SMALLEST].unique()) > most:
        return None
    values = weight.detach().unique()
    return values if len(values) <= most and values.isfinite().all() else None
