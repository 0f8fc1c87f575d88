"""The shared passes keep a graph's meaning, and do what they are for."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.compiler.ir.interpreter import Interpreter
from depute.graph import RESHAPES, constant_of, operators
from depute.graph.passes import choose_layout, fold_batch_norm, fuse_activations, limit_rank
from depute.plugins import Unsupported
from tests.helpers.common import Fn, assert_close

aten = torch.ops.aten


class Honouring(Interpreter):
    """Does what a backend must with the passes' marks."""

    def operator(self, node, args, kwargs):
        result = super().operator(node, args, kwargs)
        return result.clamp(*node.meta["clamp"]) if "clamp" in node.meta else result


def after(edit, model, *inputs):
    graph = depute.to_edge(torch.export.export(model.eval(), inputs)).exported_program().graph
    edit(graph)
    graph.lint()
    assert_close(Honouring().run(graph, inputs), model(*inputs))
    return graph


def names(graph):
    return [node.target.overloadpacket.__name__ for node in operators(graph)]


def norm(kind, channels, **options):
    layer = kind(channels, **options)
    for tensor in (*layer.parameters(), layer.running_mean, layer.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    return layer


@pytest.mark.parametrize(
    ("layer", "kind", "shape", "folds"),
    [
        (nn.Conv1d(4, 6, 2, padding="same"), nn.BatchNorm1d, (2, 4, 6), True),
        (nn.Conv2d(4, 6, 2, groups=2, bias=False), nn.BatchNorm2d, (2, 4, 5, 5), True),
        (nn.ConvTranspose2d(4, 6, 2, groups=2), nn.BatchNorm2d, (2, 4, 3, 3), True),
        (nn.Conv3d(4, 6, 2), nn.BatchNorm3d, (1, 4, 3, 3, 3), True),
        (nn.Linear(4, 6), nn.BatchNorm1d, (3, 4), True),
        # In these two, the norm's channels are not the layer's.
        (nn.Linear(4, 6), nn.BatchNorm1d, (2, 6, 4), False),
        (nn.Conv1d(4, 6, 1), nn.BatchNorm1d, (4, 6), False),
    ],
)
@pytest.mark.parametrize("affine", [True, False])
def test_fold_batch_norm(layer, kind, shape, folds, affine):
    model = nn.Sequential(layer, norm(kind, 6, affine=affine))
    assert len(names(after(fold_batch_norm, model, torch.randn(shape)))) == (1 if folds else 2)


def test_fuse_activations_only_where_nothing_else_reads_the_value():
    def forward(x):
        shared = x + 1
        return F.relu6(x + 2).relu(), shared.relu(), shared, (x * 2).relu(), (x + 3).clamp(1, 0)

    graph = after(
        lambda g: fuse_activations(g, [aten.add.Tensor]), Fn(forward), torch.randn(50) * 5
    )
    assert names(graph) == ["add", "add", "relu", "relu", "mul", "relu", "add", "clamp"]


def test_choose_layout_converts_only_at_the_edges_of_a_run():
    def forward(self, x, row):
        y = self.a(x).relu() * self.scale + x
        return self.a(y + row).flatten(1), F.max_pool2d(y, 2, return_indices=True)[0]

    model = Fn(forward, a=nn.Conv2d(3, 3, 1), scale=nn.Parameter(torch.randn(3, 1, 1)))
    ops = [aten.conv2d.default, aten.max_pool2d_with_indices.default]
    graph = after(lambda g: choose_layout(g, ops), model, torch.randn(1, 3, 4, 4), torch.randn(4))
    # x in; y out and back for the row; and the two results out.
    assert names(graph).count("clone") == 5
    for node in graph.nodes:
        images = [u for u in node.all_input_nodes if constant_of(u) is None and u.name != "row"]
        for used in (u for u in images if getattr(u.meta["val"], "ndim", 4) == 4):
            changes = used.meta["is_channels_last"] != node.meta["is_channels_last"]
            assert changes == (node.target is aten.clone.default)
        assert node.meta["is_channels_last"] or node.target not in ops


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.permute(0, 1, 4, 2, 5, 3) * 2,
        lambda x: x.permute(5, 4, 3, 2, 1, 0),
        lambda x: (x + x[:, :, :1]).relu() - x[0, 0, 0] + torch.tensor(2.0, dtype=torch.float64),
        lambda x: x * torch.arange(6.0).view(3, 2, 1, 1),
        lambda x: torch.cat([x.softmax(3), x[:, :, :, 1:]], 3).transpose(1, 4),
        lambda x: (x.mean((1, 2)), x.sum(-1, keepdim=True).amax((0, 1))),
    ],
)
def test_limit_rank(function):
    graph = after(lambda g: limit_rank(g, 4), Fn(function), torch.randn(2, 3, 3, 2, 4, 5))
    for node in operators(graph):
        if node.target not in RESHAPES:
            assert all(n.meta["val"].dim() <= 4 for n in (node, *node.all_input_nodes))


def test_limit_rank_declines_what_it_cannot_merge():
    with pytest.raises(Unsupported, match="conv3d.* more than 4 dims"):
        after(lambda g: limit_rank(g, 4), nn.Conv3d(1, 1, 1), torch.randn(1, 1, 2, 2, 2))


def test_a_norm_is_not_folded_past_a_fused_activation():
    def edit(graph):
        fuse_activations(graph, ops=[aten.conv2d.default])
        fold_batch_norm(graph)

    model = nn.Sequential(nn.Conv2d(4, 6, 1), nn.ReLU(), norm(nn.BatchNorm2d, 6))
    assert len(names(after(edit, model, torch.randn(2, 4, 3, 3)))) == 2
