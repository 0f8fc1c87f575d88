"""Selective builds, and the bare-metal C API, on this machine."""

import re
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import depute
from tests.helpers.common import Fn

HERE = Path(__file__).parent
X = torch.tensor([1.0, -2, 3, -4, 5, -6])
PLENTY = 500_000

# The first two choose the build. Their kernels meet dtypes that no tensor of theirs has.
MODELS = {
    "first": lambda x: (x.clamp(-3, 4).char() < (x * 40).clamp(0, 200).byte()) * x + 0.5,
    "second": lambda x: F.softmax(x.view(2, 3) @ x.view(3, 2) / 50, -1).flatten(),
    "listed": lambda x: x.abs(),
    "own kernel": lambda x: -x * x,
    "other op": lambda x: x - x * x,
    "other dtype": lambda x: (x.double() * x).float(),
}


def configure(folder, *settings):
    command = ["cmake", "-S", HERE, "-B", folder, "-GNinja", "-DDEPUTE_BARE_METAL=ON", *settings]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selective")
    for name, function in MODELS.items():
        depute.export(Fn(function), (X,), partitioners=[]).save(folder / f"{name}.pte")
    configured = configure(
        folder,
        "-DCMAKE_BUILD_TYPE=None",
        "-DDEPUTE_WERROR=ON",
        f"-DDEPUTE_SELECT_MODELS={folder}/first.pte;{folder}/second.pte",
        "-DDEPUTE_SELECT_OPS=aten::abs",
        "-DDEPUTE_SELECT_DTYPES=float32",
    )
    assert configured.returncode == 0, configured.stderr
    subprocess.run(["cmake", "--build", folder], check=True)

    def run(name, memory=PLENTY):
        command = [folder / "board_api", folder / f"{name}.pte", str(memory)]
        return subprocess.run(command, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("name", ["first", "second", "listed", "own kernel"])
def test_what_was_selected_runs(run, name):
    results = [float(x) for x in run(name).stdout.partition("results")[2].split()]
    assert results == pytest.approx(MODELS[name](X).tolist(), rel=1e-5)


def test_what_was_left_out_is_named(run):
    assert re.search("kernel for aten::sub.out.*DEPUTE_SELECT_MODELS", run("other op").stdout)
    assert "uses float64, which this build leaves out" in run("other dtype").stdout


def test_the_application_gives_the_clock_and_the_log(run):
    lines = run("own kernel").stdout.splitlines()
    assert lines[2:5] == ["log 1 negated", "event 1000", "event 1000"]


def test_memory_that_is_too_small_is_never_overrun(run):
    needed = int(re.search(r"memory (\d+)", run("second").stdout)[1])
    assert run("second", needed).returncode == 0
    # The figure allows 64 bytes for memory at an address that needs more padding.
    for size in (*range(0, needed - 64, needed // 40), needed - 65):
        assert run("second", size).returncode == 5  # DEPUTE_OUT_OF_MEMORY
    assert "memory, 3000 bytes, is too small" in run("second", 3000).stdout


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("OPS=aten::addd.out", 'no kernel for "aten::addd.out"'),
        ("DTYPES=fp32", 'no dtype "fp32" to select. There are bool, uint8'),
        ("MODELS=absent.pte", "absent.pte"),
    ],
)
def test_a_wrong_selection(tmp_path, setting, message):
    result = configure(tmp_path, f"-DDEPUTE_SELECT_{setting}")
    assert result.returncode and message in " ".join(result.stderr.split())


def test_every_kernel_can_be_selected(tmp_path):
    """CMake finds kernels by their names in the sources."""
    names = sorted(depute._native.kernels())
    result = configure(tmp_path, f"-DDEPUTE_SELECT_OPS={';'.join(names)}")
    assert result.returncode == 0, result.stderr
    assert sorted(re.findall(r'"(\S+::\S+)"', result.stdout)) == names
