"""The layers of neural networks go to and from ExecuTorch's runtime."""

import re

import pytest
import torch
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import depute
from tests.kernels.direct import Functions, expressions
from tests.kernels.nn_tables import TABLES, source
from tests.kernels.opinfo import mismatch

their_runtime = pytest.importorskip("executorch.runtime", reason="ExecuTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

# What ExecuTorch's kernels cannot be made to compute.
BEYOND = re.compile(
    r"conv\w*3d|avg_pool3d|adaptive_max|'(bicubic|lanczos)', antialias|t\(2, 3, 2, 4, 3\)|"
    r"embedding_bag|avg_pool2d_backward|convolution_backward\(t\(2, 3, 12\)"
)
QUICK = "pools", "attention"


def assert_outputs(table, outputs, *inputs):
    wanted = [(name, y) for name, f in table.items() for y in tree_leaves(f(*inputs))]
    faults = [(name, mismatch(y, right)) for y, (name, right) in zip(outputs, wanted, strict=True)]
    assert not [fault for fault in faults if fault[1]]


def on_executorch(table, inputs, **options):
    model = Functions(*table.values())
    ours = depute.export(
        model, inputs, partitioners=[], runtime="executorch", check=False, **options
    )
    return their_runtime.Runtime.get().load_program(bytes(ours.buffer))


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in TABLES if n != "bags"],
)
def test_our_files_run_there(name):
    table, x = {text: f for text, f in TABLES[name].items() if not BEYOND.search(text)}, source()
    program = on_executorch(table, (x,))
    assert_outputs(table, program.load_method("forward").execute([x]), x)


@pytest.mark.slow
def test_the_rest_is_refused():
    beyond = [f for table in TABLES.values() for text, f in table.items() if BEYOND.search(text)]
    for function in beyond:
        with pytest.raises(depute.ExportError, match=r'aten\.[\s\S]*runtime="depute"'):
            on_executorch({"": function}, (source(),))


def test_decompositions_hold_for_every_size():
    table = expressions(
        "x",
        """
        x @ x.mT; x @ x[0, 0, 0]; F.rms_norm(x, [8]); F.group_norm(x, 2); F.instance_norm(x)
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True)
        F.scaled_dot_product_attention(x, x, x, x @ x.mT > 9); F.layer_norm(x, [8]); F.silu(x)
        F.interpolate(x[:, 0], scale_factor=2.0, mode='linear'); F.max_pool1d(x[:, 0], 2)
        """,
    )
    torch.manual_seed(0)
    sizes = (({0: Dim("batch", max=3), 2: Dim("length", max=20)},),)
    program = on_executorch(table, (torch.randn(2, 4, 5, 8),), dynamic_shapes=sizes)
    method = program.load_method("forward")
    for batch, length in (2, 5), (3, 20), (1, 1):
        x = torch.randn(batch, 4, length, 8)
        assert_outputs(table, method.execute([x]), x)


@pytest.mark.slow
def test_their_kernels_are_called_rightly_here():
    from executorch import exir

    table = expressions(
        "x, w",
        """
        F.interpolate(x, 9); F.interpolate(x, scale_factor=1.5, mode='bilinear')
        F.interpolate(x, 3, mode='bilinear', antialias=True); F.adaptive_avg_pool2d(x, (4, 5))
        F.grid_sample(x, x[..., :2], align_corners=True); F.group_norm(x, 2); F.avg_pool2d(x, 2)
        F.batch_norm(x, None, None, training=True); F.conv_transpose2d(x, w); x.log_softmax(1)
        aten.convolution_backward(x, x, w, [4], [1], [1], [1], False, [0], 1, [True] * 3)
        """,
    )
    torch.manual_seed(0)
    inputs = torch.randn(2, 4, 6, 7), torch.randn(4, 4, 3, 3)
    edge = exir.to_edge(
        torch.export.export(Functions(*table.values()), inputs),
        compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
    )
    assert_outputs(table, depute.load(edge.to_executorch().buffer).run(*inputs), *inputs)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_long_sums_of_16_bit_floats(dtype):
    table = expressions(
        "x",
        """
        F.layer_norm(x.flatten(2), [784]); x.var(); F.avg_pool2d(x, 28); x.flatten(2).cumsum(-1)
        F.conv2d(x, x[:, :, 1:]); F.group_norm(x, 2); F.adaptive_avg_pool2d(x, 2)
        """,
    )
    x = torch.rand(1, 4, 28, 28).to(getattr(torch, dtype))
    program = on_executorch(table, (x,))
    outputs = program.load_method("forward").execute([x])
    for got, function in zip(outputs, table.values(), strict=True):
        torch.testing.assert_close(got, function(x.float()).to(x.dtype))


def test_faults_of_other_kernels_are_avoided_at_any_size():
    table = expressions(
        "x",
        """
        x.roll(-x.shape[1] % 4, 1); F.pad(x, (0, 0, 0, -x.shape[1] % 4)); x * round(x.shape[1] / 2)
        (x.long() + 2**62) % 1000003; (x.long() - 2**62).fmod(1000003); (x > 0) + 1
        x.chunk(2, 2); x.unbind(0); torch.addmm(x[0, 0] * torch.nan, x[0], x[0].T @ x[0], beta=0)
        """,
    )
    sizes = (({1: Dim("length", min=2, max=20)},),)
    program = on_executorch(table, (torch.randn(2, 6, 4),), dynamic_shapes=sizes)
    for x in (torch.randn(2, 5, 4) * 9, torch.randn(2, 7, 4)):
        assert_outputs(table, program.load_method("forward").execute([x]), x)


def test_group_norm_of_values_with_a_large_mean():
    x, table = torch.randn(1, 4, 32, 32) + 1000, expressions("x", "F.instance_norm(x)")
    program = on_executorch(table, (x,))
    (got,) = program.load_method("forward").execute([x])
    torch.testing.assert_close(got, torch.nn.functional.instance_norm(x), rtol=0, atol=2e-3)
