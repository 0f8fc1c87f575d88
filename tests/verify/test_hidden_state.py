"""State outside buffers is refused, even if the example's calls all give the same answer."""

import collections
import functools

import pytest
import torch
from torch import nn

import depute
from tests.helpers.common import Fn, assert_close

X = torch.tensor([[1.0, -2.0, 0.5]])


def difference(m, x):
    previous, m.kept = m.kept, x
    return x - (x if previous is None else previous)


def growing_cache(m, x):
    m.kept = x if m.kept is None else torch.cat([m.kept, x])
    return (x @ m.kept.T).softmax(-1) @ m.kept


def spikes(m, x):
    m.kept = x / 100 + (0 if m.kept is None else m.kept)
    return m.kept > 1


def delay(m, x):
    m.kept = m.kept or collections.deque([torch.zeros(1, 3)] * 40)
    m.kept.append(x)
    return m.kept.popleft()


def delay_in_a_tensor(m, x):
    line = torch.zeros(40, 3) if m.kept is None else m.kept
    m.kept = torch.cat([line[1:], x])
    return line[:1] + x


def counts_in_a_tensor(m, x):
    m.count = m.count + 1
    return x * (1 + (m.count > 20))


def clears_a_buffer_rarely(m, x):
    m.kept = (m.kept or 0) + 1
    result = m.total.add_(x) * 1
    if m.kept % 4 == 0:
        m.total.zero_()
    return result


def layer(forward):
    model = Fn(forward, kept=None, total=torch.zeros(1, 3))
    model.count = torch.tensor(0)
    return model


@pytest.mark.parametrize(
    ("forward", "x"),
    [
        (difference, X.long()),
        (growing_cache, X[:, :1]),
        (spikes, X),
        (delay, X),
        (delay_in_a_tensor, X),
        (counts_in_a_tensor, X),
        (clears_a_buffer_rarely, X),
    ],
)
def test_state_that_the_example_does_not_show(forward, x):
    model = layer(forward)
    with pytest.raises(depute.AccuracyError, match="another answer when it is called again"):
        depute.export(nn.Sequential(model), (x,))
    assert model.kept is None and model.count == 0 and not model.total.any()


@pytest.mark.parametrize("is_buffer", [False, True])
def test_a_method_that_resets_the_state_does_not_hide_it(is_buffer):
    shared, empty = layer(growing_cache), torch.zeros(0, 3)
    del shared.kept
    (shared.register_buffer if is_buffer else shared.__setattr__)("kept", empty)

    def reset(m, x):
        m.shared.kept = x[:0] * 1
        return x + 1

    methods = {"step": nn.Sequential(shared), "reset": Fn(reset, shared=shared)}
    with pytest.raises(depute.ExportError, match="called again|must keep its dtype and shape"):
        depute.export(methods, dict.fromkeys(methods, (X,)))


def test_a_cache_and_a_value_that_is_only_stored_are_allowed():
    def forward(m, x):
        m.kept = torch.ones_like(x).cumsum(-1) if m.kept is None else m.kept
        m.last = x.softmax(-1)
        if not m.scale:
            m.scale, m.mask = x.shape[-1] ** -0.5, x.clone().fill_(1).tril()
            m.padded = x.new_zeros(1, 5)
        m.padded[:, 1:-1] = x
        return m.last * m.kept * m.scale + m.mask + m.padded[:, :3]

    model = layer(forward)
    model.scale = 0.0
    assert_close(depute.load(depute.export(model, (X,)).buffer).run(-X), model(-X))


def test_a_cache_that_tracing_fills_is_explained():
    table = functools.cache(lambda count: torch.arange(count) * 2)
    with pytest.raises(depute.ExportError, match="call the model once before you export it"):
        depute.export(Fn(lambda x: x + table(3)), (X,))
