"""One plugin binary serves Python, depute-run and a C++ application."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import depute
from tests.helpers.common import Fn
from tests.plugins import probe

X = np.float32([1, 2, 3, 4])
# The backend, a portable kernel and the plugin's own kernel each have a part.
MODEL = Fn(
    lambda self, x: probe.multiple(-(x * self.weight), 3), weight=torch.tensor([1.0, 2, 3, 4])
)
WITH_GAIN_2 = [-6, -24, -54, -96]


@pytest.fixture(scope="module")
def library(compile_plugin):
    return compile_plugin(probe.SOURCE)


@pytest.fixture
def file(register, library, tmp_path):
    register(probe.INFO, library=library)
    depute.export(MODEL, (torch.tensor(X),), partitioners=["probe"]).save(tmp_path / "model.pte")
    return tmp_path / "model.pte"


@pytest.fixture(scope="module")
def applications(tmp_path_factory):
    build, source = tmp_path_factory.mktemp("build"), Path(__file__).with_name("application")
    configure = ["cmake", "-S", source, "-B", build, f"-Ddepute_DIR={depute.cmake_dir()}"]
    subprocess.run(configure, check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    return build


def call(*words, **environment):
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
    return done.returncode, done.stdout + done.stderr


def test_in_python(file):
    assert depute.load(file, options={"probe": {"gain": 2}}).run(X)[0].tolist() == WITH_GAIN_2


@pytest.mark.parametrize("found_by", ["--plugin", "DEPUTE_PLUGIN_PATH"])
def test_in_depute_run(file, library, tmp_path, found_by):
    np.save(tmp_path / "x.npy", X)
    words = ["depute-run", file, tmp_path / "x.npy", "--option", "probe.gain=2"]
    words += ["--output", tmp_path]
    if found_by == "--plugin":
        status, said = call(*words, "--plugin", library)
    else:
        status, said = call(*words, DEPUTE_PLUGIN_PATH=str(library.parent))
    assert status == 0, said
    assert "depute: open with" in said
    assert np.load(tmp_path / "output_0.npy").tolist() == WITH_GAIN_2


def test_depute_run_names_what_is_missing_or_does_not_fit(file, compile_plugin):
    status, said = call("depute-run", file)
    assert status == 1 and "ProbeBackend" in said
    wrong = compile_plugin(probe.SOURCE, "-DMAJOR=2")
    status, said = call("depute-run", file, DEPUTE_PLUGIN_PATH=str(wrong.parent))
    assert status == 1 and 'the plugin "probe" was built for version 2' in said


def test_in_an_application(file, library, applications):
    expected = (0, "log: open with 1 threads\n" + "".join(f"{y} " for y in WITH_GAIN_2))
    assert call(applications / "loading", file, library) == expected
    assert call(applications / "linking", file) == expected
    status, said = call(applications / "loading", file)
    assert status == 1 and "ProbeBackend" in said


def test_an_application_refuses_another_major_version(file, applications, compile_plugin):
    status, said = call(applications / "loading", file, compile_plugin(probe.SOURCE, "-DMAJOR=2"))
    assert status == 1 and 'the plugin "probe" was built for version 2' in said
