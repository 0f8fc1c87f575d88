"""Resource limits for loading a file that is not trusted."""

import dataclasses
from collections.abc import Mapping

from depute._native import default_limits
from depute.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """The `limits` of `depute.load`, which refuses a file that exceeds any of them.

    The defaults fit any real model. A value that is not a positive integer raises InputError.
    """

    # The total bytes of tensor arenas, the runtime's tables, scratch memory, and what backends
    # allocate through the runtime.
    memory: int = default_limits["memory"]
    # The rank of a tensor. This limit cannot be raised above its default.
    rank: int = default_limits["rank"]
    # The nesting depth of tuples, lists and dicts in inputs and outputs.
    nesting: int = default_limits["nesting"]
    # The number of methods in the file.
    methods: int = default_limits["methods"]
    # The number of inputs of one method.
    inputs: int = default_limits["inputs"]
    # The total number of values, instructions, arguments, bytes of names and so on in the file.
    items: int = default_limits["items"]
    # The total number of loop iterations in one run.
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
