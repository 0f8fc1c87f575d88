"""A test's view of the mock: its settings, and the log of what the backend did."""

import ctypes
import dataclasses
import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

import depute
from depute import plugins
from depute_coreml import plugin
from tests.backends.coreml.mock.server import serving


class Device:
    def __init__(self, build: Path, log: Path, patch: pytest.MonkeyPatch) -> None:
        self._build, self._log, self._patch = build, log, patch
        with pytest.MonkeyPatch.context() as mac:
            mac.setattr(plugin, "has_core_ml", lambda: True)
            on_a_mac = plugin.depute_backend()
        self.plugin = build / "plugin" / str(on_a_mac.library).partition(":")[2]
        self._info = dataclasses.replace(on_a_mac, library=self.plugin)

    @functools.cached_property
    def library(self) -> ctypes.CDLL:
        return ctypes.CDLL(str(self._build / "libmock.so"))

    def load(self, file: Any, loader: Any = depute.load, **options: str) -> Any:
        """Load a file or a Program with the plugin that a Mac has. Export keeps the stand-in."""
        stand_in = plugins.find("coreml")
        plugins.unregister("coreml")
        plugins.register(self._info)
        try:
            return loader(getattr(file, "buffer", file), options={"coreml": options})
        finally:
            plugins.unregister("coreml")
            plugins.register(stand_in)

    def set(self, **settings: object) -> None:
        """Set the variables that README.md lists, such as `ios=17` for COREML_MOCK_IOS."""
        for name, value in settings.items():
            self._patch.setenv(f"COREML_MOCK_{name.upper()}", str(value))

    def events(self, kind: str) -> list[str]:
        """Return the rest of each line of the log that starts with the word `kind`."""
        lines = (line.partition(" ") for line in self._log.read_text().splitlines())
        return [rest for word, _, rest in lines if word == kind]

    def clear(self) -> None:
        self._log.write_text("")

    def held_objects(self) -> int:
        """Count the objects to which the backend in this process has a reference."""
        if self.library.mock_held_objects():
            gc.collect()  # A caught exception's traceback may hold a module.
        return int(self.library.mock_held_objects())


@contextmanager
def mock_device(build: Path, folder: Path) -> Iterator[Device]:
    """Point the mock, in this process and its children, at a new server, log and cache."""
    with serving() as server, pytest.MonkeyPatch.context() as patch:
        device = Device(build, log := folder / "mock.log", patch)
        device.clear()
        device.set(socket=server.server_address, log=log)
        patch.setenv("DEPUTE_CACHE", str(folder / "cache"))
        yield device
        assert not device.events("violation")
        assert not list(server.temporary.iterdir()), "a compiled model was left behind"
