"""Placing buffers in an arena, so that buffers that are never live together share memory."""

import math
from collections.abc import Sequence

import numpy as np


def pack_lifetimes(
    buffers: Sequence[tuple[int, int, int]], alignment: int, limit: float = math.inf
) -> list[int]:
    """Return an offset for each (size, first use, last use), or -1 if it would end past `limit`.

    This is first fit: each buffer takes the lowest aligned gap between the earlier buffers whose
    lifetimes overlap its own. Giving the largest buffers first usually packs best.
    """
    _, firsts, lasts = np.array(buffers, np.int64).reshape(-1, 3).T
    starts, ends = np.full((2, len(buffers)), -1, np.int64)
    for i, (size, first, last) in enumerate(buffers):
        live = np.flatnonzero((firsts[:i] <= last) & (lasts[:i] >= first) & (starts[:i] >= 0))
        live = live[np.argsort(starts[live], kind="stable")]
        floors = np.concatenate(([0], np.maximum.accumulate(ends[live])))
        fits = np.flatnonzero(starts[live] - floors[:-1] >= size)
        offset = floors[fits[0]] if len(fits) else floors[-1]
        if offset + size <= limit:
            starts[i], ends[i] = offset, offset + size + -size % alignment
    return starts.tolist()
