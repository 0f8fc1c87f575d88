"""Every Core ATen op runs, and every kernel that an ExecuTorch file may name is here."""

import pytest
import torch

from depute import _native
from tests.kernels.direct import assert_agree, expressions, loaded

aten = torch.ops.aten

# x is an image [2, 4, 6, 6], v a vector [4], m a matrix [4, 4], and i a matrix of indices into it.
# An op that is not listed is called with m, or with i if it is bitwise, and with 2 for a Scalar.
ARGUMENTS = {
    "_adaptive_avg_pool2d": "x, [4, 3]",
    "_adaptive_avg_pool2d_backward": "x[..., :4, :3], x",
    "_adaptive_avg_pool3d": "x, [3, 4, 2]",
    "_cdist_forward": "m, m[:2], 1.5, None",
    "_embedding_bag": "m, i[0], torch.tensor([0, 1])",
    "_fft_c2r": "torch.complex(m, m.t()), [1], 1, 7",
    "_fft_r2c": "m, [0, 1], 0, True",
    "_local_scalar_dense": "m[0, 0]",
    "_log_softmax _softmax": "x, 1, False",
    "_native_batch_norm_legit": "x, v, v, v.clone(), v * v, True, 0.1, 1e-5",
    "_native_batch_norm_legit.no_stats": "x, v, v, True, 0.1, 1e-5",
    "_native_batch_norm_legit_no_training": "x, v, v, v, v * v, 0.1, 1e-5",
    "_to_copy": "m, dtype=torch.float64",
    "adaptive_avg_pool1d avg_pool1d": "x[0], [4]",
    "any.dim cumsum max.dim min.dim prod.dim_int unsqueeze": "m, 1",
    "arange.start_step": "1, 9, 2",
    "as_strided": "m, [3, 2], [2, 5], 1",
    "atan2.out": "m, v, out=m.clone()",
    "avg_pool2d max_pool2d_with_indices": "x, [3, 2]",
    "avg_pool2d_backward": "x[..., :3, :3], x, [2, 2], [2, 2], [0, 0], False, True, None",
    "avg_pool3d max_pool3d_with_indices": "x, [2, 3, 2]",
    "bmm": "x[0], x[1]",
    "cat": "[m, i]",
    "clamp": "m, 0.3, 0.6",
    "clamp.Tensor": "m, v",
    "col2im": "x[:, :, 0], [3, 4], [2, 2], [1, 1], [0, 0], [1, 1]",
    "constant_pad_nd reflection_pad1d": "m, [1, 2]",
    "convolution": "x, x[..., :3, :3], v[:2], [1, 1], [1, 1], [1, 1], False, [0, 0], 1",
    "convolution_backward": (
        "x[:, :2], x, x[..., :3, :3], [2], [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True] * 3"
    ),
    "div.Scalar_mode": "m, 0.3, rounding_mode='floor'",
    "div.Tensor_mode": "m, v, rounding_mode='trunc'",
    "embedding": "m, i",
    "embedding_dense_backward": "m, i[0], 5, 1, True",
    "empty.memory_format rand randn": "[2, 3]",
    "empty_strided": "[2, 3], [1, 2]",
    "expand repeat": "v, [2, 4]",
    "flip mean.dim sum.dim_IntList var.dim": "m, [1]",
    "full": "[2, 3], 1.5",
    "gather": "m, 1, i",
    "grid_sampler_2d": "x, x[..., :2], 0, 0, False",
    "index.Tensor": "m, [None, i]",
    "index_put": "m, [i[0]], v, True",
    "index_select": "m, 1, i[0]",
    "masked_scatter": "m, i > 1, x",
    "max_pool2d_with_indices_backward": (
        "x[..., :3, :3], x, [2, 2], [2, 2], [0, 0], [1, 1], False, "
        "aten.max_pool2d_with_indices(x, [2, 2])[1]"
    ),
    "native_dropout": "m, 0.5, False",
    "native_group_norm": "x, v, v, 2, 4, 36, 2, 1e-5",
    "native_group_norm_backward": (
        "x * x, x, v.view(2, 2), m[0].view(2, 2), v, 2, 4, 36, 2, [True] * 3"
    ),
    "native_layer_norm": "m, [4], v, v, 1e-5",
    "native_layer_norm_backward": "m * m, m, [4], v[:, None], v[:, None], v, v, [True] * 3",
    "permute": "m, [1, 0]",
    "randperm": "5",
    "reflection_pad2d replication_pad2d": "x, [1, 2, 0, 3]",
    "reflection_pad3d replication_pad3d": "x, [1, 2, 0, 3, 2, 1]",
    "resize_": "m.clone(), [3, 2]",
    "scatter.src scatter_add": "m, 1, i, m * 2",
    "scatter.value": "m, 1, i, 7",
    "scatter_reduce.two": "m, 0, i, m * 2, 'mean'",
    "select.int": "m, 1, -2",
    "select_scatter": "m, v, 1, 2",
    "slice.Tensor": "m, 1, 1, 4, 2",
    "slice_scatter": "m, m[:2], 0, 1, 4, 2",
    "split_with_sizes": "m, [1, 3]",
    "squeeze.dim sym_size.int sym_stride.int": "m[:1], 0",
    "squeeze.dims": "m[:1, :1], [0, 1]",
    "topk": "m, 2",
    "upsample_bilinear2d.vec": "x, [9, 4], False, None",
    "upsample_nearest2d.vec": "x, None, [1.5, 2.0]",
    "view": "m, [2, 8]",
    "where.self": "i > 1, m, v",
}
UNPREDICTABLE = {"empty.memory_format", "empty_strided", "rand", "randn", "randperm"}
# Its other results are PyTorch's notes for the backward pass.
FIRST_RESULT_ONLY = {"_embedding_bag"}


def core_calls():
    listed = {name: given for names, given in ARGUMENTS.items() for name in names.split()}
    calls = {}
    for qualified in sorted(torch._C._dispatch_get_all_op_names()):
        namespace, name = qualified.split("::")
        if namespace != "aten":
            continue
        packet, _, overload = name.partition(".")
        op = getattr(getattr(aten, packet), overload or "default")
        if torch.Tag.core not in op.tags:
            continue
        tensors = iter(["i", "i.t()"] if "bitwise" in name else ["m", "m.t()", "m * 2"])
        required = [a for a in op._schema.arguments if not a.has_default_value()]
        given = listed.get(name) or ", ".join(
            next(tensors) if str(argument.type) == "Tensor" else "2" for argument in required
        )
        calls[name] = f"{op}({given}){'[0]' if name in FIRST_RESULT_ONLY else ''}"
    return calls


def test_every_core_aten_op_runs():
    torch.manual_seed(0)
    inputs = torch.rand(2, 4, 6, 6), torch.rand(4), torch.rand(4, 4), torch.randint(4, (4, 4))
    calls = core_calls()
    assert len(calls) > 190
    exact = [call for name, call in calls.items() if name not in UNPREDICTABLE]
    assert_agree(expressions("x, v, m, i", ";".join(exact)), inputs)
    others = expressions("x, v, m, i", ";".join(calls[name] for name in UNPREDICTABLE)).values()
    shapes = [result.shape for result in loaded(others, inputs).run(*inputs)]
    assert shapes == [function(*inputs).shape for function in others]


def test_every_kernel_of_executorch_is_here():
    runtime = pytest.importorskip("executorch.runtime", reason="ExecuTorch is not installed")
    names = runtime.Runtime.get().operator_registry.operator_names
    wanted = {name for name in names if name.startswith(("aten::", "dim_order_ops::", "et_copy::"))}
    assert len(wanted) > 200
    assert wanted - _native.kernels().keys() == set()
