"""Searches for the layers to keep in higher precision."""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

Layer = TypeVar("Layer", bound=Hashable)


def fewest_to_keep(
    alone_db: Mapping[Layer, float], snr_db: Callable[[set[Layer]], float], target_db: float
) -> set[Layer]:
    """Find a small set of layers that, kept in higher precision, brings the SNR to `target_db`.

    `alone_db` is each layer's SNR when only it is in low precision, and `snr_db` measures the model
    with a set of layers kept. Bisection finds how many of the worst layers are needed, and any of
    them that can be spared is then dropped. A smaller set may still exist.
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
