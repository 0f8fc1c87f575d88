"""Fixtures that generate, build and register plugins for one test."""

import dataclasses
import importlib
import subprocess
import sys

import pytest

import depute
from depute import plugins
from depute.plugins import scaffold


@pytest.fixture
def register():
    """Registers a plugin, with some fields changed, until the test ends."""
    names = []

    def register(info, **changes):
        plugins.register(info := dataclasses.replace(info, **changes))
        names.append(info.name)
        return info.name

    yield register
    for name in names:
        plugins.unregister(name)


@pytest.fixture(scope="session")
def compile_plugin(tmp_path_factory):
    def compile_plugin(source, *flags):
        library = tmp_path_factory.mktemp("plugin") / "libdepute_test.so"
        strict = ["-std=c11", "-O1", "-Wall", "-Wextra", "-Werror", "-fvisibility=hidden"]
        # With no undefined symbols, it cannot be linking anything from the runtime.
        shared = ["-shared", "-fPIC", "-Wl,--no-undefined", f"-I{depute.include_dir()}"]
        subprocess.run(["cc", *strict, *shared, *flags, source, "-o", library, "-lm"], check=True)
        return library

    return compile_plugin


@pytest.fixture(scope="session")
def scaffolds(tmp_path_factory):
    """The projects of a Python backend "toy" and a native one "ctoy", importable but not found."""
    folder = tmp_path_factory.mktemp("scaffolds")
    projects = [scaffold.create("toy", folder), scaffold.create("ctoy", folder, native=True)]
    paths = [str(projects[0]), str(projects[1] / "src")]
    sys.path += paths
    yield projects
    for path in paths:
        sys.path.remove(path)


@pytest.fixture
def toy(scaffolds):
    return importlib.import_module("depute_toy").depute_backend()


@pytest.fixture
def ctoy(scaffolds, compile_plugin):
    """Builds the native scaffold, with pieces of its C replaced."""

    def build(*replacements):
        source = (scaffolds[1] / "src/backend.c").read_text()
        for old, new in replacements:
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        (edited := scaffolds[1] / "src/edited.c").write_text(source)
        library = compile_plugin(edited, *(["-w"] if replacements else []))
        info = importlib.import_module("depute_ctoy").depute_backend()
        return dataclasses.replace(info, library=library)

    return build
