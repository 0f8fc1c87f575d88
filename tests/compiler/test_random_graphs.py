"""Random graphs under random partitionings: memory planning, layouts and boundaries together."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch import nn

from depute.plugins import Declined
from depute_xnnpack import XnnpackPartitioner
from tests.helpers import toy
from tests.helpers.common import assert_runs


def like(y, x):
    """`y` in a shape that broadcasts with `x`, whose first dim is the batch."""
    return y if y.shape[1:] == x.shape[1:] else y.mean(list(range(1, y.dim()))).view(-1, 1, 1, 1)


def in_place(x, y):
    z = x.clone()
    z[:, 0] += like(y, x)[:, 0]
    return z.mul_(0.5)


def conv(self, x, key, **options):
    channels, groups = x.shape[1], options.get("groups", 1)
    weight = self.weights[: 4 * channels * 9].view(4, channels, 3, 3) / channels
    weight = weight if groups == 1 else weight[0].unsqueeze(1)
    return F.conv2d(x, weight, self.weights[key : key + weight.shape[0]], padding=1, **options)


def remember(self, x):
    before = self.memory.clone()
    self.memory.mul_(0.5).add_(x.mean())
    return x + before[0] + self.memory[1]


# Each takes the model, two earlier values and a small number. All values are 4-D, batch first.
STEPS = {
    "add": lambda m, x, y, k: x + like(y, x),
    "sub alpha": lambda m, x, y, k: torch.sub(x, like(y, x), alpha=0.5),
    "mul": lambda m, x, y, k: x * like(y, x).tanh(),
    "maximum": lambda m, x, y, k: torch.maximum(x, like(y, x)),
    "where": lambda m, x, y, k: torch.where(m.weights[: x.shape[3]] > 0, x, like(y, x)),
    "scale": lambda m, x, y, k: x * m.weights[k : k + x.shape[1]].view(-1, 1, 1),
    "square": lambda m, x, y, k: (x * x).tanh(),
    "relu": lambda m, x, y, k: x.relu(),
    "clamp": lambda m, x, y, k: x.clamp(-0.5, 0.7),
    "sigmoid": lambda m, x, y, k: x.sigmoid(),
    "sin": lambda m, x, y, k: x.sin(),
    "softmax": lambda m, x, y, k: x.softmax(1 + k % 3),
    "cumsum": lambda m, x, y, k: x.cumsum(1 + k % 3) / 4,
    "mean": lambda m, x, y, k: x.mean([[1], [2, 3], [3]][k % 3], keepdim=True),
    "conv": lambda m, x, y, k: conv(m, x, k, stride=1 + k % 2),
    "depthwise": lambda m, x, y, k: conv(m, x, k, groups=x.shape[1]),
    "batch norm": lambda m, x, y, k: F.batch_norm(
        x, m.weights[: x.shape[1]], m.weights[: x.shape[1]].abs() + 1
    ),
    "max pool": lambda m, x, y, k: F.max_pool2d(x, 3, 1 + k % 2, 1),
    "avg pool": lambda m, x, y, k: F.avg_pool2d(x, 3, 1, 1, count_include_pad=k % 2 == 0),
    "resize": lambda m, x, y, k: F.interpolate(x, size=(3 + k, 4), mode="bilinear"),
    "linear": lambda m, x, y, k: F.linear(x, m.weights[: 5 * x.shape[3]].view(5, -1) / 4),
    "matmul": lambda m, x, y, k: (x @ x.transpose(2, 3)).tanh(),
    "pad": lambda m, x, y, k: F.pad(x, (k % 2, 1, 0, k % 3, 0, 1), value=0.25),
    "permute": lambda m, x, y, k: x.permute([(0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2)][k % 3]),
    "reshape": lambda m, x, y, k: x.reshape(-1, x.shape[2], x.shape[3], x.shape[1]),
    "slice": lambda m, x, y, k: x.narrow(1 + k % 3, x.shape[1 + k % 3] // 2, 1),
    "step": lambda m, x, y, k: x[:, ::2, :, k % x.shape[3] :],
    "split": lambda m, x, y, k: x.split(2, 1 + k % 3)[-1],
    "cat": lambda m, x, y, k: torch.cat([x, like(y, x).expand_as(x), x][: 2 + k % 2], 1 + k % 3),
    "channels last": lambda m, x, y, k: x.contiguous(memory_format=torch.channels_last),
    "in place": lambda m, x, y, k: in_place(x, y),
    "state": lambda m, x, y, k: remember(m, x),
}


class Generated(nn.Module):
    def __init__(self, steps, kept):
        super().__init__()
        self.steps, self.kept = steps, kept
        self.weights = nn.Parameter(torch.randn(2000) / 2, requires_grad=False)
        self.register_buffer("memory", torch.randn(2))

    def forward(self, a, b):
        values = [a, b]
        for name, first, second, number in self.steps:
            x, y = values[-1 - first % len(values)], values[second % len(values)]
            if max(x.shape[1:]) <= 24:
                values.append(STEPS[name](self, x, y, number))
        return [values[-1], *(values[index % len(values)] for index in self.kept)]


def choosy(base, mask):
    class Choosy(base):
        def supports(self, node):
            if mask >> node.meta["debug_handle"] % 24 & 1:
                return Declined("by chance", offer_pieces=False)
            return super().supports(node)

    return Choosy()


small = st.integers(0, 5)
step = st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 2), st.integers(0, 30), small)
masks = st.tuples(*[st.integers(0, 2**24 - 1)] * 2).map(lambda pair: pair[0] & pair[1])


def check_random_graphs(count):
    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        # Shrinking would export hundreds of graphs more.
        phases=[Phase.generate],
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        steps=st.lists(step, min_size=6, max_size=20),
        kept=st.lists(st.integers(0, 30), max_size=4),
        batch=st.sampled_from([1, 1, 2, 2, "dynamic"]),
        toy_first=st.booleans(),
        toy_mask=masks,
        xnnpack_mask=masks,
        delegate=st.sampled_from([True] * 4 + [False]),
    )
    def check(steps, kept, batch, toy_first, toy_mask, xnnpack_mask, delegate):
        torch.manual_seed(0)
        sizes = [2, 4, 3] if batch == "dynamic" else [batch] * 2
        runs = [(torch.randn(n, 3, 5, 6), torch.randn(n, 3, 5, 6)) for n in sizes]
        shapes = ({0: torch.export.Dim.DYNAMIC(max=4)},) * 2 if batch == "dynamic" else None
        partitioners = [
            choosy(XnnpackPartitioner, xnnpack_mask),
            choosy(toy.ToyPartitioner, toy_mask),
        ]
        partitioners = partitioners[:: -1 if toy_first else 1] if delegate else []
        model = Generated(steps, kept)
        assert_runs(model, *runs, dynamic_shapes=shapes, partitioners=partitioners, check=False)

    with toy.installed():
        check()


def test_some_random_graphs():
    check_random_graphs(20)


@pytest.mark.slow
def test_many_random_graphs():
    check_random_graphs(500)
