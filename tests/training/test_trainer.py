"""A small CNN, half frozen, trained beside PyTorch."""

import contextlib
import copy
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute import plugins
from depute.training import SGD, Adam, Trainer
from tests import RELEASED
from tests.helpers.common import assert_close
from tests.helpers.full_disk import full_disk
from tests.training.support import compiled, quiet

pytestmark = quiet
HERE = Path(__file__).parent
OPTIMIZERS = {
    "sgd": (SGD, torch.optim.SGD, {"lr": 0.02, "momentum": 0.9, "weight_decay": 1e-3}),
    "adam": (Adam, torch.optim.Adam, {"lr": 3e-3, "weight_decay": 1e-3}),
    "plain sgd": (SGD, torch.optim.SGD, {"lr": 0.05}),
    "adamw": (
        Adam,
        torch.optim.Adam,
        {"lr": 3e-3, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.1}
        | {"decoupled_weight_decay": True},
    ),
}


def build():
    torch.manual_seed(0)
    model = nn.Sequential()
    model.frozen = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2))
    model.frozen[1].running_mean.normal_(0, 0.1)
    model.frozen.eval()
    model.tuned = nn.Sequential(
        *(nn.Conv2d(6, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32, 4)),
    )
    return model, torch.randn(38, 3, 16, 16), torch.randint(4, (38,))


MODEL, IMAGES, LABELS = build()
# The last is smaller.
BATCHES = list(zip(IMAGES.split(8), LABELS.split(8), strict=True))


@pytest.fixture(scope="module")
def program():
    batch, before = {0: torch.export.Dim("batch", min=1, max=8)}, copy.deepcopy(MODEL)
    program = depute.training.export(
        MODEL,
        BATCHES[0],
        loss=nn.functional.cross_entropy,
        trainable="tuned",
        partitioners=["xnnpack"],
        dynamic_shapes={"input": batch, "target": batch},
    )
    torch.testing.assert_close(MODEL.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert MODEL.tuned.training and all(p.grad is None for p in MODEL.parameters())
    return program


@pytest.fixture(scope="module")
def path(program, tmp_path_factory):
    program.save(path := tmp_path_factory.mktemp("training") / "train.pte")
    return path


@pytest.fixture(scope="module")
def app(path):
    return compiled(HERE / "train.cpp", path.with_name("train"))


def in_pytorch(name):
    _, kind, settings = OPTIMIZERS[name]
    model, losses = copy.deepcopy(MODEL), []
    optimizer = kind(model.tuned.parameters(), **settings)
    for step in range(100):
        if step == 50:
            optimizer.param_groups[0]["lr"] /= 2
        images, labels = BATCHES[step % 5]
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(images), labels)).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-5] < losses[0] / 3
    return model.eval(), losses


def trained(path, steps=3, optimizer=None):
    module = depute.load(path, threads=1)
    trainer = Trainer(module, optimizer or Adam(0.01))
    for step in range(steps):
        trainer.step(*BATCHES[step % 5])
    return module, trainer


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_losses_follow_pytorchs(path, name):
    model, expected = in_pytorch(name)
    kind, _, settings = OPTIMIZERS[name]
    (module, trainer), losses = trained(path, 0, kind(**settings)), []
    for step in range(100):
        if step == 50:
            trainer.lr /= 2
        losses.append(trainer.step(*BATCHES[step % 5]))
    np.testing.assert_allclose(losses, expected, rtol=1e-5, atol=5e-7)
    state = {name: x for name, x in model.state_dict().items() if name.startswith("tuned")}
    assert_close([trainer.weights()[name] for name in state], list(state.values()))
    assert_close(module.run(IMAGES[:1]), model(IMAGES[:1]))


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_the_losses_follow_pytorchs_in_cpp(path, app, name, tmp_path):
    model, expected = in_pytorch(name)
    IMAGES.numpy().tofile(tmp_path / "images.bin")
    LABELS.numpy().tofile(tmp_path / "labels.bin")
    command = [app, path, plugins.find("xnnpack").library_path(), name]
    printed = subprocess.check_output(command, cwd=tmp_path)
    np.testing.assert_allclose(list(map(float, printed.split())), expected, rtol=1e-5, atol=5e-7)
    np.save(tmp_path / "x.npy", IMAGES[:3])
    options = ["--weights", "trained.ptd", "--checksum", "--output", "."]
    subprocess.run(["depute-run", path, "x.npy", *options], cwd=tmp_path, check=True)
    assert_close([np.load(tmp_path / "output_0.npy")], model(IMAGES[:3]))


def test_xnnpack_runs_the_frozen_part(program):
    assert not [f for f in program.report.fallbacks if "frozen" in f.module]
    assert not [f for f in program.report.fallbacks if "objective.py" in f.source]
    delegated = " ".join(op for p in program.report.partitions for op in p.ops)
    assert "aten.convolution" in delegated and "aten.conv2d" in delegated
    # The frozen convolution's 32 units run in two methods, and the trained one's 11 three times.
    assert program.report.delegated_fraction == pytest.approx(64 / 97, abs=0.05)


def test_saving_and_loading(path, program, tmp_path):
    module, trainer = trained(path)
    trainer.save(saved := tmp_path / "poids entraînés.ptd")
    expected, untrained = module(IMAGES[:8]), depute.load(path)(IMAGES[:8])
    assert np.abs(expected - untrained).max() > 0.1
    for weights in (saved, saved.read_bytes()):
        loaded = depute.load(path, weights=weights, verify=True, threads=1)
        np.testing.assert_array_equal(loaded(IMAGES[:8]), expected)
        Trainer(loaded, SGD(1)).step(*BATCHES[0])
        loaded.reset()
        np.testing.assert_array_equal(loaded(IMAGES[:8]), expected)
    program.save(tmp_path / "apart.pte", weights=tmp_path / "frozen.ptd")
    apart = depute.load(tmp_path / "apart.pte", weights=tmp_path / "frozen.ptd", threads=1)
    fresh = Trainer(apart, Adam(0.01))
    for one in (fresh, trainer):
        one.load(saved)
        one.step(*BATCHES[1])
    np.testing.assert_equal(fresh.weights(), trainer.weights())


@pytest.mark.slow
def test_executorch_reads_the_weights(path, tmp_path):
    from executorch.exir._serialize.data_serializer import Cord
    from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer

    _, trainer = trained(path)
    trainer.save(tmp_path / "a.ptd")
    found = FlatTensorSerializer().deserialize(Cord((tmp_path / "a.ptd").read_bytes()))
    for name, array in trainer.weights().items():
        entry = found.named_data[name]
        assert bytes(found.buffers[entry.buffer_index]) == array.tobytes()
        assert entry.tensor_layout.sizes == list(array.shape)


def test_wrong_weights_are_refused(path, program, tmp_path):
    _, trainer = trained(path)
    trainer.save(saved := tmp_path / "a.ptd")
    data, before = saved.read_bytes(), trainer.weights()
    program.save(tmp_path / "b.pte", weights=tmp_path / "frozen.ptd")
    for contents, message in [
        (data[:-200] + bytes([data[-200] ^ 1]) + data[-199:], "do not match their checksum"),
        (data[:-4], "damaged or truncated"),
        (b"", "no .ptd file that a trainer saved"),
        ((tmp_path / "frozen.ptd").read_bytes(), "no .ptd file that a trainer saved"),
        ((RELEASED / "training_v1.ptd").read_bytes(), "trained in another model"),
    ]:
        (wrong := tmp_path / "wrong.ptd").write_bytes(contents)
        with pytest.raises(depute.LoadError, match=f"wrong.ptd: .*{message}"):
            trainer.load(wrong)
    np.testing.assert_equal(trainer.weights(), before)
    with pytest.raises(depute.LoadError, match="trained in another model"):
        depute.load(path, weights=RELEASED / "training_v1.ptd")
    # It would otherwise run with its old weights, and say nothing.
    ordinary = RELEASED / "v1.pte"
    with pytest.raises(depute.LoadError, match="a trainer's, but .* not exported for training"):
        depute.load(ordinary, weights=saved)
    with pytest.raises(depute.InputError, match="not exported for training"):
        Trainer(depute.load(ordinary), SGD())


def test_a_full_disk_keeps_the_last_weights(path, tmp_path):
    _, trainer = trained(path)
    (saved := tmp_path / "a.ptd").write_bytes(b"old")
    with full_disk(1000), pytest.raises(depute.Error, match="cannot write .*a.ptd: File too large"):
        trainer.save(saved)
    assert (saved.read_bytes(), os.listdir(tmp_path)) == (b"old", ["a.ptd"])
    for wrong, why in ((tmp_path, "Is a directory"), (tmp_path / "absent/a.ptd", "No such file")):
        with pytest.raises(depute.Error, match=why):
            trainer.save(wrong)


def test_a_failed_step_changes_nothing(path):
    (_, trainer), (_, undisturbed) = trained(path), trained(path)
    images, labels = BATCHES[0]
    for inputs, message in [
        ((images * torch.nan, labels), "holds NaN or infinity"),
        ((images, labels + 4), "out of (range|bounds)"),
        ((images, labels[:3]), "shape"),
        ((images, labels.int()), r"input 1 \(target\)"),
        ((images, [0] * 8), r"input 1 \(target\)"),
        ((images,), "got 1 inputs"),
    ]:
        with pytest.raises(depute.InputError, match=message):
            trainer.step(*inputs)
    assert trainer.step(images, labels) == undisturbed.step(images, labels)
    np.testing.assert_equal(trainer.weights(), undisturbed.weights())


def test_applying_gradients(path):
    module, trainer = trained(path, 0, SGD(0.5))
    before, (_, gradients) = trainer.weights(), module.call("gradients", *BATCHES[0])
    trainer.apply({name: 2 * x for name, x in reversed(gradients.items())})
    for name, gradient in gradients.items():
        np.testing.assert_array_equal(trainer.weights()[name], before[name] - gradient)
    with pytest.raises(depute.InputError, match='"other" is not trained'):
        trainer.apply(gradients | {"other": 0})
    with pytest.raises(depute.InputError, match=r"must be a dense float32\[4\]"):
        trainer.apply(gradients | {"tuned.5.bias": np.ones(5)})


def test_impossible_settings(path):
    module, trainer = trained(path, 0)
    for optimizer, message in [
        (SGD(-1), "the learning rate is -1"),
        (SGD(momentum=float("nan")), "the momentum is nan"),
        (Adam(betas=(0.9, 1)), "beta2 is 1.* below 1"),
        (Adam(eps=0), "epsilon is 0.* above 0"),
        ("adam", "not a depute.training.SGD"),
    ]:
        with pytest.raises(depute.InputError, match=message):
            Trainer(module, optimizer)
    with pytest.raises(depute.InputError, match="the learning rate is inf"):
        trainer.lr = float("inf")
    assert trainer.lr == 0.01


def test_the_first_files_train_without_torch():
    """They are of Linear(2, 1) under MSE, saved with the weight [1, 2] and the bias 3."""
    code = (
        "import sys, numpy as np, depute\n"
        "module = depute.load('training_v1.pte', weights='training_v1.ptd', verify=True)\n"
        "trainer = depute.training.Trainer(module, depute.training.SGD(0.125))\n"
        "x = np.ones((1, 2), 'float32')\n"
        "print(trainer.step(x, x[:, :1] * 2), module(x).item(), 'torch' in sys.modules)\n"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=RELEASED) == b"16.0 3.0 False\n"
    )


def test_damaged_programs_train_or_are_refused():
    whole, x = (RELEASED / "training_v1.pte").read_bytes(), np.ones((1, 2), "f4")
    graphs, chance, survived = int.from_bytes(whole[16:24], "little"), random.Random(0), 0
    for _ in range(2000):
        (damaged := bytearray(whole))[chance.randrange(graphs)] = chance.choice([0, 1, 2, 7, 255])
        with contextlib.suppress(depute.Error):
            module = depute.load(damaged, threads=1, limits={"memory": 1 << 24}, verify=False)
            trainer = Trainer(module, Adam())
            trainer.step(x, x[:, :1])
            trainer.load(RELEASED / "training_v1.ptd")
            survived += 1
    assert 0 < survived < 2000
