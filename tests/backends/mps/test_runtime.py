"""The native half: files, options, errors and damaged blobs."""

import copy
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import depute
from tests import RELEASED
from tests.backends.mps.support import blob_of, export, with_blob
from tests.helpers.common import Fn, assert_close
from tests.helpers.manual import blocks


def mixed(self, x, i):
    """It made formats/mps_v1.pte, on the first of `mixed_inputs`."""
    y = F.max_pool2d(F.conv2d(x, self.weight, padding=1), 2).flatten(2)
    y = F.scaled_dot_product_attention(y, y, y, is_causal=True)
    self.cache.index_copy_(0, i // 2, y.sum(0)[:1])
    return F.rms_norm(y, [4]) * x.shape[0], self.cache.softmax(0)


def mixed_model():
    return Fn(mixed, weight=torch.arange(54.0).sin().view(3, 2, 3, 3), cache=torch.zeros(3, 4))


def mixed_inputs():
    return [(torch.arange(n * 32.0).cos().view(n, 2, 4, 4), torch.tensor([n])) for n in (2, 4)]


@pytest.fixture(scope="module")
def saved():
    return (RELEASED / "mps_v1.pte").read_bytes()


def test_a_file_of_version_1_still_runs(saved):
    module, model = depute.load(saved), mixed_model()
    for inputs in mixed_inputs():
        assert_close(module.run(*inputs), model(*inputs))


def test_it_runs_with_no_python(tmp_path):
    inputs = mixed_inputs()[1]
    for index, x in enumerate(inputs):
        np.save(tmp_path / f"{index}.npy", x.numpy())
    command = ["depute-run", RELEASED / "mps_v1.pte", "0.npy", "1.npy", "--output", "."]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_close([np.load(tmp_path / f"output_{i}.npy") for i in (0, 1)], mixed_model()(*inputs))


def test_the_device_option(saved):
    inputs = mixed_inputs()[0]
    module = depute.load(saved, options={"mps": {"device": "cpu"}})
    assert_close(module.run(*inputs), mixed_model()(*inputs))
    with pytest.raises(depute.Error, match='the option device is "npu"'):
        depute.load(saved, options={"mps": {"device": "npu"}})
    if sys.platform != "darwin":
        with pytest.raises(depute.Error, match="MLX finds no GPU"):
            depute.load(saved, options={"mps": {"device": "gpu"}})


def test_a_profile_names_the_steps(saved):
    module, inputs = depute.load(saved), mixed_inputs()[0]
    module._native.record(True)
    assert_close(module.run(*inputs), mixed_model()(*inputs))
    handles = {name: handle for name, handle, *_ in module._native.record(False)}
    assert 0 <= handles["convolution"] < handles["attention"]


def test_a_cache_is_updated_in_place():
    import mlx.core as mx

    def step(self, i, x):
        return self.cache.index_copy_(1, i, x)[:, :2] + 1

    model, inputs = (
        Fn(step, cache=torch.zeros(2, 1024, 64)),
        (torch.tensor([1]), torch.ones(2, 1, 64)),
    )
    program = export(model, *inputs)
    assert len(program.buffer) < model.cache.nbytes / 50
    module = depute.load(program.buffer)
    module.run(*inputs)
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    assert_close(module.run(*inputs), model(*inputs))
    assert before >= model.cache.nbytes
    assert mx.get_peak_memory() < before + model.cache.nbytes / 2


def test_integer_division_never_traps():
    one = torch.ones(1, dtype=torch.int64)
    module = depute.load(export(lambda x, y: x // y, one, one.clone()).buffer)
    with pytest.raises(depute.Error, match="divided by zero"):
        module.run(one, one * 0)
    assert module.run(one * -(2**63), -one)[0] == -(2**63)


def test_a_later_version_is_refused(saved):
    later = blob_of(saved)
    later.version += 1
    with pytest.raises(depute.Error, match="version 2.*upgrade depute-mps"):
        depute.load(with_blob(saved, later))


def damage(blob, noise):
    step = noise.choice(
        [step for step in blob.instructions if len(step.tensors) or len(step.numbers)]
    )
    field = noise.choice([name for name in ("tensors", "numbers") if len(getattr(step, name))])
    items = list(getattr(step, field))
    at, kind = noise.randrange(len(items)), noise.randrange(8)
    if kind == 0:
        step.op = noise.choice(blob.instructions).op
    elif kind == 1:
        del items[at]
    elif field == "tensors":
        items[at] = noise.randrange(len(blob.instructions))
    else:
        items[at] = noise.choice([0, -1, 1, 2, 3, 7, -(2**31), 2**31 - 1, 2**62])
    setattr(step, field, items)


@pytest.mark.parametrize("count", [300, pytest.param(3000, marks=pytest.mark.slow)])
def test_damage_behind_a_right_checksum_is_no_crash(saved, count):
    noise, original, refused = random.Random(0), blob_of(saved), 0
    for _ in range(count):
        damage(blob := copy.deepcopy(original), noise)
        try:
            depute.load(with_blob(saved, blob)).run(*mixed_inputs()[0])
        except depute.Error:
            refused += 1
    assert refused > count / 2


def test_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "example.py").write_text(
        "\n".join(blocks("backends/mps/README.md", "python"))
    )
    names = {"__name__": "example"}
    exec(compile(script.read_text(), script, "exec"), names)
    assert [p.backend for p in names["program"].report.partitions] == ["mps"]
