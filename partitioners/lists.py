"""Turns the user's `partitioners` argument into a list of Partitioners for each method."""

from collections.abc import Iterable, Mapping
from typing import Any

from depute import plugins
from depute.partitioners import auto
from depute.plugins import Partitioner


def defaults() -> list[str]:
    return [plugin.name for plugin in plugins.installed().values() if plugin.default]


def flat_list(given: Any) -> list[Partitioner]:
    if given is None:
        return flat_list(defaults())
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [partitioner for item in given for partitioner in flat_list(item)]
    return auto() if given == "auto" else [plugins.partitioner(given)]


def partitioner_lists(given: Any, methods: Iterable[str]) -> dict[str, list[Partitioner]]:
    if isinstance(given, Mapping):
        return {name: flat_list(given.get(name, [])) for name in methods}
    return dict.fromkeys(methods, flat_list(given))
