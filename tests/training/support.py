"""Helpers that the training tests share."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import depute

quiet = pytest.mark.filterwarnings("ignore::depute.ExperimentalWarning")


def compiled(source, program):
    library = Path(depute.cmake_dir()).parents[1]
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{depute.include_dir()}"]
    links = [f"-L{library}", "-ldepute", f"-Wl,-rpath,{library}"]
    subprocess.run(["c++", *flags, source, *links, "-o", program], check=True)
    return program


def assert_gradients(module, inputs, model, loss, names=None):
    """Within 1e-4 of the largest value of each, or 1e-6 of the largest of all."""
    ours, gradients = module.call("gradients", *inputs)
    assert list(gradients) == (names or [name for name, _ in model.named_parameters()])
    expected = torch.autograd.grad(loss, [model.get_parameter(name) for name in gradients])
    assert ours == pytest.approx(loss.item(), rel=1e-5)
    noise = 1e-6 * max(x.abs().max().item() for x in expected)
    for (name, got), want in zip(gradients.items(), expected, strict=True):
        allowed = 1e-4 * want.abs().max().item() + noise
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed, err_msg=name)
