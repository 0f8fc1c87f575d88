"""Calls of the layers of neural networks, at sizes that reach the edges of tiles and blocks.

In each expression, `t(*shape)` is a fresh slice of the one input, so that no call is a constant.
"""

import math

import torch

from tests.kernels.direct import expressions


def table(text):
    def on_slices(function):
        def call(source):
            used = 0

            def next_slice(*shape):
                nonlocal used
                used += math.prod(shape)
                return source[used - math.prod(shape) : used].view(shape)

            return function(next_slice)

        return call

    return {name: on_slices(function) for name, function in expressions("t", text).items()}


def source(dtype=torch.float32, seed=0):
    values = torch.randn(
        400_000, generator=torch.Generator().manual_seed(seed), dtype=torch.float64
    )
    return values.to(dtype) if dtype.is_floating_point else (9 * values).long().to(dtype)


MATMULS = table("""
    t(7, 5) @ t(5, 3); t(50, 401) @ t(401, 263); t(131, 17) @ t(17, 64); t(8, 9) @ t(9, 41)
    t(1, 70) @ t(70, 301); t(3, 500) @ t(500, 19); t(77, 33) @ t(33, 1); t(11, 1) @ t(1, 23)
    t(37) @ t(37); t(9) @ t(2, 9, 4); t(2, 5, 9) @ t(9); t(2, 3, 5, 9) @ t(9, 20)
    t(2, 1, 5, 9) @ t(3, 9, 4); t(5, 9) @ t(3, 9, 4); torch.bmm(t(3, 10, 7), t(3, 7, 18))
    t(0, 3) @ t(3, 2); t(2, 0) @ t(0, 3); t(9, 0) @ t(0, 3); t(0, 2, 3) @ t(3, 2)
    F.linear(t(2, 29, 403), t(150, 403), t(150)); F.linear(t(1, 203), t(131, 203), t(131))
    F.linear(t(4, 3), t(5, 3)); F.linear(t(9, 1), t(20, 1), t(20)); F.linear(t(12), t(5, 12))
    F.linear(t(40, 12), t(1, 12), t(1)); F.linear(t(6, 0), t(4, 0), t(4)); F.linear(t(6, 3), t(3))
    torch.addmm(t(6), t(9, 4), t(4, 6)); torch.addmm(t(6, 1), t(6, 4), t(4, 6), beta=2, alpha=-3)
    torch.addmm(t(1), t(2, 4), t(4, 6), beta=0); torch.addmm(t(2, 6), t(2, 4), t(4, 6), alpha=0)
    torch.baddbmm(t(2, 1, 6), t(2, 3, 4), t(2, 4, 6), beta=3); torch.addmv(t(5), t(5, 4), t(4))
    torch.addbmm(t(3, 6), t(2, 3, 4), t(2, 4, 6), alpha=2); torch.mv(t(5, 4), t(4))
    F.bilinear(t(2, 3, 4), t(2, 3, 5), t(6, 4, 5), t(6))
""")

CONVOLUTIONS = table("""
    F.conv2d(t(2, 3, 23, 19), t(10, 3, 3, 3), t(10), padding=1)
    F.conv2d(t(1, 50, 9, 17), t(7, 50, 3, 3), None, 1, (2, 0), (2, 3))
    F.conv2d(t(1, 3, 40, 41), t(60, 3, 7, 7), t(60), 2, 3); F.conv2d(t(4, 9, 9), t(2, 4, 9, 9))
    F.conv2d(t(2, 12, 13, 13), t(18, 4, 1, 1), t(18), groups=3)
    F.conv2d(t(2, 12, 1, 1), t(18, 12, 1, 1), t(18))
    F.conv2d(t(1, 6, 9, 9), t(3, 6, 1, 1), None, 3, 2)
    F.conv2d(t(1, 2, 14, 9), t(6, 2, 4, 2), padding='same'); F.conv2d(t(0, 2, 4, 4), t(3, 2, 3, 3))
    F.conv2d(t(1, 2, 5, 5), t(3, 2, 3, 3), padding=12, dilation=12)
    F.conv2d(t(2, 5, 16, 37), t(5, 1, 3, 3), t(5), 1, 1, 1, 5)
    F.conv2d(t(2, 3, 30, 22), t(6, 1, 5, 4), t(6), 2, (2, 1), (1, 3), 3)
    F.conv2d(t(1, 3, 8, 11), t(3, 1, 2, 1), None, (1, 3), (0, 4), 1, 3)
    F.conv2d(t(1, 2, 3, 3), t(2, 1, 3, 3), None, 1, 60, 60, 2)
    F.conv1d(t(2, 4, 300), t(6, 2, 5), t(6), 3, 4, 2, 2)
    F.conv1d(t(1, 3, 77), t(3, 1, 9), groups=3)
    F.conv1d(t(1, 1, 900), t(9, 1, 420), None, 7); F.conv_tbc(t(9, 2, 3), t(3, 3, 4), t(4), 1)
    F.conv_transpose2d(t(2, 6, 15, 11), t(6, 30, 4, 4), t(30), 2, 1)
    F.conv_transpose2d(t(1, 6, 5, 7), t(6, 1, 3, 2), t(3), (3, 2), (0, 1), (2, 1), 3, (1, 2))
    F.conv_transpose1d(t(2, 4, 150), t(4, 3, 5), None, 4, 3, 1)
    F.conv_transpose1d(t(2, 4, 1), t(4, 1, 1))
""")

VOLUMES = table("""
    F.conv3d(t(2, 4, 6, 7, 8), t(6, 2, 2, 3, 3), t(6), (2, 1, 2), (1, 2, 0), (1, 2, 1), 2)
    F.conv3d(t(1, 3, 7, 9, 8), t(3, 1, 3, 3, 2), t(3), (2, 1, 2), 1, 1, 3)
    F.conv_transpose3d(t(1, 4, 3, 4, 5), t(4, 3, 2, 3, 3), t(6), 2, 1, 1, 2)
    F.max_pool3d(t(2, 2, 6, 7, 8), 3, 2, 1, ceil_mode=True)
    F.max_pool3d(t(2, 6, 7, 8), 2, 1, 1, 2, return_indices=True)
    F.avg_pool3d(t(2, 2, 6, 7, 8), (2, 3, 3), 2, 1, True, False)
    F.avg_pool3d(t(2, 6, 7, 8), 3, 2, 1, True)
    F.adaptive_avg_pool3d(t(2, 5, 7, 8), (3, 9, 5))
    F.adaptive_max_pool3d(t(1, 2, 5, 7, 8), (3, 9, 5), True)
""")

POOLS = table("""
    F.max_pool2d(t(2, 3, 21, 40), 3, 2, 1); F.max_pool2d(t(3, 10, 8), 3, 2, ceil_mode=True)
    F.max_pool2d(t(1, 2, 9, 9), (2, 3), (1, 2), 1, (3, 2), True, True)
    F.max_pool2d(t(0, 2, 4, 4), 2)
    F.max_pool2d(t(1, 2, 5, 5), [2], [2], [1], ceil_mode=True, return_indices=True)
    F.max_pool2d(t(1, 2, 11, 13), 3, 1, 1, 3); F.max_pool1d(t(2, 3, 17), 4, 3, 2, ceil_mode=True)
    F.max_pool1d(t(3, 17), 3, return_indices=True); F.avg_pool1d(t(2, 3, 17), 4, 3, 2, True)
    F.avg_pool2d(t(2, 3, 10, 8), 3, 2, 1, True); F.avg_pool2d(t(3, 10, 8), 3, 2, 1, True, False)
    F.avg_pool2d(t(1, 2, 7, 9), (2, 4), divisor_override=3); F.avg_pool2d(t(1, 2, 7, 9), [4], [1])
    F.adaptive_avg_pool2d(t(2, 3, 7, 10), (5, 13)); F.adaptive_avg_pool2d(t(3, 7, 7), 1)
    F.adaptive_max_pool2d(t(2, 3, 7, 10), (5, 3), True); F.adaptive_avg_pool1d(t(2, 3, 11), 4)
    F.adaptive_max_pool1d(t(2, 3, 11), 4)
    F.unfold(t(2, 3, 9, 11), (2, 3), (2, 1), (1, 2), (1, 2)); F.unfold(t(3, 5, 5), 3)
    F.fold(t(2, 12, 63), (9, 11), (2, 3), (2, 1), (1, 2), (1, 2)); F.fold(t(8, 9), 4, 2)
""")

_SIZES = "size=(5, 23)", "size=(90, 41)", "scale_factor=(1.7, 0.6)", "scale_factor=(1.05, 2.03)"
_MODES = (
    "mode='nearest'",
    "mode='nearest-exact'",
    *(
        f"mode='{mode}', {option}"
        for mode in ("bilinear", "bicubic")
        for option in ("align_corners=False", "align_corners=True", "antialias=True")
    ),
    "mode='lanczos', antialias=True",
)
RESIZES = table(
    ";".join(
        f"F.interpolate(t(2, 2, 17, 14), {size}, {mode})" for size in _SIZES for mode in _MODES
    )
    + """
    F.interpolate(t(2, 3, 11), 25); F.interpolate(t(2, 3, 11), scale_factor=0.7, mode='linear')
    F.interpolate(t(2, 3, 11), 7, mode='nearest-exact'); F.interpolate(t(0, 3, 4, 4), 7)
    F.interpolate(t(1, 2, 3, 4, 5), (7, 4, 3), mode='trilinear')
    F.interpolate(t(1, 2, 3, 4, 5), scale_factor=1.5)
    F.interpolate(t(1, 2, 1, 1), 3, mode='bicubic')
    F.interpolate(t(1, 2, 9, 7), 1, mode='bilinear', align_corners=True)
    aten.upsample_bilinear2d(t(1, 2, 5, 6), [9, 7], False, 1.9, 1.2)
    aten.upsample_bilinear2d(t(1, 2, 5, 6), [9, 7], False)
    aten.upsample_nearest2d(t(1, 2, 5, 6), [9, 7])
"""
)

SAMPLING = table(
    ";".join(
        f"F.grid_sample({tensors}, '{mode}', '{padding}', {corners})"
        for tensors, modes in (
            ("t(2, 3, 6, 7), t(2, 5, 4, 2)", ("bilinear", "nearest", "bicubic")),
            ("t(2, 2, 4, 1, 5), t(2, 3, 2, 4, 3)", ("bilinear", "nearest")),
        )
        for mode in modes
        for padding in ("zeros", "border", "reflection")
        for corners in (False, True)
    )
    + ";F.affine_grid(t(2, 2, 3), (2, 1, 4, 5), False)"
)

NORMS = table("""
    F.layer_norm(t(3, 50, 77), [77], t(77), t(77)); F.layer_norm(t(2, 50, 61), [50, 61], eps=0.1)
    F.layer_norm(t(4, 3), [3], None, t(3)); F.layer_norm(t(0, 3), [3]); F.layer_norm(t(3, 0), [0])
    aten.native_layer_norm(t(2, 3, 9), [3, 9], t(3, 9), None, 1e-3)
    F.rms_norm(t(3, 5, 77), [77], t(77), 1e-2); F.rms_norm(t(3, 5, 6) / 1024, [5, 6])
    F.group_norm(t(2, 6, 5, 7), 3, t(6), t(6)); F.group_norm(t(3, 8), 2)
    aten.native_group_norm(t(2, 4, 9), None, t(4), 2, 4, 9, 2, 1e-3)
    F.batch_norm(t(2, 3, 5, 7), t(3), t(3).abs(), t(3), t(3), eps=0.1)
    F.batch_norm(t(5, 9), t(9), t(9).abs()); F.batch_norm(t(4, 3, 11), None, None, t(3), t(3), True)
    F.instance_norm(t(2, 3, 5, 7), None, None, t(3), t(3))
    F.instance_norm(t(2, 3, 9), t(3), t(3).abs(), use_input_stats=False)
    t(3, 1100).softmax(1); t(2, 7, 83).softmax(1); t(5, 3).softmax(0); t().softmax(0)
    t(0, 3).softmax(1)
    t(3, 1100).log_softmax(-1); t(2, 7, 83).log_softmax(-2); t(3, 5).softmax(1, torch.float64)
""")

ATTENTION = table(
    """
    A(t(2, 3, 70, 24), t(2, 3, 203, 24), t(2, 3, 203, 13)); A(t(5, 3), t(1, 3), t(1, 2), scale=0.3)
    A(t(1, 2, 131, 16), t(1, 2, 131, 16), t(1, 2, 131, 16), is_causal=True)
    A(t(2, 9, 8), t(2, 120, 8), t(2, 120, 8), is_causal=True)
    A(t(2, 120, 8), t(2, 9, 8), t(2, 9, 8), is_causal=True)
    A(t(2, 2, 8), t(2, 9, 8), t(2, 9, 8), is_causal=True)
    A(t(2, 6, 20, 8), t(2, 2, 30, 8), t(2, 2, 30, 8), enable_gqa=True)
    A(t(2, 3, 20, 8), t(1, 1, 30, 8), t(3, 30, 8)); A(t(2, 0, 8), t(2, 3, 8), t(2, 3, 8))
    A(t(2, 2, 65, 8), t(2, 2, 110, 8), t(2, 2, 110, 8), t(2, 1, 65, 110) > 0)
    A(t(2, 2, 40, 8), t(2, 2, 110, 8), t(2, 2, 110, 8), t(2, 40, 110))
    A(t(2, 2, 40, 8), t(2, 2, 200, 8), t(2, 2, 200, 8), t(2, 1, 1, 200) > 1.8)
    A(t(1, 2, 40, 8), t(1, 2, 9, 8), t(1, 2, 9, 8), t(40, 1) > 0)
    A(t(1, 2, 150, 8), t(1, 2, 250, 8), t(1, 2, 250, 8), (t(150, 250) < 9).tril(-20).triu(-60))
    A(t(1, 2, 150, 8), t(1, 2, 250, 8), t(1, 2, 250, 8), (t(150, 250) < \
        9).triu(110).to(t().dtype).log())
    A(t(1, 2, 20, 8), t(1, 2, 9, 8), t(1, 2, 9, 8), (t(20, 9) > -1).to(t().dtype) * -60)
    A(t(1, 4, 1, 43), t(1, 2, 230, 43), t(1, 2, 230, 43), t(4, 1, 230) > 2.5, enable_gqa=True)
    A(t(1, 4, 1, 16), t(1, 4, 230, 16), t(1, 4, 230, 16), t(1, 230))
""".replace("A(", "F.scaled_dot_product_attention(")
)

ACTIVATIONS = table("""
    t(1003).exp(); t(1003).sigmoid(); t(1003).tanh(); t(1003).erf(); F.silu(t(1003)); t().exp()
    F.gelu(t(1003)); F.gelu(t(1003), approximate='tanh'); t(0).tanh(); F.gelu(t(30000))
""")

_BAG = "F.embedding_bag((t(20) > 0).cumsum(0) % 7, t(7, 5), torch.tensor([0, 3, 3, 12, 20])"
BAGS = table(f"""
    {_BAG}); {_BAG}, mode='max', padding_idx=2); {_BAG}, padding_idx=1, include_last_offset=True)
    {_BAG}, mode='sum', per_sample_weights=t(20)); {_BAG}, mode='max', include_last_offset=True)
    F.embedding_bag((t(3, 4) > 0).int(), t(2, 5), mode='sum')
""")

GRADIENTS = table("""
    aten.convolution_backward(t(2, 6, 19, 17), t(2, 4, 37, 19), t(6, 2, 3, 2), [6], [2, 1], [1, \
        0], [1, 2], False, [0, 0], 2, [True] * 3)
    aten.convolution_backward(t(2, 3, 12), t(2, 4, 5), t(4, 3, 3), [3], [2], [0], [1], True, \
        [1], 1, [True] * 3)
    aten.convolution_backward(t(1, 2, 3, 3), t(1, 2, 4, 4), t(2, 2, 2, 2), None, [1, 1], [0, 0], \
        [1, 1], False, [0, 0], 1, [False, True, False])[1]
    aten.max_pool2d_with_indices_backward(t(2, 3, 4, 4), x := t(2, 3, 7, 8), [3, 3], [2, 2], [1, \
        1], [1, 1], False, F.max_pool2d(x, 3, 2, 1, return_indices=True)[1])
    aten.avg_pool2d_backward(t(2, 3, 4, 5), t(2, 3, 7, 8), [3, 3], [2, 2], [1, 1], True, False, \
        None)
    aten._adaptive_avg_pool2d_backward(t(2, 3, 4, 11), t(2, 3, 7, 8))
    aten.native_layer_norm_backward(t(3, 7), x := t(3, 7), [7], *aten.native_layer_norm(x, [7], \
        None, None, 0.1)[1:], t(7), t(7), [True] * 3)
    aten.native_group_norm_backward(t(2, 4, 5), x := t(2, 4, 5), *aten.native_group_norm(x, \
        None, None, 2, 4, 5, 2, 0.1)[1:], t(4), 2, 4, 5, 2, [True] * 3)
    aten.embedding_dense_backward(t(9, 3), (t(9) > 0).cumsum(0), 10, 1, True)
""")

TABLES = {
    "matmuls": MATMULS,
    "convolutions": CONVOLUTIONS,
    "volumes": VOLUMES,
    "pools": POOLS,
    "resizes": RESIZES,
    "sampling": SAMPLING,
    "norms": NORMS,
    "attention": ATTENTION,
    "activations": ACTIVATIONS,
    "bags": BAGS,
    "gradients": GRADIENTS,
}
