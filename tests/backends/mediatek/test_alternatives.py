"""One file for Snapdragon phones, Dimensity phones and any CPU."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import depute
from depute import plugins
from tests.backends.mediatek.support import small_net
from tests.helpers.common import snr_db

BACKENDS = ["qualcomm", "mediatek", "xnnpack"]
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="Qualcomm's compiler and emulator are for x86-64"
)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The file, its input, and a check of what an alternative gives."""
    torch.manual_seed(0)
    model, inputs = small_net()
    models = [depute.quantize(model, inputs, quantizer=b, calibration=[inputs]) for b in BACKENDS]
    builds = [depute.export(m, partitioners=[b]) for m, b in zip(models, BACKENDS, strict=True)]
    assert [{p.backend for p in b.report.partitions} for b in builds] == [{b} for b in BACKENDS]
    file = tmp_path_factory.mktemp("alternatives") / "model.pte"
    depute.combine(builds).save(file)

    def check(backend, result):
        want = model(*inputs)
        theirs = models[BACKENDS.index(backend)].module()(*inputs).detach()
        assert snr_db(result, want) >= snr_db(theirs, want) - 3

    return file, inputs[0], check


@pytest.mark.parametrize("backend", BACKENDS)
def test_from_python_with_one_plugin(built, backend):
    file, image, check = built
    others = [plugins.find(name) for name in BACKENDS if name != backend]
    for info in others:
        plugins.unregister(info.name)
    try:
        module = depute.load(file)
    finally:
        for info in others:
            plugins.register(info)
    assert module.alternative == BACKENDS.index(backend)
    check(backend, module.run(image)[0])


@pytest.mark.parametrize("backend", [*BACKENDS, None])
def test_without_python_with_one_plugin(built, backend, tmp_path):
    file, image, check = built
    np.save(tmp_path / "x.npy", image.numpy())
    # A copy of the runner has no installed plugins beside it.
    command = [shutil.copy(shutil.which("depute-run"), tmp_path), file, "x.npy", "--output", "."]
    command += ["--plugin", plugins.find(backend).library_path()] if backend else []
    env = os.environ | {"LD_LIBRARY_PATH": str(Path(depute.cmake_dir()).parents[1])}
    done = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    if backend is None:
        assert "none of the file's alternatives can run here" in done.stderr
    else:
        assert done.returncode == os.EX_OK, done.stderr
        check(backend, np.load(tmp_path / "output_0.npy"))
