"""Fixtures that generate, build and register plugins for one test."""

import dataclasses
import importlib
import subprocess
import sys

import pytest

import depute
from depute import plugins
from depute.plugins import scaffold
from tests import ROOT

RELEASED_PLUGIN = ROOT / "tests/released_files/plugin_v1"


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
    """Makes importable, but not found, the Python scaffold "toy", the whole-graph one "gtoy", and
    "ctoy", a plugin in C that was written for the first release."""
    folder = tmp_path_factory.mktemp("scaffolds")
    projects = [scaffold.create("toy", folder), scaffold.create("gtoy", folder, graph=True)]
    paths = [*map(str, projects), str(RELEASED_PLUGIN)]
    sys.path += paths
    yield projects
    for path in paths:
        sys.path.remove(path)


@pytest.fixture
def toy(scaffolds):
    return importlib.import_module("depute_toy").depute_backend()


@pytest.fixture
def gtoy(scaffolds):
    return importlib.import_module("depute_gtoy").depute_backend()


@pytest.fixture
def ctoy(scaffolds, compile_plugin, tmp_path):
    """Builds the plugin in C against the first release's header, with pieces of it replaced."""

    def build(*replacements):
        source = (RELEASED_PLUGIN / "backend.c").read_text()
        for old, new in replacements:
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        (edited := tmp_path / "edited.c").write_text(source)
        flags = ["-iquote", RELEASED_PLUGIN / "include", *(["-w"] if replacements else [])]
        library = compile_plugin(edited, *flags)
        info = importlib.import_module("depute_ctoy").depute_backend()
        return dataclasses.replace(info, library=library)

    return build
