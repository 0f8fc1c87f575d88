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
