"""Helpers that the Vulkan backend's tests share."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

import depute
from depute.plugins import conformance
from depute_vulkan import VulkanPartitioner
from tests.helpers.common import as_module

HERE = Path(__file__).parent


def compiled(source, folder):
    library = str(folder / f"{Path(source).stem}.so")
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
    subprocess.run([os.getenv("CXX", "c++"), *flags, HERE / source, "-o", library], check=True)
    return library


def export(model, *inputs, dynamic_shapes=None, **settings):
    return depute.export(
        as_module(model),
        inputs,
        partitioners=[VulkanPartitioner(**settings)],
        dynamic_shapes=dynamic_shapes,
        check=False,
    )


def check(model, *runs, dynamic=None, **settings):
    """Wholly delegated, and right on each run. `dynamic` is for the inputs of a function."""
    shapes = dynamic and {"args": tuple(dynamic)}
    conformance.check(VulkanPartitioner(**settings), as_module(model), runs, dynamic_shapes=shapes)


def error_of(got, want):
    """Over the largest output."""
    return float((torch.as_tensor(got) - want.detach()).abs().max() / want.detach().abs().max())


def profiled(module, *inputs):
    """Run once. Returns the outputs, and the name of each dispatch's shader and path."""
    module._native.record(True)
    outputs = module.run(*inputs)
    *shaders, _ = module._native.record(False)
    return outputs, [event[0] for event in shaders]


def swiftshader():
    """The manifest of a second driver, which comes with Chromium."""
    found = sorted(Path("/usr/lib").glob("chromium*/vk_swiftshader_icd.json"))
    if not found:
        pytest.skip("Chromium, which has SwiftShader, is not installed under /usr/lib")
    return str(found[0])


# The variables with which spy.cpp gets each family's tiles.
FAMILIES = {
    "other": {},
    "adreno": {"SPY_VENDOR": "0x5143"},
    "mali": {"SPY_VENDOR": "0x13b5"},
    "amd": {"SPY_VENDOR": "0x1002"},
    "nvidia": {"SPY_VENDOR": "0x10de"},
}
