"""Splits a backend's partitions at random, to imitate CPU fallbacks and a user's op filters."""

import random

from torch.fx import Node

from depute.graph.quantization import is_conversion
from depute.partitioners import Restrict
from depute.partitioners.selection import Selection
from depute.plugins import Declined, Partitioner


class _RandomSelection(Selection):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    def allows(self, node: Node) -> bool | Declined:
        # The ops of one decomposition share a debug handle, so all or none of them are declined.
        draw = random.Random(f"{self._seed} {node.meta.get('debug_handle')}").random()
        if draw < 0.15 and not is_conversion(node):
            return Declined("the suite splits the graph here", offer_pieces=False)
        return True


def split_at_random(partitioner: Partitioner, seed: int) -> list[Partitioner]:
    """Return partitioners that leave some ops to the CPU, or to separate calls of the backend."""
    first = Restrict(partitioner)
    first._selection = _RandomSelection(seed)
    return [first, partitioner] if seed % 2 else [first]
