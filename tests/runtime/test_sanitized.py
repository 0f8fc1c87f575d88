"""The tests in C, under AddressSanitizer and UndefinedBehaviorSanitizer, and ThreadSanitizer."""

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute import plugins
from tests.fuzz.backends.build import xnnpack_for_thread_sanitizer
from tests.helpers.builds import check, sanitized
from tests.helpers.common import BOTH, Fn, assert_close
from tests.runtime import models

OPS = "aten::convolution;aten::relu;aten::cumsum;aten::linear;aten::permute_copy"
SELECTIVE = f"-DDEPUTE_SELECT_OPS={OPS}", "-DDEPUTE_SELECT_DTYPES=float32"


@pytest.fixture(scope="module")
def programs():
    return sanitized("address", ["c_api", "embedding", "long_runs"]) / "tests/runtime"


def test_the_c_api(programs, tmp_path):
    model = Fn(lambda m, x, y: (x.flip(0) * 2 + m.calls.add_(1), y + x), calls=torch.zeros(1))
    inputs = torch.ones(2, 2), torch.ones(2, 2)
    depute.export(model, inputs, partitioners=[]).save(tmp_path / "model.pte")
    writing = Fn(lambda x: x.add_(1).flip(0) * 10)
    depute.export(writing, inputs[:1], partitioners=[]).save(tmp_path / "writing.pte")
    check(programs / "c_api", tmp_path / "model.pte", tmp_path / "writing.pte")


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
def test_embedding(programs, partitioners, tmp_path):
    model = nn.Sequential(nn.Linear(8, 900), nn.Sigmoid(), nn.Linear(900, 8), nn.Sigmoid())
    x = torch.arange(1.0, 9)[None]
    file = depute.export(model, (x,), partitioners=partitioners).buffer
    plugin = plugins.find("xnnpack").library_path()
    for offset in (0, 4, 4096 + 16):
        (archive := tmp_path / "archive").write_bytes(bytes(offset) + file)
        printed = check(programs / "embedding", archive, offset, len(file), plugin)
        assert_close([np.float32([printed.split()])], model(x))


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
def test_eight_threads(programs, partitioners, tmp_path):
    arguments = models.arguments(models.busy, partitioners, tmp_path)
    racing = sanitized("thread", ["long_runs"], *SELECTIVE) / "tests/runtime"
    for folder in (programs, racing):
        check(folder / "long_runs", "threads", *arguments)


@pytest.mark.slow
def test_eight_threads_inside_the_xnnpack_plugin(tmp_path):
    model, _, cases = models.arguments(models.busy, ["xnnpack"], tmp_path)
    program = sanitized("thread", ["long_runs"], *SELECTIVE) / "tests/runtime/long_runs"
    check(program, "threads", model, xnnpack_for_thread_sanitizer(), cases, DEPUTE_ISA="baseline")
