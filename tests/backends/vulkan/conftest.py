"""Every test here runs on the validation layers, and fails if they report anything."""

import ctypes
import gc

import pytest

from tests.backends.vulkan.support import compiled


class Spy:
    """The counts and switches of spy.cpp."""

    def __init__(self, library):
        self.library, self.switched = ctypes.CDLL(library), set()

    def __getitem__(self, name):
        return ctypes.c_long.in_dll(self.library, name).value

    def __setitem__(self, name, value):
        self.switched.add(name)
        ctypes.c_long.in_dll(self.library, name).value = value

    def during(self, action, *names):
        """How much each count grows."""
        before = [self[name] for name in names]
        action()
        return {name: self[name] - old for name, old in zip(names, before, strict=True)}


@pytest.fixture(scope="session")
def spy_library(tmp_path_factory):
    return compiled("spy.cpp", tmp_path_factory.mktemp("spy"))


@pytest.fixture(autouse=True)
def spy(spy_library, tmp_path, monkeypatch):
    spy = Spy(spy_library)
    spy.log = tmp_path / "validation.log"
    spy.log.touch()
    monkeypatch.setenv("DEPUTE_VULKAN_LOADER", spy_library)
    monkeypatch.setenv("SPY_LOG", str(spy.log))
    # Without this, newer layers do not check what shaders write.
    monkeypatch.setenv("VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "1")
    monkeypatch.setenv("LP_NUM_THREADS", "1")
    yield spy
    if spy.switched:
        gc.collect()  # so that the next test opens the device anew
    for name in list(spy.switched):
        spy[name] = 0
    assert spy.log.read_text() == ""
