"""Finds plugins in the entry-point group "depute". A broken plugin does not affect the others."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import pluggy

import depute
from depute.errors import BackendError, Error, ExportError
from depute.plugins import hookspecs
from depute.plugins.contract import Partitioner
from depute.plugins.hookspecs import BackendInfo
from depute.plugins.options import from_command_line, parsed


@dataclass
class _Registry:
    working: dict[str, BackendInfo] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    # The plugin's name for each backend id that is unusable, due to a clash or a version mismatch.
    broken_ids: dict[str, str] = field(default_factory=dict)


def _describe(entry: metadata.EntryPoint) -> BackendInfo:
    # Each plugin gets its own manager, because pluggy's loader stops at the first failure.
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


def _mismatch(info: BackendInfo) -> str | None:
    """Return why a plugin does not work with this version of depute, or None."""
    if not info.requires:
        return None
    from packaging.specifiers import SpecifierSet

    if SpecifierSet(info.requires).contains(depute.__version__, prereleases=True):
        return None
    return (
        f"its version {info.version} works with depute{info.requires}, but this is depute "
        f"{depute.__version__}. Install versions that match."
    )


def _origin(entry: metadata.EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value


@functools.cache
def _registry() -> _Registry:
    registry = _Registry()
    described: list[tuple[BackendInfo, metadata.EntryPoint]] = []
    for entry in sorted(metadata.entry_points(group="depute"), key=lambda e: (e.name, e.value)):
        try:
            if why := _mismatch(info := _describe(entry)):
                registry.broken[info.name] = why
                registry.broken_ids |= dict.fromkeys(info.ids, info.name)
            else:
                described.append((info, entry))
        except (Exception, SystemExit) as error:
            registry.broken[entry.name] = (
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
            registry.working[info.name] = info
            continue
        both = " and ".join(map(_origin, claims[clash]))
        registry.broken[info.name] = f'{both} both use the {clash[0]} "{clash[1]}". Uninstall one.'
        registry.broken_ids |= dict.fromkeys(info.ids, info.name)
    return registry


def _claims(info: BackendInfo) -> list[tuple[str, str]]:
    return [("name", info.name), *(("id", backend_id) for backend_id in dict.fromkeys(info.ids))]


def installed() -> dict[str, BackendInfo]:
    """Return the BackendInfo of each plugin that loaded, by name."""
    return dict(_registry().working)


def broken() -> dict[str, str]:
    """Return an error message for each plugin that failed to load, by name."""
    return dict(_registry().broken)


def register(info: BackendInfo) -> None:
    """Add a plugin without an entry point, as in a test. A clashing name raises BackendError."""
    if why := _mismatch(info):
        raise BackendError(f'the plugin "{info.name}" cannot be used: {why}')
    for other in _registry().working.values():
        for kind, value in set(_claims(info)) & set(_claims(other)):
            raise BackendError(f'the plugin "{other.name}" already has the {kind} "{value}"')
    _registry().working[info.name] = info


def unregister(name: str) -> None:
    """Remove the plugin with this name. Modules that are already loaded keep working."""
    del _registry().working[find(name).name]


def find(name: str) -> BackendInfo:
    """Return the plugin with this name or backend id, or raise BackendError."""
    registry = _registry()
    if name in registry.working:
        return registry.working[name]
    for info in registry.working.values():
        if name in info.ids:
            return info
    plugin = registry.broken_ids.get(name, name)
    if plugin in registry.broken:
        raise BackendError(f'the plugin "{plugin}" is broken: {registry.broken[plugin]}')
    failures = "".join(f' The plugin "{n}" is broken: {why}' for n, why in registry.broken.items())
    raise BackendError(
        f'no installed plugin provides the backend "{name}" '
        f"(installed: {', '.join(registry.working) or 'none'}). Install the plugin that does; "
        f"`depute backends` lists them.{failures}"
    )


@contextlib.contextmanager
def blaming(name: str, phase: str) -> Iterator[None]:
    """Turn an unexpected exception from a plugin's code into a BackendError that names it."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise BackendError(
            f'the plugin "{name}" failed in {phase}: {type(error).__name__}: {error}. Export '
            "without it, and report this to its authors"
        ) from error


def partitioner(given: Partitioner | str, /, **options: Any) -> Partitioner:
    """Return a partitioner of the backend named `given`, or `given` if it is one.

    `options` are among the backend's `export_options`. Text is converted to the option's type.
    """
    if options and not isinstance(given, str):
        raise ExportError("options go with a backend's name, and not with a partitioner")
    if isinstance(given, str):
        plugin = find(given)
        options = from_command_line("export").get(plugin.name, {}) | options
        options = parsed(plugin.name, plugin.export_options, options)
        with blaming(plugin.name, "its partitioner's constructor"):
            given = plugin.load("partitioner")(**options)
    if isinstance(given, Partitioner):
        return given
    remedy = "Give a depute partitioner or a backend's name"
    if isinstance(given, type) and issubclass(given, Partitioner):
        remedy = f"Give an instance: {given.__name__}()"
    raise ExportError(f"{given!r} is not a partitioner. {remedy}")
