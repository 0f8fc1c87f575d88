"""Finds plugins through the entry-point group "depute". A broken one harms no other."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata

import pluggy

from depute.errors import BackendError, Error, ExportError
from depute.plugins import hookspecs
from depute.plugins.contract import Partitioner
from depute.plugins.hookspecs import BackendInfo


@dataclass
class _Found:
    working: dict[str, BackendInfo] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    # The name of the plugin behind each id that cannot be used.
    broken_ids: dict[str, str] = field(default_factory=dict)


def _describe(entry: metadata.EntryPoint) -> BackendInfo:
    # A manager for each, because pluggy's own loader stops at the first plugin that fails.
    manager = pluggy.PluginManager("depute")
    manager.add_hookspecs(hookspecs)
    manager.register(entry.load())
    manager.check_pending()
    results = manager.hook.depute_backend()
    if len(results) != 1 or not isinstance(results[0], BackendInfo):
        raise TypeError(
            "it needs a function depute_backend, marked @hookimpl, giving a BackendInfo"
        )
    return results[0]


def _origin(entry: metadata.EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value


@functools.cache
def _found() -> _Found:
    found = _Found()
    described: list[tuple[BackendInfo, metadata.EntryPoint]] = []
    for entry in sorted(metadata.entry_points(group="depute"), key=lambda e: (e.name, e.value)):
        try:
            described.append((_describe(entry), entry))
        except (Exception, SystemExit) as error:
            found.broken[entry.name] = (
                f"{entry.value}, from {_origin(entry)}, failed to load: "
                f"{type(error).__name__}: {error}. Repair or uninstall it."
            )
    claims: dict[tuple[str, str], list[metadata.EntryPoint]] = defaultdict(list)
    for info, entry in described:
        for claim in _claims(info):
            claims[claim].append(entry)
    for info, _ in described:
        clash = next((claim for claim in _claims(info) if len(claims[claim]) > 1), None)
        if clash is None:
            found.working[info.name] = info
            continue
        both = " and ".join(map(_origin, claims[clash]))
        found.broken[info.name] = f'{both} both use the {clash[0]} "{clash[1]}". Uninstall one.'
        found.broken_ids |= dict.fromkeys(info.ids, info.name)
    return found


def _claims(info: BackendInfo) -> list[tuple[str, str]]:
    return [("name", info.name), *(("id", backend_id) for backend_id in dict.fromkeys(info.ids))]


def installed() -> dict[str, BackendInfo]:
    """The plugins that loaded, by name."""
    return dict(_found().working)


def broken() -> dict[str, str]:
    """What is wrong with each of the others, by name."""
    return dict(_found().broken)


def register(info: BackendInfo) -> None:
    """Add a plugin that has no entry point, such as one in a test or a notebook."""
    for other in _found().working.values():
        for kind, value in set(_claims(info)) & set(_claims(other)):
            raise BackendError(f'the plugin "{other.name}" already has the {kind} "{value}"')
    _found().working[info.name] = info


def unregister(name: str) -> None:
    """Forget a plugin. Modules that are loaded keep working."""
    del _found().working[find(name).name]


def find(name: str) -> BackendInfo:
    """The plugin with this name or backend id."""
    found = _found()
    if name in found.working:
        return found.working[name]
    for info in found.working.values():
        if name in info.ids:
            return info
    plugin = found.broken_ids.get(name, name)
    if plugin in found.broken:
        raise BackendError(f'the plugin "{plugin}" is broken: {found.broken[plugin]}')
    failures = "".join(f' The plugin "{n}" is broken: {why}' for n, why in found.broken.items())
    raise BackendError(
        f'no installed plugin provides the backend "{name}" '
        f"(installed: {', '.join(found.working) or 'none'}). Install the plugin that does; "
        f"`depute backends` lists them.{failures}"
    )


@contextlib.contextmanager
def blaming(name: str, step: str) -> Iterator[None]:
    """Name the plugin in whatever its code raises."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise BackendError(
            f'the plugin "{name}" failed in {step}: {type(error).__name__}: {error}. Export '
            "without it, and report this to its authors"
        ) from error


def partitioner(given: Partitioner | str) -> Partitioner:
    """A backend's partitioner with its default settings, given its name; or the one given."""
    if isinstance(given, str):
        plugin = find(given)
        with blaming(plugin.name, "its partitioner's constructor"):
            given = plugin.load("partitioner")()
    if isinstance(given, Partitioner):
        return given
    remedy = "Give a depute partitioner or a backend's name"
    if isinstance(given, type) and issubclass(given, Partitioner):
        remedy = f"Give an instance: {given.__name__}()"
    raise ExportError(f"{given!r} is not a partitioner. {remedy}")
