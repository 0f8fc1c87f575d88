"""Ranges that must not be shared or clipped: joined tensors, masks and outputs."""

import copy
import math

import pytest
import torch
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

import depute
from depute.quantizers import Role, TableQuantizer
from depute_xnnpack import XnnpackQuantizer
from tests.helpers.common import Fn, snr_db
from tests.quantizers.support import assert_all_int8, quantized, samples


class Npu(TableQuantizer):
    table = {
        Role.WEIGHTED: "linear",
        Role.COMPUTES: "add mul rsub matmul sigmoid softmax masked_fill",
        Role.KEEPS: "cat stack transpose",
    }
    integer_only = True


def run(model, *inputs):
    return torch.tensor(depute.load(depute.export(model, inputs).buffer).run(*inputs)[0])


def unguarded(model, data, quantizer="xnnpack"):
    """With no floor, so that keeping layers in floating point cannot make up for a bad range."""
    return quantized(model, data, quantizer, min_snr_db=-math.inf)


def detector(join, size=640):
    def head(m, x):
        return join(m.box(x).sigmoid() * m.size, m.score(x).sigmoid())

    return Fn(head, box=nn.Linear(16, 4), score=nn.Linear(16, 4), size=torch.tensor([size * 1.0]))


JOINS = {
    "cat": lambda boxes, scores: torch.cat([boxes, scores]),
    "stack": lambda boxes, scores: torch.stack([boxes, scores]).flatten(0, 1),
    "nested": lambda b, s: torch.cat([torch.cat([b[:8], b[8:]]).t(), s.t()], 1).t(),
}


@pytest.mark.parametrize("quantizer", [XnnpackQuantizer, Npu])
@pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)
def test_boxes_and_scores_do_not_share_a_scale(join, quantizer):
    model, data = detector(join), samples(32, 16)
    got = run(unguarded(model, data, quantizer()), *data[0])
    assert min(map(snr_db, got.chunk(2), model(*data[0]).chunk(2))) > 35


def test_nor_do_they_in_training():
    model, data = detector(JOINS["cat"]), samples(32, 16)
    captured = torch.export.export(copy.deepcopy(model), data[0]).module()
    student = prepare_qat_pt2e(captured, XnnpackQuantizer(qat=True))
    for inputs in data:
        student(*inputs)
    got = run(convert_pt2e(student), *data[0])
    assert min(map(snr_db, got.chunk(2), model(*data[0]).chunk(2))) > 30


def test_a_layer_after_an_uneven_join_sees_both_parts():
    def forward(m, x):
        return m.last(torch.cat([m.large(x), m.small(x)], 1))

    model = Fn(forward, large=nn.Linear(8, 8), small=nn.Linear(8, 8), last=nn.Linear(16, 8))
    data = samples(32, 8)
    assert_all_int8(quantized(model, data))
    model.large.weight.data *= 500
    model.last.weight.data[:, :8] /= 500
    assert snr_db(run(unguarded(model, data), *data[0]), model(*data[0])) > 30


def test_small_values_beside_large_ones_count_toward_the_floor():
    model, data = nn.Linear(16, 6), samples(32, 16)
    model.weight.data[:4] *= 640
    model = nn.Sequential(nn.Linear(16, 16), model)
    got = run(quantized(model, data), *data[0])
    assert snr_db(got[:, 4:], model(*data[0])[:, 4:]) > 30


@pytest.mark.parametrize("additive", [True, False])
@pytest.mark.parametrize("fill", [-500.0, -1e4, -65504.0, -1e8, -1e30])
def test_any_large_negative_mask_is_a_mask(fill, additive):
    def attend(m, x, keep):
        scores = m.query(x) @ x.transpose(0, 1)
        scores = scores + (1 - keep) * fill if additive else scores.masked_fill(keep == 0, fill)
        return scores.softmax(-1) @ x

    model = Fn(attend, query=nn.Linear(8, 8))
    data = [(torch.randn(12, 8), (torch.arange(12) < n).float()) for n in (7, 12, 3, 9)]
    assert snr_db(run(unguarded(model, data, Npu()), *data[0]), model(*data[0])) > 22


TAILS = {
    "nothing": lambda m, y: y,
    "a reshape": lambda m, y: y.t().flatten(),
    "a float op": lambda m, y: y.abs() / 3,
    "a quantized op": lambda m, y: nn.functional.hardswish(y),
    "a split": lambda m, y: y.chunk(2, 1)[0],
    "another layer too": lambda m, y: (y, m.second(y)),
    "a join": lambda m, y: torch.cat([y, m.second(y)], 1),
    "a sum": lambda m, y: y + m.second(y) * 0.1,
}


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
def test_an_outputs_largest_value_is_not_clipped(tail):
    def forward(m, x):
        return tail(m, m.first(x))

    model, data = Fn(forward, first=nn.Linear(64, 2), second=nn.Linear(2, 2)), samples(20000, 64)
    # This row is ordinary, but for pointing the way that the first output looks.
    data[0][0][0] = 2 * model.first.weight.data[0].sign()
    want = torch.utils._pytree.tree_leaves(model(*data[0]))[0]
    assert run(unguarded(model, data), *data[0]).max() == pytest.approx(want.max().item(), rel=0.02)
