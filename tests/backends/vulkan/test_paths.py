"""Conformance on each path of the shaders that the driver would not get by default.

The cases that reach those shaders are saved once, and `depute-run` runs them on each path.
"""

import functools
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.shaders import mesa
from depute.plugins import conformance
from depute_vulkan import VulkanQuantizer
from tests.backends.vulkan.support import FAMILIES, error_of, export, swiftshader
from tests.helpers.common import Fn

pytestmark = pytest.mark.slow

LAYERS = ["linear", "conv1d", "conv2d", "conv_transpose2d", "model"]
GEMMS = [*LAYERS, "addmm", "bmm", "einsum", "matmul", "mm", "conv3d"]
ROWS = ["linear", "softmax", "layer_norm", "rms_norm", "sum", "amax", "argmax", "model"]
SETS = {
    "tiled": {"only": [*GEMMS, "scaled_dot_product_attention"]},
    "rows": {"only": ROWS},
    # SwiftShader takes a second or more to compile each shader, so it gets fewer cases.
    "few": {"only": ["linear", "mm", "matmul", "layer_norm", "scaled_dot_product_attention/1"]},
    "fp16": {"only": GEMMS, "variant": "fp16"},
    "int8": {"only": [f"{op}/*/quantized" for op in LAYERS], "quantizer": VulkanQuantizer("int8")},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def folder(name):
        conformance.save("vulkan", path := tmp_path_factory.mktemp(name), **SETS[name])
        return path

    return folder


def assert_conforms(folder, runner, variables):
    (folder / "results.txt").unlink(missing_ok=True)
    subprocess.run([*runner, "--verify", folder], env=variables, stdout=subprocess.DEVNULL)
    results = conformance.read(folder)
    print(results)
    assert results.ok and len(results.passed) > 25, str(results)


@pytest.mark.parametrize("family", ["adreno", "mali", "amd", "nvidia"])
def test_the_tiles_of_a_family(saved, family):
    assert_conforms(saved("tiled"), ["depute-run"], os.environ | FAMILIES[family])


def test_without_subgroups(saved):
    runner = ["depute-run", "--option", "vulkan.plain_shaders=true"]
    assert_conforms(saved("rows"), runner, os.environ)


def test_swiftshader_with_malis_tiles_and_no_subgroups(saved):
    runner = ["depute-run", "--option", "vulkan.plain_shaders=true"]
    variables = os.environ | FAMILIES["mali"] | {"VK_ICD_FILENAMES": swiftshader()}
    assert_conforms(saved("few"), runner, variables)


@pytest.mark.parametrize("has_dot", [False, True])
@pytest.mark.parametrize("driver", ["lavapipe", "swiftshader"])
def test_static_int8(saved, driver, has_dot):
    variables = os.environ | ({"SPY_FAST_DOT": "1"} if has_dot else {})
    variables |= {"VK_ICD_FILENAMES": swiftshader()} if driver == "swiftshader" else {}
    assert_conforms(saved("int8"), ["depute-run"], variables)


@pytest.fixture
def new_lavapipe():
    """The command and the variables for a glslang and a lavapipe that have cooperative matrices."""
    if not (mesa.BUILD / mesa.HOST / "tree").exists():
        pytest.skip("cooperative matrices need the newer Mesa that `make bench-shaders` unpacks")
    runner = [*mesa.launcher(), shutil.which("depute-run"), "--plugin", mesa.build_plugin()]
    return runner, mesa.environment("lvp")


def test_cooperative_matrices(saved, new_lavapipe):
    assert_conforms(saved("fp16"), *new_lavapipe)


@pytest.mark.parametrize("family", ["other", "nvidia"])
@pytest.mark.parametrize(("rows", "k", "columns"), [(75, 44, 70), (770, 150, 701), (40, 328, 50)])
def test_cooperative_matrices_over_several_tiles(new_lavapipe, tmp_path, family, rows, k, columns):
    model = Fn(lambda self, x: self.layer(x.tanh()).relu(), layer=nn.Linear(k, columns))
    export(model, x := torch.randn(rows, k), fp16=True).save(tmp_path / "model.pte")
    np.save(tmp_path / "x.npy", x)
    runner, variables = new_lavapipe
    words = ["model.pte", "x.npy", "--output", ".", "--trace", "trace.json"]
    subprocess.run([*runner, *words], env=variables | FAMILIES[family], cwd=tmp_path, check=True)
    assert "matmul/Cooperative" in (tmp_path / "trace.json").read_text()
    assert error_of(np.load(tmp_path / "output_0.npy"), model(x)) < 1e-3
