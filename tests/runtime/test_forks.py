"""A forked child gets the right answer or an error from every backend, and can exit."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute import plugins
from depute.runtime.adapter import why_not_runnable
from tests.helpers.builds import check

SURVIVES = {"xnnpack": True} | dict.fromkeys(
    ["vulkan", "openvino", "mps", "qualcomm", "mediatek"], False
)


@pytest.fixture(scope="module", params=SURVIVES)
def backend(request):
    if why := why_not_runnable(plugins.find(request.param)):
        pytest.skip(why)
    return request.param


@pytest.fixture(scope="module")
def folder(backend, tmp_path_factory):
    """It has a file for the backend alone, and one that can fall back on the portable kernels."""
    model, x = nn.Sequential(nn.Linear(64, 64), nn.ReLU()).eval(), torch.randn(4, 64)
    own, portable = (
        depute.export(model, (x,), partitioners=names, check=False) for names in ([backend], [])
    )
    assert own.report.partitions
    folder = tmp_path_factory.mktemp(backend)
    np.savez(folder / "case.npz", x=x, want=model(x).detach())
    own.save(folder / "own.pte")
    depute.combine([own, portable]).save(folder / "either.pte")
    return folder


@pytest.mark.parametrize("parent", ["idle", "loaded", "running"])
def test_a_forked_child(backend, folder, parent):
    script = Path(__file__).with_name("scripts.py")
    lines = check(sys.executable, script, "fork_with_backend", parent, cwd=folder).splitlines()
    # Qualcomm's emulator prints a line of its own.
    printed = [line for line in lines if "LIBNATIVE" not in line]
    works = SURVIVES[backend] or parent == "idle"
    outcome = "right" if works else "refused"
    inherited = [] if parent == "idle" else [outcome]
    assert printed == [*inherited, outcome, f"alternative={int(not works)}", "status=3", "right"]
