"""What can be differentiated, and what is refused."""

import copy
import re
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute import plugins, training
from tests.helpers.common import Fn
from tests.helpers.manual import blocks
from tests.training.support import assert_gradients, compiled, quiet

pytestmark = quiet
slow = pytest.mark.slow


class Lora(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.base = nn.Linear(size, 3 * size)
        self.lora_a, self.lora_b = nn.Linear(size, 2, False), nn.Linear(2, 3 * size, False)

    def forward(self, x):
        return self.base(x) + 2 * self.lora_b(self.lora_a(x))


class Transformer(nn.Module):
    """It gives its own loss, and its head is tied to its embedding."""

    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.qkv = nn.Embedding(11, 8), nn.LayerNorm(8), Lora(8)
        self.mlp, self.head = nn.Sequential(nn.Linear(8, 8), nn.GELU()), nn.Linear(8, 11, False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens, labels):
        x = self.embedding(tokens)
        heads = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        logits = self.head(x + self.mlp(x))
        return {"logits": logits, "loss": F.cross_entropy(logits.flatten(0, 1), labels.flatten())}


def test_lora_and_tied_weights_in_a_transformer():
    model, tokens = Transformer(), torch.randint(11, (2, 6))
    labels = tokens.roll(1).masked_fill(torch.arange(6) == 0, -100)
    length = {1: torch.export.Dim("length", min=2, max=16)}
    program = training.export(
        model, (tokens, labels), trainable=["*.lora_*", "head", "norm"], dynamic_shapes=[length] * 2
    )
    module, inputs = depute.load(program.buffer), (tokens[:, :4], labels[:, :4])
    names = [
        "embedding.weight",
        "norm.weight",
        "norm.bias",
        *(f"qkv.lora_{x}.weight" for x in "ab"),
    ]
    assert_gradients(module, inputs, model, model(*inputs)["loss"], names)
    trainer = training.Trainer(module, training.SGD(0.05))
    optimizer = torch.optim.SGD(map(model.get_parameter, names), 0.05)
    for _ in range(10):
        optimizer.zero_grad()
        (loss := model(tokens, labels)["loss"]).backward()
        optimizer.step()
        assert trainer.step(tokens, labels) == pytest.approx(loss.item(), rel=2e-5)
    assert module(*inputs)["loss"] == pytest.approx(model(*inputs)["loss"].item(), rel=2e-5)


def first(layer):
    return Fn(lambda self, x: self.layer(x)[0], layer=layer)


LAYERS = {
    "grouped conv": lambda: nn.Conv2d(4, 4, 3, 2, 1, groups=2),
    "average pool": lambda: nn.AvgPool2d(2),
    "adaptive pool": lambda: nn.AdaptiveAvgPool2d(3),
    "adaptive max pool": lambda: nn.AdaptiveMaxPool2d(3),
    "frozen batch norm": lambda: nn.BatchNorm2d(4).eval(),
}
RARER_LAYERS = {
    "transposed conv": lambda: nn.ConvTranspose2d(4, 2, 3, 2),
    "conv1d": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3), nn.MaxPool1d(2)),
    "pools in 3d": lambda: nn.Sequential(
        nn.MaxPool3d(2, 1), nn.AvgPool3d(2, 1), nn.AdaptiveMaxPool3d((1, 2, 1))
    ),
    "global pool": lambda: nn.AdaptiveAvgPool2d(1),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "instance norm": lambda: nn.InstanceNorm2d(4, affine=True),
    "rms norm": lambda: nn.RMSNorm(4),
    "activations": lambda: nn.Sequential(
        *(nn.SiLU(), nn.Hardswish(), nn.LeakyReLU(), nn.PReLU(), nn.ELU(), nn.Tanh(), nn.ReLU6()),
        *(nn.Softplus(), nn.Sigmoid(), nn.Hardsigmoid(), nn.Softmax(1)),
    ),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "bilinear": lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
    "padding": lambda: nn.Sequential(nn.ReflectionPad2d(1), nn.ZeroPad2d(1)),
    "encoder": lambda: nn.Sequential(
        nn.Flatten(1, 2), nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
    ),
    "lstm": lambda: nn.Sequential(nn.Flatten(0, 1), first(nn.LSTM(4, 3, batch_first=True))),
    "gru": lambda: nn.Sequential(nn.Flatten(0, 1), first(nn.GRU(4, 3, batch_first=True))),
}


@pytest.mark.parametrize("name", [*LAYERS, *(pytest.param(x, marks=slow) for x in RARER_LAYERS)])
def test_the_gradients_through_a_layer(name):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), (LAYERS | RARER_LAYERS)[name]())
    x = torch.randn(2, 3, 4, 4)
    target = torch.randn_like(model(x))
    module = depute.load(training.export(model, (x, target), loss=F.mse_loss).buffer)
    assert_gradients(module, (x, target), model, F.mse_loss(model(x), target))


@slow
@pytest.mark.parametrize(
    "loss",
    [
        *(F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits),
        nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]), label_smoothing=0.1),
    ],
)
def test_losses_over_a_smaller_batch(loss):
    model, x, y = nn.Linear(4, 3), torch.randn(5, 4), torch.rand(5, 3)
    y = y.argmax(1) if isinstance(loss, nn.Module) else y
    batch = {0: torch.export.Dim("batch", min=1, max=5)}
    program = training.export(model, (x, y), loss=loss, dynamic_shapes=[batch] * 2)
    assert_gradients(depute.load(program.buffer), (x[:2], y[:2]), model, loss(model(x[:2]), y[:2]))


def test_dropout_uses_one_mask_both_ways_and_none_in_inference():
    ones = nn.Parameter(torch.ones(1000))
    model = Fn(lambda self, x: self.drop(self.w * x).sum(), w=ones, drop=nn.Dropout(0.2))
    program = training.export(model, (x := torch.ones(1000),))
    assert not program.report.unchecked
    (module := depute.load(program.buffer)).seed(0)
    (loss, one), (_, other) = (module.call("gradients", x) for _ in range(2))
    assert set(one["w"]) == {0, 1.25} and (one["w"] != other["w"]).any()
    assert loss == one["w"].sum() and 930 < loss < 1070
    assert module(x) == 1000


def test_what_has_no_gradient_is_left_alone():
    def forward(self, x):
        with torch.no_grad():
            teacher = self.teacher(x)
        return (self.student(x) * self.student(x).detach() - teacher).square().mean()

    layers = {name: nn.Linear(2, 2, False) for name in ("teacher", "student", "unused")}
    model, x = Fn(forward, **layers), torch.randn(3, 2)
    program = training.export(model, (x,))
    assert program.report.notes == ["The loss has no gradient for teacher.weight, unused.weight"]
    assert_gradients(depute.load(program.buffer), (x,), model, model(x), ["student.weight"])


def test_batch_norm_refuses_a_batch_of_one_as_pytorch_does():
    model, x = nn.BatchNorm1d(2), torch.randn(4, 2)
    batch = {0: torch.export.Dim("batch", min=1, max=4)}
    program = training.export(model, (x, x + 1), loss=F.mse_loss, dynamic_shapes=[batch] * 2)
    trainer = training.Trainer(module := depute.load(program.buffer), training.SGD())
    with pytest.raises(depute.InputError, match="more than one value for each channel"):
        trainer.step(x[:1], x[:1])
    np.testing.assert_allclose(module(x[:1]), model.eval()(x[:1]).detach(), rtol=1e-6)


def through(function):
    return Fn(lambda self, x: function(self.fc(x)), fc=nn.Linear(2, 2))


def with_no_derivative(x):
    return torch.igamma(x.exp(), torch.ones(2)).sum()


def with_no_kernel(x):
    return torch.pdist(x).sum()


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (through(torch.sum), {"trainable": "fc.wieght"}, "matches no parameter.*are: fc.weight"),
        (through(torch.sum), {"trainable": []}, "no parameter is trainable"),
        (through(torch.sum), {"trainable": [torch.ones(1)]}, "holds a Tensor, not a name"),
        (through(torch.sum).double(), {}, r'"fc.weight" is float64\[2, 2\]'),
        (through(torch.sum), {"loss": F.mse_loss}, "and then the target"),
        (through(torch.sum), {"dynamic_shapes": {"y": None}}, 'names "y", but the inputs are'),
        (through(torch.relu), {}, r"the loss is float32\[3, 2\], but it must be one"),
        (through(torch.argmax), {}, r"the loss is int64\[\]"),
        (through(lambda x: x.detach().sum()), {}, "the loss has no gradient for any of"),
        (through(with_no_derivative), {}, r"aten.igamma.*gradient.*\n  at .*: return torch.igamma"),
        (through(with_no_kernel), {}, r"aten._pdist_backward.*\n  at .*: return torch.pdist"),
    ],
)
def test_a_mistake_is_named(model, settings, message):
    with pytest.raises(depute.ExportError, match=re.compile(message, re.S)):
        training.export(model, (torch.randn(3, 2),), **settings)


class Merging(nn.Linear):
    """Adds its low-rank update to its weight in eval mode, as loralib's layers do."""

    def __init__(self, update):
        super().__init__(2, 2)
        self.update = nn.Parameter(torch.full((2, 2), update))

    def train(self, mode=True):
        self.weight.data += (self.training - mode) * self.update
        return super().train(mode)

    def forward(self, x):
        return (super().forward(x) + self.training * x @ self.update.T).sum()


def with_hook():
    model = through(torch.sum)
    model.fc.weight.register_hook(lambda gradient: gradient.clamp(-100, 100))
    return model


def tied_by(view):
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    second.weight = nn.Parameter(view(first.weight))
    return nn.Sequential(first, second, Fn(torch.sum))


def with_a_schedule():
    def forward(self, x):
        self.steps += self.training
        return self.fc(x).sum() * (1 if self.steps < 100 else 0.1)

    return Fn(forward, fc=nn.Linear(2, 2), steps=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Merging(0.0), "merges or caches weights"),
        (lambda: Merging(0.5), "merges or caches weights"),
        (with_hook, '"fc.weight" has a gradient hook'),
        (lambda: tied_by(torch.t), '"1.weight" shares memory with the trained parameter'),
        (lambda: tied_by(torch.detach), '"1.weight" shares memory with the trained parameter'),
        (with_a_schedule, 'plain Python attribute "model.steps"'),
    ],
)
def test_training_that_would_differ_from_pytorchs_is_refused(make, message):
    model = make().train()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(depute.ExportError, match=message):
        training.export(model, (torch.randn(3, 2),))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert getattr(model, "steps", 0) == 0


def test_a_parameter_that_forward_also_writes_is_trained():
    model, ids, target = nn.Embedding(5, 4, max_norm=1.5), torch.arange(8) % 5, torch.randn(8, 4)
    module = depute.load(training.export(model, (ids, target), loss=F.mse_loss).buffer)
    trainer = training.Trainer(module, training.SGD(0.5))
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(4):
        optimizer.zero_grad()
        (loss := F.mse_loss(model(ids), target)).backward()
        optimizer.step()
        assert trainer.step(ids, target) == pytest.approx(loss.item(), rel=2e-5)


def test_parameters_that_are_separate_parts_of_one_tensor_are_trained():
    a, b = map(nn.Parameter, torch.randn(2, 2))
    model, x = Fn(lambda m, x: (x * m.a + m.b).square().sum(), a=a, b=b), torch.randn(3, 2)
    assert_gradients(depute.load(training.export(model, (x,)).buffer), (x,), model, model(x))


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/training.md", "python")), names := {})
    image = names["images"][:1]
    np.testing.assert_allclose(depute.load("final.pte")(image), names["trained"](image), rtol=1e-5)
    (tmp_path / "main.cpp").write_text(*blocks("docs/training.md", "cpp"))
    command = [compiled("main.cpp", "./app"), "train.pte", plugins.find("xnnpack").library_path()]
    losses = list(map(float, subprocess.check_output(command).split()))
    assert losses[-1] < losses[0] / 2
