"""Custom ops with a kernel in Python, with a kernel in C, and with none."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import depute
from tests import ROOT
from tests.helpers.common import Fn, assert_runs

EXAMPLE = ROOT / "examples" / "custom_op"


@torch.library.custom_op("tests::split_sign", mutates_args=())
def split_sign(
    x: torch.Tensor, scales: list[float], name: str
) -> tuple[torch.Tensor, torch.Tensor]:
    return x.clamp(min=0) * scales[0], (x < 0).long() * len(name)


@split_sign.register_fake
def _(x, scales, name):
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.long)


@torch.library.custom_op("tests::no_kernel", mutates_args=())
def no_kernel(x: torch.Tensor) -> torch.Tensor:
    return x + 1


no_kernel.register_fake(torch.empty_like)


def test_an_op_with_no_kernel_fails_at_export_and_names_the_line():
    class Model(torch.nn.Module):
        def forward(self, x):
            return no_kernel(x.sin())

    message = r"(?s)tests.no_kernel.*tests::no_kernel.out.*test_custom_ops.py:\d+: return no_kernel"
    with pytest.raises(depute.ExportError, match=message):
        depute.export(Model(), (torch.ones(2),))


def test_a_kernel_in_python():
    model, x = Fn(lambda x: split_sign(x + 1, [2.0], "abc")), (torch.randn(5, 3),)
    depute.register_kernel(split_sign, lambda x, scales, name: (x, x))
    with pytest.raises(depute.BackendError, match="dtype float32, but an array of int64"):
        depute.export(model, x)
    depute.register_kernel(split_sign, lambda x, scales, name: (x, (x < 0) * len(name)))
    with pytest.raises(depute.AccuracyError, match=r"first to diverge is tests.split_sign"):
        depute.export(model, x)
    depute.register_kernel(
        split_sign, lambda x, scales, name: (x.clip(0) * scales[0], (x < 0) * len(name))
    )
    assert_runs(model, x, partitioners=["xnnpack"])


def test_the_example_with_a_kernel_in_c(tmp_path):
    library, model = tmp_path / "libexample.so", tmp_path / "envelope.pte"
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-I", depute.include_dir()]
    subprocess.run(["cc", *flags, EXAMPLE / "kernel.c", "-o", library], check=True)
    subprocess.run([sys.executable, EXAMPLE / "export_model.py", library, model], check=True)
    np.save(tmp_path / "x.npy", np.float32([-8, 1, 3]))
    run = ["depute-run", model, tmp_path / "x.npy"]
    assert b"float32[3] 16.0 8.0 6.0" in subprocess.check_output([*run, "--plugin", library])
    with pytest.raises(depute.LoadError, match="needs a kernel for example::running_max.out"):
        depute.load(model)
