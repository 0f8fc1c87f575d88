"""A route is one way to run a model's attention and recurrent layers with a cache.

The Decoder tries the routes in order, and uses the first that reproduces the model's output.
"""

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass


class Recurrence(enum.Enum):
    """How recurrent layers process several tokens, from the fastest way to the slowest."""

    # One graph takes any number of tokens. This suits attention and convolutions.
    ANY_LENGTH = enum.auto()
    # The model's own scan takes a chunk of a fixed size.
    SCAN = enum.auto()
    # The recurrence is unrolled over the chunk, for a model whose scan ignores the earlier state.
    STEPS = enum.auto()
    # The whole model takes one token at a time.
    ONE_TOKEN = enum.auto()


@dataclass(frozen=True)
class Route:
    # Whether the model computes attention itself, as one with ALiBi does.
    own_attention: bool
    recurrence: Recurrence


def routes(recurrent_names: Iterable[str]) -> Iterator[Route]:
    kinds = {name.partition("_")[0] for name in recurrent_names}
    ways = list(Recurrence)
    ways = ways[:1] if not kinds else ways[1:] if "recurrent" in kinds else ways
    for recurrence in ways:
        yield from (Route(own_attention, recurrence) for own_attention in (False, True))
