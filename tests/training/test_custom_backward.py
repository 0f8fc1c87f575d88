"""A torch.autograd.Function keeps its backward, and a hook that changes a gradient is refused."""

import pytest
import torch
from torch import nn
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint

import depute
from depute import training
from tests.helpers.common import Fn
from tests.training.support import assert_gradients, quiet

pytestmark = quiet


class Reversed(Function):
    @staticmethod
    def forward(ctx, x, strength, _=None):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.strength * gradient, None, None


class Clipped(Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: gradient.clamp(-50, 50))


class Sign(Function):
    """The straight-through estimator of binary networks."""

    forward = staticmethod(lambda x: x.sign())
    setup_context = staticmethod(lambda ctx, inputs, _: ctx.save_for_backward(*inputs))
    backward = staticmethod(lambda ctx, gradient: gradient * (ctx.saved_tensors[0].abs() < 9))


class Several(Function):
    """It takes a dynamic size, and returns two tensors and a number."""

    @staticmethod
    def forward(ctx, x, count, y):
        ctx.count = count
        return x * y, 3, x + y

    @staticmethod
    def backward(ctx, first, _, second):
        return first * ctx.count, None, second * 2


class Relu(Function):
    """Its backward creates a constant tensor."""

    forward = staticmethod(lambda x: x.relu())
    setup_context = Sign.setup_context

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient * torch.tensor([1.0, 2.0])
        gradient[ctx.saved_tensors[0] < 0] = 0
        return gradient


def several(y):
    product, number, total = Several.apply(y, y.shape[0], y.sin())
    return product * number + total


def with_a_logging_hook(y):
    if y.requires_grad:
        y.register_hook(lambda gradient: gradient)
    return y


def through(function):
    def forward(self, x):
        return (function(self.fc(x)) * x).square().sum()

    return Fn(forward, fc=nn.Linear(2, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda y: Reversed.apply(y, 0.5),
        Clipped.apply,
        Sign.apply,
        several,
        Relu.apply,
        lambda y: Reversed.apply(y, 1 / y.shape[0], nn.Identity()),
        with_a_logging_hook,
        lambda y: checkpoint(torch.tanh, y, use_reentrant=False),
    ],
)
def test_the_gradients_are_pytorchs_on_a_batch_unlike_the_example(function):
    model, batch = through(function), {0: torch.export.Dim("batch", min=2, max=64)}
    program = training.export(model, (torch.randn(3, 2),), dynamic_shapes=[batch])
    x = 20 * torch.randn(16, 2)
    assert_gradients(depute.load(program.buffer), (x,), model, model(x))


def clipped_by_a_hook(change):
    def clip(y):
        if y.requires_grad:
            y.register_hook(change)
        return y

    return through(clip)


def clip_in_place(gradient):
    gradient.clamp_(-1e4, 1e4)


def clipped_by_a_module_hook():
    layer = nn.Tanh()
    layer.register_full_backward_hook(lambda _, inputs, __: (inputs[0].clamp(-1e4, 1e4),))
    return nn.Sequential(nn.Linear(2, 2), layer, Fn(torch.sum))


def reversed_on_a_schedule():
    def forward(self, x):
        self.steps += self.training
        return Reversed.apply(self.fc(x), 1 if self.steps < 100 else 0.1).sum()

    return Fn(forward, fc=nn.Linear(2, 2), steps=0)


def scaled_by(choose):
    def forward(self, x):
        y = self.fc(x)

        class Scaled(Clipped):
            backward = staticmethod(lambda _, gradient: gradient * choose(self, y))

        return Scaled.apply(y).sum()

    return Fn(forward, fc=nn.Linear(2, 2))


class Branching(Clipped):
    backward = staticmethod(lambda _, gradient: gradient if gradient.sum() > 0 else -gradient)


def reversed_unseen(y):
    """Only the comparison with PyTorch's gradients can find a hook on a node of autograd."""
    if y.grad_fn:
        y.grad_fn.register_prehook(lambda gradients: (-gradients[0],))
    return y


def reversed_before_zeros():
    def forward(self, x):
        return (reversed_unseen(self.fc(x)) * self.w).sum()

    return Fn(forward, fc=nn.Linear(2, 2), w=nn.Parameter(torch.zeros(2)))


def reversed_only_in_training():
    def forward(self, x):
        y = self.fc(self.drop(x))
        return (reversed_unseen(y) if self.training else y).sum()

    return Fn(forward, fc=nn.Linear(2, 2), drop=nn.Dropout())


HOOK = r"the hook at .*test_custom_backward.py:\d+ changes a gradient"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: clipped_by_a_hook(lambda gradient: gradient.clamp(-1e4, 1e4)), HOOK),
        (lambda: clipped_by_a_hook(clip_in_place), HOOK),
        (clipped_by_a_module_hook, HOOK),
        (reversed_on_a_schedule, 'plain Python attribute "model.steps"'),
        (lambda: scaled_by(lambda m, y: y.sum()), "Pass that tensor to `apply`"),
        (lambda: scaled_by(lambda m, y: m.fc.bias), "Pass that tensor to `apply`"),
        (reversed_before_zeros, "the gradient of fc.bias is off"),
        (reversed_only_in_training, "the gradient of fc.bias is off"),
        (lambda: through(Branching.apply), "in the autograd.Function Branching"),
    ],
)
def test_a_backward_that_cannot_be_kept_is_refused(make, message):
    model = make().train()
    with pytest.raises(depute.ExportError, match=message):
        training.export(model, (torch.randn(3, 2),))
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_buffer_that_is_assigned_keeps_its_old_value_for_the_gradient():
    def forward(self, x):
        y = self.fc(x) * self.scale
        self.scale = 0.5 * self.scale + x.abs().mean(0)
        return y.square().sum()

    model, x = Fn(forward, fc=nn.Linear(2, 2), scale=torch.ones(2)), torch.randn(3, 2)
    module = depute.load(training.export(model, (x,)).buffer)
    for _ in range(3):
        assert_gradients(module, (x,), model, model(x))
