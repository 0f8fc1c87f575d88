"""From what the user gave as `partitioners` to a list of objects for each method."""

from collections.abc import Iterable, Mapping
from typing import Any

from depute import plugins
from depute.compiler.delegation import blaming
from depute.compiler.method import Method
from depute.errors import ExportError
from depute.plugins import Partitioner


def defaults() -> list[str]:
    return [plugin.name for plugin in plugins.installed().values() if plugin.default]


def resolve(item: Any) -> Partitioner:
    """A partitioner, or a backend's name."""
    if isinstance(item, str):
        plugin = plugins.find(item)
        with blaming(plugin.name, "its partitioner's constructor"):
            item = plugin.load("partitioner")()
    if isinstance(item, Partitioner):
        return item
    remedy = "Give a depute partitioner or a backend's name"
    if isinstance(item, type) and issubclass(item, Partitioner):
        remedy = f"Give an instance: {item.__name__}()"
    raise ExportError(f"{item!r} is not a partitioner. {remedy}")


def _listed(given: Any) -> list[Partitioner]:
    if given is None:
        given = defaults()
    many = isinstance(given, Iterable) and not isinstance(given, str)
    return [resolve(item) for item in (given if many else [given])]


def partitioner_lists(given: Any, methods: Mapping[str, Method]) -> dict[str, list[Partitioner]]:
    if isinstance(given, Mapping):
        return {name: _listed(given.get(name, [])) for name in methods}
    return dict.fromkeys(methods, _listed(given))
