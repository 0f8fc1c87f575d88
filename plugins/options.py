"""A backend's declared options, and the values that a command line gave for them."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from depute.errors import InputError

# The environment variable in which a command passes its --option values to subprocesses, as JSON.
VARIABLE = "DEPUTE_COMMAND_OPTIONS"


@dataclass(frozen=True)
class Option:
    """Declares an option, for `depute backends NAME` to list and for `--option` to set.

    `type` is str, int, float or bool. `choices` lists the only values allowed, the default first.
    """

    name: str
    help: str
    type: type = str
    choices: Sequence[str] = ()

    @property
    def values(self) -> str:
        """The values that the option takes, in words."""
        words = {bool: "true or false", int: "a whole number", float: "a number"}
        return ", ".join(self.choices) or words.get(self.type, "text")

    def parse(self, text: str) -> Any:
        """Convert a value from a command line, whatever its case. Raises ValueError."""
        named = {"true": True, "false": False} if self.type is bool else {}
        named |= {choice.lower(): self.type(choice) for choice in self.choices}
        if named and text.lower() not in named:
            raise ValueError(text)
        return named[text.lower()] if named else self.type(text)


def parsed(plugin: str, declared: Sequence[Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the keys of `given`, and convert its text values to their options' types."""
    options, values = {option.name: option for option in declared}, {}
    for key, value in given.items():
        if key not in options:
            known = ", ".join(options) or "none"
            raise InputError(f'the backend "{plugin}" has no option "{key}". It has: {known}')
        try:
            values[key] = options[key].parse(value) if isinstance(value, str) else value
        except ValueError:
            raise InputError(
                f"{plugin}.{key} is {value!r}, but it takes {options[key].values}"
            ) from None
    return values


def from_command_line(stage: Literal["export", "run"]) -> dict[str, dict[str, str]]:
    """Return the current command's options for one stage, by backend."""
    text = os.environ.get(VARIABLE)
    return dict(json.loads(text)[stage]) if text else {}
