"""Choosing the layers to keep in higher precision."""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

Layer = TypeVar("Layer", bound=Hashable)


def fewest_to_keep(
    alone_db: Mapping[Layer, float], snr_db: Callable[[set[Layer]], float], target_db: float
) -> set[Layer]:
    """The worst layers, as many as bisection finds needed, less any that can then be spared.

    `alone_db` ranks the layers, lowest first, and `snr_db` measures the model with a set of them
    kept. This is a search, not a proof that no smaller set exists.
    """
    order = sorted(alone_db, key=alone_db.__getitem__)
    low, high = 0, len(order)
    while low < high:
        middle = (low + high) // 2 if low else 0
        if snr_db(set(order[:middle])) >= target_db:
            high = middle
        else:
            low = middle + 1
    kept = set(order[:high])
    for layer in reversed(order[: max(high - 1, 0)]):
        if alone_db[layer] >= target_db <= snr_db(kept - {layer}):
            kept.remove(layer)
    return kept
