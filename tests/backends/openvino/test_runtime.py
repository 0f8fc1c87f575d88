"""The run-time half: devices, the cache, errors, saved files, and no telemetry."""

import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import depute
from depute.partitioners import NoFallback
from depute_openvino import OpenVINOPartitioner
from tests import RELEASED
from tests.helpers.builds import check
from tests.helpers.common import Fn, assert_close, assert_runs, assert_whole
from tests.helpers.manual import blocks

MODEL, X = nn.Sequential(nn.Linear(4, 8), nn.Tanh()).eval(), torch.randn(2, 4)
NO_TELEMETRY = """
import sys, torch, depute
depute.export(torch.nn.ReLU(), (torch.ones(2),), partitioners=["openvino"])
print([name for name in sys.modules if name.partition(".")[0] in ("openvino", "openvino_telemetry")
       and "." not in name])
"""


@pytest.fixture(scope="module")
def program():
    return depute.export(MODEL, (X,), partitioners=["openvino"])


def test_the_manuals_example():
    exec("\n".join(blocks("backends/openvino/README.md", "python")), {})


def test_it_runs_without_python(program, tmp_path):
    assert_whole(program)
    program.save(tmp_path / "model.pte")
    np.save(tmp_path / "x.npy", X)
    check("depute-run", "model.pte", "x.npy", "--output", ".", cwd=tmp_path)
    assert_close([np.load(tmp_path / "output_0.npy")], MODEL(X))


def test_a_file_for_an_absent_device_gives_way_to_the_next_alternative(program):
    from depute_openvino.sdk import ov

    if "NPU" in ov.Core().available_devices:
        pytest.skip("this machine has an NPU")
    for_npu = depute.export(MODEL, (X,), partitioners=[OpenVINOPartitioner("NPU")])
    assert "finds only" in for_npu.report.unchecked["the lowering of forward"]
    module = depute.load(depute.combine([for_npu, program]).buffer)
    assert module.alternative == 1 and "the file is for the NPU" in module.skipped[0]
    assert_close(module.run(X), MODEL(X))


def test_compiled_models_are_kept_in_the_cache_folder(program, tmp_path):
    for _ in range(2):
        module = depute.load(program.buffer, options={"openvino": {"cache": True}}, cache=tmp_path)
        assert_close(module.run(X), MODEL(X))
        assert len(list((tmp_path / "openvino").iterdir())) == 1


def test_the_profile_has_openvinos_own_layers(program):
    assert "aten.linear" in str(depute.load(program.buffer).profile(X, runs=2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: nn.functional.embedding(i, x).exp(),
        lambda x, i: x.index_select(0, i).exp(),
        lambda x, i: x.gather(0, i[:, None]).exp(),
        lambda x, i: x[i].exp(),
        lambda x, i: x.index_copy(0, i, x[:1].exp()),
        lambda x, i: x[:1] + i // (i - 2),
    ],
)
def test_what_pytorch_refuses_is_an_error_too(function):
    program = assert_runs(Fn(function), (X, torch.tensor([1])), partitioners=["openvino"])
    with pytest.raises(depute.Error):
        depute.load(program.buffer).run(X, torch.tensor([2]))


@pytest.mark.parametrize(
    "function",
    [
        lambda i: i * i,
        lambda i: i + i,
        lambda i: -i - 2**30,
        lambda i: i.sum(),
        lambda i: i.cumsum(0),
        lambda i: (i > 0).long().cumsum(0) * 2**30,
        lambda i: (i.float() * 4).long(),
        lambda i: i.masked_fill(i > 5, 2**40),
        lambda i: i < torch.tensor([2**32, 2**33]),
    ],
)
def test_integers_keep_their_64_bits(function):
    runs = [(torch.tensor([n, n]),) for n in (3, 2**31 - 128)]
    assert_runs(Fn(function), *runs, partitioners=["openvino"])


def test_small_integers_stay_in_the_partition():
    model = Fn(lambda x: x * ((x > 0).long().cumsum(1) + 1))
    assert_whole(assert_runs(model, (X,), partitioners=["openvino"]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_nan_is_refused_and_not_turned_into_a_number(dtype):
    x = X.to(dtype).clone()
    module = depute.load(depute.export(nn.ReLU(), (x,), partitioners=["openvino"]).buffer)
    x[1, 2] = -torch.inf
    assert module.run(x)[0][1, 2] == 0
    x[1, 3] = torch.nan
    with pytest.raises(depute.InputError, match="input 0 holds NaN.*skip_ops"):
        module.run(x)


@pytest.mark.parametrize(
    "clean",
    [
        torch.nan_to_num,
        lambda x: torch.where(x.isnan(), 0, x),
        lambda x: x.masked_fill(~x.isfinite(), 0),
    ],
)
def test_a_model_may_replace_its_missing_values(clean):
    missing = X.masked_fill(X > 0.5, torch.nan)
    program = assert_runs(
        Fn(lambda x: clean(x).relu()), (X,), (missing,), partitioners=["openvino"]
    )
    assert program.report.partitions


@pytest.mark.parametrize(
    ("origin", "model"),
    [
        ("Log", lambda x: x.log().relu()),
        ("Sqrt", lambda x: (2 * x.rsqrt()).T.softmax(-1)),
        ("Power", lambda x: (x**0.3).amax(-1)),
        ("Divide", lambda x: ((x + 1) / (x + 1)).clamp(0, 2)),
        ("Acosh", lambda x: (x + 1).acosh() > 0),
        ("Softmax", lambda x: x.masked_fill(x < 0, -torch.inf).softmax(-1).relu()),
        (
            "Softmax",
            lambda x: ((x @ x.T).masked_fill(x[:, :1] < 0, -torch.inf).softmax(-1) @ x).relu(),
        ),
        ("Log", lambda x: (x.log() @ x.T).relu()),
    ],
)
def test_a_nan_that_a_partition_computes_is_an_error(origin, model):
    x = X.abs() + 0.1
    module = depute.load(assert_runs(Fn(model), (x,), partitioners=["openvino"]).buffer)
    x[1] = -1
    with pytest.raises(depute.InputError, match=f"partition's {origin}.*gives NaN.*skip_ops"):
        module.run(x)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: torch.where(x > 0, x.log(), 0).relu(),
        lambda x: torch.cat([-x.sqrt() * x + 1, x.log() / 2 - x]).T[:2].reshape(-1),
    ],
)
def test_a_nan_that_is_discarded_or_returned_is_no_error(model):
    x = X.abs() + 0.1
    program = depute.export(Fn(model), (x,), partitioners=["openvino", NoFallback()])
    x[1] = -1
    torch.testing.assert_close(
        torch.as_tensor(depute.load(program.buffer).run(x)[0]), model(x), equal_nan=True
    )


FILTERS = torch.randn(4, 4, 3, 3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: x - x.flip(-1),
        lambda x: x * torch.arange(8.0),
        lambda x: x * (x < 0),
        lambda x: x.sum(-1),
        lambda x: x.softmax(-1),
        lambda x: x + F.linear(F.layer_norm(x, [8]), torch.eye(8)),
        lambda x: F.conv2d(F.conv2d(x.relu(), FILTERS).relu(), FILTERS),
        lambda x: F.conv2d(x.relu().log(), FILTERS),
        lambda x: F.conv2d(1 / x.relu(), FILTERS),
        lambda x: x.masked_fill(x < 0, -torch.inf) * (x > 0),
        lambda x: F.scaled_dot_product_attention(x, x, x),
        torch.sin,
        F.silu,
    ],
)
def test_a_nan_from_an_infinity_is_an_error(layer):
    model, x = Fn(lambda x: layer(x).clamp(-5, 5)), torch.rand(1, 4, 6, 8) + 0.1
    module = depute.load(assert_runs(model, (x,), partitioners=["openvino"]).buffer)
    x[0, 1, 2] = torch.tensor([torch.inf, -torch.inf, 0, 0, 0, 0, 0, torch.inf])
    assert model(x).isnan().any()
    with pytest.raises(depute.InputError, match="meets an infinity or gives NaN.*skip_ops"):
        module.run(x)


def test_huge_finite_inputs_are_not_taken_for_infinities():
    assert_runs(nn.LeakyReLU(), (torch.full((64,), 3e38),), partitioners=["openvino"])


def test_an_infinity_that_makes_no_nan_is_no_error():
    def model(x, mask):
        attended = F.scaled_dot_product_attention(x, x, x, 2 * mask)
        return attended + (x @ x.mT + mask).softmax(-1) @ x + mask.tanh() @ x

    x, mask = torch.randn(1, 2, 5, 4), torch.full((5, 5), -torch.inf).triu(1)
    assert_whole(assert_runs(Fn(model), (x, mask), partitioners=["openvino"]))


def test_exporting_never_loads_the_telemetry_package(tmp_path):
    printed = check(sys.executable, "-c", NO_TELEMETRY, HOME=str(tmp_path), CI="")
    assert printed.split() == ["['openvino']"]
    assert not (tmp_path / "intel").exists()


def test_a_file_of_the_first_version():
    module, x = depute.load(RELEASED / "openvino_v1.pte"), np.ones((3, 2), np.float32)
    assert [module.run(x[:rows])[0].tolist() for rows in (1, 3)] == [[[2, 6]], [[3, 7]] * 3]


def test_a_float_that_is_computed_from_a_size():
    shapes = {"args": ({0: torch.export.Dim("rows", max=8)},)}
    model = Fn(lambda x: (x * (x.shape[0] / 3)).exp())
    assert_runs(model, (X,), (X.repeat(3, 1),), dynamic_shapes=shapes, partitioners=["openvino"])
