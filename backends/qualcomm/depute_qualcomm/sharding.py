"""Splitting a partition into several that run one after another."""

import itertools
from collections.abc import Sequence

from torch.fx import Node

from depute.graph import bytes_of, constant_of

# How far a cut may be from an even split of the weights, as a fraction of one shard.
_SLACK = 0.15


def shard(nodes: Sequence[Node], chains: Sequence[Sequence[Node]], count: int) -> list[list[Node]]:
    """Cut nodes into up to `count` shards, each with about the same number of bytes of weights.

    Each cut goes where the fewest bytes of activations cross it. Each of `chains` lists nodes that
    must stay together, such as a quantized op and its quantize and dequantize nodes.
    """
    by_last = {chain[-1]: list(chain) for chain in chains}
    inner = {node for chain in chains for node in chain[:-1]}
    units = [by_last.get(node, [node]) for node in nodes if node not in inner]
    made = {node: index for index, unit in enumerate(units) for node in unit}
    made |= {user: made[n] for n in nodes for user in n.users if "getitem" in str(user.target)}
    weights, crossing = [0] * len(units), [0] * (len(units) + 1)
    for used in dict.fromkeys(used for node in nodes for used in node.all_input_nodes):
        readers = [made[user] for user in used.users if user in made]
        if constant_of(used) is not None:
            weights[min(readers)] += bytes_of(used)
        elif used in made:
            crossing[made[used] + 1] += bytes_of(used)
            crossing[max(readers) + 1] -= bytes_of(used)
    before, crossing = [0, *itertools.accumulate(weights)], list(itertools.accumulate(crossing))
    share = before[-1] / count

    def cut(target: float) -> int:
        def cost(at: int) -> tuple[float, int]:
            return max(abs(before[at] - target), _SLACK * share), crossing[at]

        return min(range(len(before)), key=cost)

    cuts = sorted({0, len(units), *(cut(share * k) for k in range(1, count))})
    return [[n for unit in units[a:b] for n in unit] for a, b in itertools.pairwise(cuts)]
