"""The kernels of neural network layers give PyTorch's answers."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute
from tests.kernels.direct import assert_agree, defined, expressions, loaded
from tests.kernels.nn_tables import RESIZES, TABLES, source
from tests.kernels.opinfo import mismatch

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:The tensor attr")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", TABLES)
def test_float32(name):
    assert_agree(TABLES[name], (source(),), (source(seed=1),))


@pytest.mark.parametrize("name", TABLES)
def test_float64(name):
    assert_agree(TABLES[name], (source(torch.float64),))


@pytest.mark.parametrize("name", ["matmuls", "convolutions", "volumes", "pools", "activations"])
@pytest.mark.parametrize("dtype", [torch.int64, pytest.param(torch.int8, marks=pytest.mark.slow)])
def test_integers(name, dtype):
    inputs = (source(dtype),)
    assert_agree(defined(TABLES[name], inputs), inputs)


def test_resizing_bytes_is_exact():
    inputs = (source(torch.uint8),)
    assert_agree(defined(RESIZES, inputs), inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_halves_compute_in_float_and_round_once(dtype):
    table = expressions(
        "x, w",
        """
        x @ x.mT; F.conv2d(x, w); F.conv_transpose2d(x, w); F.max_pool2d(x, 3); F.avg_pool2d(x, 3)
        F.layer_norm(x, [40], x[0, 0, 0]); F.rms_norm(x, [40]); F.group_norm(x, 2); x.softmax(2)
        F.scaled_dot_product_attention(x, x, x); F.gelu(x); F.interpolate(x, 13, mode='bicubic')
        """,
    )
    x, w = torch.randn(2, 4, 9, 40).to(dtype), torch.randn(4, 4, 3, 3).to(dtype)
    outputs = loaded(table.values(), (x, w)).run(x, w)
    for actual, (name, function) in zip(outputs, table.items(), strict=True):
        expected = function(x.float(), w.float()).to(dtype)
        assert not mismatch(actual, expected, tolerance=torch.finfo(dtype).eps), name


def test_nan_and_infinity():
    table = expressions(
        "x",
        """
        x.exp(); x.sigmoid(); x.tanh(); x.erf(); F.silu(x); F.gelu(x.double())
        F.gelu(x, approximate='tanh'); x.softmax(-1); x.log_softmax(-1); x.softmax(2)
        F.layer_norm(x, [19]); F.rms_norm(x, [19]); x @ x.mT
        F.max_pool2d(x, 2, return_indices=True)
        F.max_pool2d(x, 3, 1, 1); F.avg_pool2d(x, 2); F.interpolate(x, (9, 30), mode='bilinear')
        torch.addmm(x[0, 0], torch.ones(8, 2), torch.ones(2, 19), beta=0)
        """,
    )
    x = torch.randn(1, 2, 8, 19)
    x[0, 0, 0, 3], x[0, 0, 1, 18], x[0, 0, 2, 5] = torch.nan, torch.inf, -torch.inf
    x[0, 1, 4:6] = -torch.inf
    assert_agree(table, (x,))


@pytest.mark.parametrize(
    ("function", "exact", "ulps"),
    [
        (torch.exp, torch.exp, 2),
        (torch.sigmoid, torch.sigmoid, 3),
        (torch.tanh, torch.tanh, 2),
        (torch.erf, torch.erf, 2),
        (F.silu, F.silu, 4),
        (F.gelu, lambda x: x * torch.special.erfc(-x * 0.5**0.5) / 2, 8),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_activations_are_right_to_a_few_ulps(function, exact, ulps):
    magnitudes = torch.cat([torch.linspace(0, 12, 400_001), torch.logspace(-30, 1.9, 100_000)])
    x = torch.cat([magnitudes, -magnitudes])
    actual, expected = torch.from_numpy(loaded([function], (x,)).run(x)[0]), exact(x.double())
    ulp = 2.0 ** (expected.abs().log2().floor() - 23)
    normal = expected.abs() > 1e-35
    assert ((actual - expected).abs() / ulp)[normal].max() <= ulps
    assert (actual[~normal].abs() <= 2e-35).all()


def test_exp_overflows_and_underflows_where_it_should():
    x = torch.tensor([88.72, 88.73, -87.4, -100.0, -103.9, -104.1, -1e30, 1e30])
    actual = torch.from_numpy(loaded([torch.exp], (x,)).run(x)[0])
    torch.testing.assert_close(actual, x.double().exp().float(), rtol=3e-7, atol=0)


def test_norms_keep_their_accuracy_under_a_large_offset():
    table = expressions("x", "F.layer_norm(x, [300, 1000]); F.group_norm(x, 1)")
    x = torch.randn(2, 300, 1000) + 1000
    for actual, function in zip(loaded(table.values(), (x,)).run(x), table.values(), strict=True):
        assert not mismatch(actual, function(x.double()).float())


def test_attention_runs_where_its_scores_would_not_fit():
    """They would take 40 GB. The mask also leaves all but one tile of each row to be skipped."""
    x, keep = torch.randn(1, 1, 100_000, 4), torch.arange(100_000).view(1, 1, 1, -1) < 5
    (attend,) = expressions("x, m", "F.scaled_dot_product_attention(x, x, x, m)").values()
    expected = F.scaled_dot_product_attention(x, x[:, :, :5], x[:, :, :5])
    assert not mismatch(loaded([attend], (x, keep)).run(x, keep)[0], expected)


def test_attention_with_dropout():
    """With even scores and the identity for values, the output is the weights themselves."""
    x = torch.eye(64)[None]
    table = expressions("x", "F.scaled_dot_product_attention(0 * x, x, x, dropout_p=0.25)")
    weights = torch.from_numpy(loaded(table.values(), (x,)).run(x)[0])
    kept = weights[weights != 0]
    torch.testing.assert_close(kept, torch.full_like(kept, 1 / 64 / 0.75))
    assert 0.7 < kept.numel() / weights.numel() < 0.8


def test_dynamic_sizes():
    table = expressions(
        "x, w",
        """
        x @ x.mT; F.conv2d(x, w, None, 2, 1); F.conv2d(x, w[..., :2], padding='same')
        F.conv_transpose2d(x, w, None, 2); F.max_pool2d(x, 3, 2, 1); F.avg_pool2d(x, 2)
        F.adaptive_avg_pool2d(x, 3); F.interpolate(x, scale_factor=2.0); F.group_norm(x, 2)
        F.interpolate(x[:, :, :5, :5], x.shape[2:], mode='bicubic'); F.instance_norm(x)
        F.layer_norm(x.transpose(1, 3), [4]); x.log_softmax(2); F.unfold(x, 2)
        F.scaled_dot_product_attention(x, x, x, is_causal=True)
        """,
    )
    sizes = {
        0: Dim("batch", max=4),
        2: Dim("height", min=6, max=90),
        3: Dim("width", min=6, max=40),
    }
    w = torch.randn(4, 4, 3, 3)
    runs = [(torch.randn(n, 4, h, d), w) for n, h, d in [(2, 12, 9), (4, 90, 40), (1, 6, 7)]]
    assert_agree(table, *runs, dynamic_shapes=(sizes, None))


RECURRENT = {
    "lstm": lambda: nn.LSTM(5, 19, 3, bidirectional=True),
    "projected": lambda: nn.LSTM(5, 19, 2, bias=False, proj_size=7, batch_first=True),
    "gru": lambda: nn.GRU(5, 19, 2, batch_first=True, bidirectional=True),
    "tanh": lambda: nn.RNN(5, 19, 2, bias=False),
    "relu": lambda: nn.RNN(5, 19, nonlinearity="relu", bidirectional=True),
}


def assert_module_agrees(model, program, *inputs):
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(model(*inputs))
    for actual, right in zip(depute.load(program.buffer).run(*inputs), expected, strict=True):
        assert not mismatch(actual, right)


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_networks_take_any_length(name):
    model = RECURRENT[name]().eval()
    sizes = ({0: Dim("a", max=300), 1: Dim("b", max=300)},)
    program = depute.export(model, (torch.randn(4, 3, 5),), partitioners=[], dynamic_shapes=sizes)
    for shape in (4, 3), (200, 2), (7, 9):
        assert_module_agrees(model, program, torch.randn(*shape, 5))


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_networks_unroll_for_executorch(name):
    model, x = RECURRENT[name]().eval(), torch.randn(3, 2, 5)
    assert_module_agrees(
        model, depute.export(model, (x,), partitioners=[], runtime="executorch"), x
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTMCell(8, 6),
        lambda: nn.GRUCell(8, 6),
        lambda: nn.RNNCell(8, 6),
        lambda: nn.GRU(8, 6),
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    ],
    ids=["lstm_cell", "gru_cell", "rnn_cell", "unbatched_gru", "encoder"],
)
def test_modules(build):
    model, x = build().eval(), torch.randn(3, 8)
    assert_module_agrees(model, depute.export(model, (x,), partitioners=[], check=False), x)


def test_complex_inputs():
    table = expressions("z", "z.exp(); z @ z.mT; z[0] @ z[1].T")
    wrapped = {
        name: lambda x, f=f: torch.view_as_real(f(torch.view_as_complex(x)))
        for name, f in table.items()
    }
    assert_agree(wrapped, (torch.randn(2, 3, 4, 2),))


@pytest.mark.parametrize(
    ("indices", "offsets", "message"),
    [
        ([0, 7, 1], [0, 2], "index 7 is out of range"),
        ([0, -1, 1], [0, 2], "index -1 is out of range"),
        ([0, 1, 1], [0, 4], "offset 1 is 4"),
        ([0, 1, 1], [1, 2], "offset 0 is 1"),
    ],
)
def test_embedding_bag_checks_its_indices(indices, offsets, message):
    weight, example = torch.randn(7, 2), (torch.tensor([0, 1, 2]), torch.tensor([0, 1]))
    module = loaded([lambda i, o: F.embedding_bag(i, weight, o)], example)
    with pytest.raises(depute.Error, match=message):
        module.run(torch.tensor(indices), torch.tensor(offsets))
