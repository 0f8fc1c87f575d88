"""The most that a file may ask for."""

import dataclasses
from collections.abc import Mapping

from depute._native import default_limits
from depute.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """For `depute.load`, which refuses a file that is past one. The defaults fit any real model."""

    # Bytes of planned memory, tables, scratch, and what backends take through the runtime.
    memory: int = default_limits["memory"]
    # Dims of a tensor. The runtime has room for no more than the default.
    rank: int = default_limits["rank"]
    # Depth of the tuples, lists and dicts of inputs and outputs.
    nesting: int = default_limits["nesting"]
    methods: int = default_limits["methods"]
    # Of one method.
    inputs: int = default_limits["inputs"]
    # Values, instructions, arguments, bytes of names and so on, in the whole file.
    items: int = default_limits["items"]
    # Turns of all loops in one run.
    iterations: int = default_limits["iterations"]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most = default_limits["rank"] if name == "rank" else 2**63 - 1
            if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
                raise InputError(
                    f'the limit "{name}" is {value!r}, but must be a whole number from 1 to {most}'
                )


def as_limits(given: Limits | Mapping[str, int]) -> Limits:
    if isinstance(given, Limits):
        return given
    if not isinstance(given, Mapping) or not given.keys() <= default_limits.keys():
        raise InputError(
            f"the limits are {given!r}, but a depute.Limits was expected, or a dict with some of "
            f"its fields: {', '.join(default_limits)}"
        )
    return Limits(**given)
