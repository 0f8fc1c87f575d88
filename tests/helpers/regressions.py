"""Small regression models for mistakes that on-device PyTorch exporters and runtimes have made.

CASES maps a name to a function that builds a Case. Each function seeds torch itself, so two calls
give the same weights and inputs. The right answer is always eager PyTorch on a fresh copy of the
model, given the same runs in the same order.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

CASES = {}


@dataclass
class Case:
    model: nn.Module  # put in eval mode below
    inputs: tuple  # example inputs for torch.export
    runs: list | None = None  # input tuples, in order, for ONE loaded instance; default [inputs]
    dynamic_shapes: Any = None
    quantize: bool = False  # the bug is about static int8 PT2E quantization
    refused: tuple | None = None  # inputs outside the exported bounds: must get a clear error

    def __post_init__(self):
        self.model.eval()
        if self.runs is None:
            self.runs = [self.inputs]


def case(fn):
    """Register a case under its function's name."""
    CASES[fn.__name__] = fn
    return fn


class Fn(nn.Module):
    """A plain function as a module."""

    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, *args):
        return self.fn(*args)


# Arithmetic and fusion


@case
def add_sub_alpha():
    """The alpha multiplier of add and sub is dropped, with no error."""
    torch.manual_seed(0)
    model = Fn(lambda a, b: (torch.add(a, b, alpha=2.5), torch.sub(a, b, alpha=-3)))
    return Case(model, (torch.randn(3, 7), torch.randn(3, 7)))


@case
def mul_then_relu():
    """A multiply merged with the ReLU after it gives wrong numbers."""
    torch.manual_seed(0)
    return Case(Fn(lambda a, b: F.relu(a * b)), (torch.randn(2, 6, 9), torch.randn(2, 6, 9)))


@case
def conv_bn_in_sequential():
    """Folding batch norm crashes on parameter names that start with a digit, as in a Sequential."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 6, 3, padding=1),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.Conv2d(6, 5, 1, bias=False),
        nn.BatchNorm2d(5, eps=0.05),
    )
    for bn in (model[1], model[4]):
        nn.init.uniform_(bn.weight, 0.5, 2.0)
        nn.init.normal_(bn.bias)
        nn.init.normal_(bn.running_mean)
        nn.init.uniform_(bn.running_var, 0.2, 3.0)
    return Case(model, (torch.randn(2, 2, 9, 11),))


@case
def permute_with_two_users():
    """Lowering fails when one permuted tensor feeds both a reshape and a reduction."""
    torch.manual_seed(0)

    def both(x):
        moved = x.permute(2, 0, 1)
        return moved.sum(-1), moved.reshape(7, 12)

    return Case(Fn(both), (torch.randn(3, 4, 7),))


@case
def prelu_weight_lifetime():
    """PReLU slopes are freed after loading from a file but still read on every call."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.PReLU(5), nn.Conv2d(5, 4, 1), nn.PReLU(1, init=-0.7))
    nn.init.uniform_(model[0].weight, -1.5, 1.5)
    runs = [(torch.randn(2, 5, 6, 7),) for _ in range(3)]
    return Case(model, runs[0], runs)


@case
def argmax_stays_int64():
    """A backend returns 32-bit argmax indices where the rest of the program expects 64-bit ones."""
    torch.manual_seed(0)

    def best(x):
        index = x.argmax(1, keepdim=True)
        return index, x.gather(1, index), x.argmax(-1), x.argmax()

    return Case(Fn(best), (torch.randn(3, 11, 5),))


@case
def rfft_power_spectrum():
    """A model with a real FFT exports without complaint and then cannot be loaded."""
    torch.manual_seed(0)
    return Case(Fn(lambda x: torch.fft.rfft(x).abs().square()), (torch.randn(5, 48),))


# Pooling, padding, convolution, resizing


@case
def pool_one_element_args():
    """Lowering crashes when a 2-D pool's kernel or stride is a one-element list."""
    torch.manual_seed(0)
    model = Fn(
        lambda x: (F.max_pool2d(x, [4], [2]), F.avg_pool2d(x, [2], [1]), F.avg_pool2d(x, [4]))
    )
    return Case(model, (torch.randn(2, 5, 12, 10),))


@case
def pool_ceil_mode():
    """Pooling with ceil_mode fails once delegated if the last window hangs over the edge."""
    torch.manual_seed(0)

    def pools(x):
        # Mostly negative values, so that filling the overhang with zeros shows.
        return F.max_pool2d(x - 2, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, ceil_mode=True)

    return Case(Fn(pools), (torch.randn(2, 3, 10, 8),))


@case
def replicate_pad():
    """Edge-repeating padding split between a backend and the fallback gets invalid indices."""
    torch.manual_seed(0)
    return Case(nn.ReplicationPad2d((1, 3, 2, 0)), (torch.randn(2, 4, 5, 6),))


@case
def transposed_conv_one_output():
    """A transposed convolution with one output channel fails a weight layout check when run."""
    torch.manual_seed(0)
    return Case(nn.ConvTranspose2d(6, 1, 4, stride=2, padding=1), (torch.randn(1, 6, 5, 7),))


@case
def antialiased_resize():
    """Antialiased shrinking reads too few source pixels and returns wrong values."""
    torch.manual_seed(0)
    model = Fn(lambda x: F.interpolate(x, size=(5, 7), mode="bilinear", antialias=True))
    return Case(model, (torch.randn(1, 3, 37, 30),))


# Memory layout


@case
def strided_input_at_run_time():
    """Transposed, stepped or expanded inputs are read as if they were contiguous."""
    torch.manual_seed(0)
    inputs = (torch.randn(6, 9),)
    runs = [
        inputs,
        (torch.randn(9, 6).t(),),
        (torch.randn(8, 20)[2:, 1:19:2],),
        (torch.randn(1, 9).expand(6, 9),),
    ]
    return Case(nn.Linear(9, 4), inputs, runs)


@case
def channels_last_example_input():
    """A model exported with a channels-last input fails at the spatial mean when run."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 7, 3), nn.Sigmoid(), Fn(lambda x: x.mean((-2, -1))))
    x = 3 * torch.randn(3, 3, 8, 10)
    inputs = (x.contiguous(memory_format=torch.channels_last),)
    return Case(model, inputs, [inputs, (x,)])


@case
def channels_last_parameters():
    """Channels-last parameters are saved in one order and labelled with another."""
    torch.manual_seed(0)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.offset = nn.Parameter(torch.randn(1, 4, 6, 7))
            self.conv = nn.Conv2d(4, 6, 3)
            self.depthwise = nn.Conv2d(6, 6, 2, groups=6)

        def forward(self, x):
            return self.depthwise(self.conv(x + self.offset))

    model = Model().to(memory_format=torch.channels_last)
    return Case(model, (torch.randn(2, 4, 6, 7).contiguous(memory_format=torch.channels_last),))


# Control flow, state and aliasing


@case
def two_conds_with_live_outputs():
    """A second torch.cond reuses the memory that still holds the first one's result."""
    torch.manual_seed(0)

    class Model(nn.Module):
        def forward(self, a, b):
            first = torch.cond(a.sum() > 0, lambda t: t.sin() * 2, lambda t: t.cos() - 3, (a,))
            second = torch.cond(b.sum() > 0, lambda t: t * t + 1, lambda t: t.tanh() * 5, (b,))
            return first, second, first - second

    runs = [(p * torch.rand(3, 5), q * torch.rand(3, 5)) for p in (1, -1) for q in (1, -1)]
    return Case(Model(), runs[0], runs)


@case
def buffer_initial_value():
    """A buffer that the model updates loses the values it had at export."""
    torch.manual_seed(0)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("average", torch.randn(2, 7) + 4)
            self.register_buffer("calls", torch.tensor([11]), persistent=False)

        def forward(self, x):
            self.average.mul_(0.8).add_(0.2 * x)
            self.calls.add_(1)
            return x - self.average, self.calls * 2

    runs = [(torch.randn(2, 7),) for _ in range(3)]
    return Case(Model(), runs[0], runs)


@case
def buffer_overwritten_by_input():
    """Copying an input straight into a buffer is optimised away, so the state goes stale."""
    torch.manual_seed(0)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("previous", torch.zeros(3, 5))

        def forward(self, x):
            change = x - self.previous
            self.previous.copy_(x)
            return change

    runs = [(torch.randn(3, 5),) for _ in range(4)]
    return Case(Model(), runs[0], runs)


# Dynamic and data-dependent shapes


@case
def dynamic_bounds_checked():
    """Only the element count is checked, so one axis can pass its maximum."""
    torch.manual_seed(0)
    shapes = ({2: Dim("height", min=6, max=20), 3: Dim("width", min=6, max=20)},)
    runs = [(torch.randn(1, 2, h, w),) for h, w in [(10, 12), (20, 20), (6, 6), (7, 19)]]
    return Case(nn.Conv2d(2, 3, 3), runs[0], runs, shapes, refused=(torch.randn(1, 2, 30, 7),))


@case
def nonzero_then_cat():
    """Export fails on tensors whose length depends on the input's values."""
    torch.manual_seed(0)

    def pick(x):
        rows = (x[:, 0] > 0).nonzero()
        return rows, torch.cat([x[rows[:, 0]], x[x[:, 1] > 0] * 2, x[:1]])

    # Some rows, every row, no row, some rows again.
    runs = [
        (torch.randn(9, 3),),
        (torch.rand(9, 3) + 1,),
        (-torch.rand(9, 3),),
        (torch.randn(9, 3),),
    ]
    return Case(Fn(pick), runs[0], runs)


# Static int8 quantization


@case
def quantized_same_padding_conv():
    """A quantized even-kernel conv with padding='same' and a ReLU exports but does not run."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 6, (4, 2), padding="same"), nn.ReLU())
    return Case(model, (torch.randn(1, 2, 14, 9),), quantize=True)


@case
def quantized_slice():
    """A quantized slice gets a different scale from its source, and the program fails to load."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 6, 3), Fn(lambda y: y[:, 3:, 1:] + y[:, :3, :-1]))
    with torch.no_grad():
        model[0].weight[:3] *= 3  # so that the halves span different ranges
    return Case(model, (torch.randn(2, 2, 11, 9),), quantize=True)
