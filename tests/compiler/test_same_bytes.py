"""The same model gives the same bytes on every export."""

import json
import os
import subprocess
import sys

import pytest

from tests.compiler import exports

KINDS = ["float", "quantized", "dynamic", "state"]
TARGETS = (
    "portable xnnpack openvino vulkan coreml mps qualcomm mediatek arm arm:ethos-u55-128 cadence"
)


def in_another_process(cases, folder, hash_seed, threads):
    folder.mkdir()
    changed = {
        "PYTHONHASHSEED": str(hash_seed),
        "TMPDIR": str(folder),
        "OMP_WAIT_POLICY": "passive",
    }
    command = [sys.executable, "-W", "ignore", exports.__file__, str(threads), *cases]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | changed)
    return json.loads(printed.splitlines()[-1])


def assert_repeatable(cases, folder):
    """Here, again in the other order, and then with another hash seed, folder and thread count."""
    first = exports.digests(cases)
    assert exports.digests(cases[::-1]) == first
    assert in_another_process(cases, folder / "else where", hash_seed=7, threads=3) == first


@pytest.mark.slow
def test_on_the_cpu(tmp_path):
    assert_repeatable(["portable/dynamic", "xnnpack/quantized", "xnnpack/state"], tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has only integers")
def test_on_every_backend(tmp_path):
    assert_repeatable(
        [f"{target}/{kind}" for target in TARGETS.split() for kind in KINDS], tmp_path
    )
