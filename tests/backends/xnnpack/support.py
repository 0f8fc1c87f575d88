"""Helpers for the tests of the XNNPACK backend."""

import numpy as np
import torch
from torch import nn

import depute
from depute_xnnpack import XnnpackPartitioner
from tests.helpers.common import as_module


def export(model, inputs, partitioner=None, **options):
    partitioners = [partitioner or XnnpackPartitioner()]
    return depute.export(
        as_module(model), tuple(inputs), partitioners=partitioners, check=False, **options
    )


def eager(model, inputs):
    with torch.no_grad():
        result = as_module(model)(*inputs)
    return list(result) if isinstance(result, (tuple, list)) else [result]


def assert_matches(actual, expected, tolerance=1e-5):
    """NaN and infinity must be in the same places, and the rest near the largest finite value."""
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected, strict=True):
        got = torch.as_tensor(np.array(got) if isinstance(got, np.ndarray) else got)
        finite = want[want.isfinite()]
        largest = finite.abs().max().item() if finite.numel() else 0
        torch.testing.assert_close(got, want, rtol=0, atol=tolerance * largest, equal_nan=True)


def with_statistics(norm):
    nn.init.normal_(norm.running_mean)
    nn.init.uniform_(norm.running_var, 0.2, 3)
    if norm.affine:
        nn.init.normal_(norm.weight)
        nn.init.normal_(norm.bias)
    return norm


def with_specials(x):
    """A copy with a NaN and both infinities, far apart."""
    flat = x.flatten().clone()
    for place, special in zip((0.1, 0.5, 0.9), (torch.nan, torch.inf, -torch.inf), strict=True):
        flat[int(place * len(flat))] = special
    return flat.view(x.shape)
