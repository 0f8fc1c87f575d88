"""Ways of writing a model that torch.export accepts, beyond single ops."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch._higher_order_ops import associative_scan
from torch.export import Dim
from torch.nn.utils import parametrizations

from tests.helpers.common import BOTH, Fn, assert_runs


def without_gradients(x):
    with torch.no_grad():
        y = x.sin()
    return y + x


def fills_empty(x):
    y = torch.empty(3, 4)
    torch.add(x[:2], 1, out=y[:2])
    y[2] = 1.5
    return y


def cache_at_a_position(self, key, position):
    start = position.item()
    torch._check(start >= 0)
    torch._check(start <= 6)
    self.cache.narrow(1, start, 2).copy_(key)
    return self.cache[:, : start + 2].sum(1)


def reassigns(self, x):
    self.mean = self.mean * 0.5 + x
    return self.mean


def splits_by_data(sizes):
    first, second = sizes.tolist()
    for size in (first, second):
        torch._check(size >= 0)
        torch._check(size <= 5)
    torch._check(first + second == 5)
    return [part.sum() for part in torch.arange(5.0).split([first, second])]


def reads_memory(x):
    return x.t()[1:].as_strided((2, 2), (1, 3)), (x.t() + 1).as_strided((4,), (2,), 1)


class PlainAttributes(nn.Module):
    def __init__(self):
        super().__init__()
        self.tensor, self.array = randn(3, 4), np.arange(4, dtype=np.float32)

    def forward(self, x):
        return x * self.tensor + torch.from_numpy(self.array) + torch.tensor([1.0, 2, 3, 4])


def twice(*shape):
    return [(randn(shape),), (randn(shape),)]


def lengths(*shape):
    """Runs in which the dim given as None varies, and the dynamic_shapes of its one input."""
    runs = [(randn([n if size is None else size for size in shape]),) for n in (6, 9, 5)]
    return runs, {shape.index(None): Dim.DYNAMIC(min=5, max=9)}


def resizes(x):
    wide = F.interpolate(x, size=(x.shape[2] * 2, 3), mode="bicubic")
    return F.interpolate(x, scale_factor=1.5), wide, F.adaptive_avg_pool2d(x, 2)


def along_rows(x):
    moved = (
        x.roll(1, 0),
        x.flip(0),
        x.sort(0)[0],
        x.repeat_interleave(2, 0),
        x.triu(),
        x.diff(dim=0),
    )
    return *moved, x.var(0), x.norm(dim=0), x.logsumexp(0), torch.einsum("ij,kj->ik", x, x)


def signal_layers():
    norms = nn.GroupNorm(2, 4), nn.InstanceNorm1d(4)
    return nn.Sequential(nn.Conv1d(2, 4, 3, padding="same"), *norms, nn.ConvTranspose1d(4, 2, 3, 2))


# A model, its runs, and perhaps its input's dynamic shape.
IDIOMS = {
    "no_grad": lambda: (Fn(without_gradients), twice(3)),
    "empty and out": lambda: (Fn(fills_empty), twice(3, 4)),
    "cache": lambda: (
        Fn(cache_at_a_position, cache=torch.zeros(2, 8, 4)),
        [(randn(2, 2, 4), torch.tensor(n)) for n in (2, 0, 6)],
    ),
    "reassigned buffer": lambda: (Fn(reassigns, mean=randn(3)), twice(3)),
    "plain attributes": lambda: (PlainAttributes(), twice(3, 4)),
    "batch statistics": lambda: (nn.BatchNorm2d(3), twice(2, 3, 4, 4)),
    "weight norm": lambda: (parametrizations.weight_norm(nn.Conv1d(2, 3, 2)), twice(1, 2, 5)),
    "tolist": lambda: (Fn(splits_by_data), [(torch.tensor(x),) for x in ([2, 3], [5, 0])]),
    "as_strided": lambda: (Fn(reads_memory), twice(3, 4)),
    "bits": lambda: (Fn(lambda x: (x.view(torch.int32) + 1, x.view(torch.uint8))), twice(3, 4)),
    "conjugates": lambda: (
        Fn(lambda x: (x.conj() * x * 1j + 2, x.conj().imag)),
        [(randn(3, dtype=torch.complex64),)],
    ),
    "vmap": lambda: (Fn(lambda x: torch.vmap(torch.dot)(x, x)), twice(3, 2)),
    "associative_scan": lambda: (
        Fn(lambda x: associative_scan(torch.add, x, 0, combine_mode="generic")),
        twice(5, 2),
    ),
    "narrow from an item": lambda: (
        Fn(lambda x, start: x.narrow(0, start.item(), 2) * 2),
        [(randn(5, 3), torch.tensor(start)) for start in (1, 3, 0, -2, -5)],
    ),
    "no input": lambda: (Fn(lambda: torch.arange(3) * 2), [()]),
    "0-d": lambda: (Fn(lambda x: (x * 2, x[None], x.item())), twice()),
    "empty": lambda: (Fn(lambda x: (x + 1, x.sum(0), x.view(0, 2, 2))), twice(0, 4)),
    "dynamic LSTM": lambda: (nn.LSTM(3, 4, batch_first=True), *lengths(2, None, 3)),
    "dynamic resizes": lambda: (Fn(resizes), *lengths(1, 2, None, 4)),
    "dynamic rows": lambda: (Fn(along_rows), *lengths(None, 4)),
    "dynamic signal": lambda: (signal_layers(), *lengths(2, 2, None)),
    "dynamic FFT": lambda: (Fn(lambda x: torch.fft.rfft(x, norm="ortho")), *lengths(2, None)),
}


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(name, partitioners):
    model, runs, *shapes = IDIOMS[name]()
    shapes = (tuple(shapes),) if isinstance(model, Fn) and shapes else tuple(shapes) or None
    settings = {"partitioners": partitioners, "allow_training_mode": name == "batch statistics"}
    assert_runs(model, *runs, dynamic_shapes=shapes, **settings)
