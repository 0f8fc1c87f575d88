"""Models that XNNPACK must run whole: a name, the model, and the shapes of its inputs."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from tests.backends.xnnpack.support import with_statistics

IMAGE = (2, 6, 9, 11)
ROWS = (3, 5, 21)


class Both(nn.Module):
    """A function of a layer and the inputs."""

    def __init__(self, layer, fn):
        super().__init__()
        self.layer, self.fn = layer, fn

    def forward(self, *inputs):
        return self.fn(self.layer, *inputs)


def after_conv(fn):
    """Gives `fn` a channels-last tensor."""
    return Both(nn.Conv2d(6, 6, 1), lambda conv, x, *others: fn(conv(x), *others))


def with_weight(shape, fn):
    return Both(nn.Parameter(torch.randn(shape)), fn)


def norm(kind, channels, **options):
    return with_statistics(kind(channels, **options))


def affine(layer):
    for parameter in layer.requires_grad_(False).parameters():
        nn.init.normal_(parameter)
    return layer


def each(*fns):
    return lambda *inputs: tuple(fn(*inputs) for fn in fns)


def _cases():
    seq = nn.Sequential
    # Convolutions
    yield "conv2d", nn.Conv2d(6, 19, (3, 2), (2, 1), (1, 2)), IMAGE
    yield "conv2d_pointwise", nn.Conv2d(6, 41, 1, bias=False), IMAGE
    yield "conv2d_one_output", nn.Conv2d(6, 1, 3), IMAGE
    yield "conv2d_unbatched", nn.Conv2d(6, 4, 3), IMAGE[1:]
    yield "conv2d_grouped_dilated", nn.Conv2d(6, 4, 3, padding=2, dilation=(2, 3), groups=2), IMAGE
    yield "conv2d_depthwise", nn.Conv2d(6, 6, 3, 2, 1, groups=6), IMAGE
    yield "conv2d_depthwise_1x1", nn.Conv2d(6, 6, 1, groups=6), IMAGE
    yield "conv2d_depthwise_7x7", nn.Conv2d(6, 6, 7, padding=3, groups=6), IMAGE
    yield "conv2d_depthwise_3x2", nn.Conv2d(43, 43, (3, 2), 1, 1, (1, 2), 43), (2, 43, 5, 6)
    yield "conv2d_depth_multiplier", nn.Conv2d(6, 12, 3, groups=6), IMAGE
    yield "conv2d_depthwise_9x9", nn.Conv2d(21, 21, 9, 2, 4, groups=21), (2, 21, 6, 19)
    for inputs, outputs in ((1, 2), (1, 4), (2, 2), (4, 4), (8, 8)):
        layer = nn.Conv2d(11 * inputs, 11 * outputs, (3, 4), (2, 1), (1, 3), (1, 2), groups=11)
        yield f"conv2d_groups_{inputs}_to_{outputs}", seq(layer, nn.SiLU()), (2, 11 * inputs, 5, 16)
    yield "conv2d_same", nn.Conv2d(6, 4, (4, 2), padding="same", dilation=(1, 3)), IMAGE
    yield "conv2d_valid", nn.Conv2d(6, 4, 3, padding="valid"), IMAGE
    yield "conv2d_large_weights", nn.Conv2d(256, 150, 3, padding=1), (2, 256, 4, 5)
    yield (
        "conv2d_after_pad",
        seq(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(6, 6, 3, 2, groups=6)),
        IMAGE,
    )
    for mode in ("reflect", "replicate"):
        yield f"pad_{mode}", after_conv(partial(F.pad, pad=(1, 4, 3, 0), mode=mode)), IMAGE
        yield f"pad_{mode}_rows", partial(F.pad, pad=(2, 2), mode=mode), ROWS
    residual = Both(nn.Conv1d(8, 8, 3, padding=1), lambda conv, x: F.gelu(conv(x) + x).softmax(1))
    yield "conv1d_residual", seq(nn.Conv1d(5, 8, 1), residual, affine(nn.GroupNorm(2, 8))), ROWS
    yield "conv2d_after_other_pad", seq(nn.ConstantPad2d(1, 2.0), nn.Conv2d(6, 4, 3)), IMAGE
    yield "conv1d", nn.Conv1d(5, 7, 3, 2, 2, 2), ROWS
    yield "conv1d_same_unbatched", nn.Conv1d(5, 5, 4, padding="same", groups=5), ROWS[1:]
    video = (2, 3, 7, 6, 5)
    yield "conv3d", seq(nn.Conv3d(3, 5, 3, padding=1), norm(nn.BatchNorm3d, 5), nn.ReLU()), video
    yield "conv3d_strided", nn.Conv3d(3, 4, (2, 3, 1), (3, 2, 1), (1, 0, 2), bias=False), video
    yield "conv3d_patches", nn.Conv3d(3, 4, 2, 2), video
    yield "conv3d_long", nn.Conv3d(3, 4, (7, 1, 1), (2, 1, 1), (5, 0, 0), (2, 1, 1)), video
    yield "conv3d_long_and_wide", nn.Conv3d(3, 4, (7, 2, 1), 2, (5, 0, 0), (2, 1, 1)), video
    yield "conv3d_same", seq(nn.Conv3d(3, 4, 1), nn.Conv3d(4, 2, (4, 2, 3), padding="same")), video
    yield "conv_transpose2d", nn.ConvTranspose2d(6, 20, 3, 2, 1, 1), IMAGE
    yield (
        "conv_transpose2d_grouped",
        nn.ConvTranspose2d(6, 4, (2, 3), (3, 1), groups=2, dilation=2),
        IMAGE,
    )
    yield (
        "conv_transpose2d_by_phases",
        nn.ConvTranspose2d(6, 5, (4, 9), (2, 3), (1, 4), (1, 2)),
        IMAGE,
    )
    yield "conv_transpose2d_unet", seq(nn.ConvTranspose2d(6, 5, 2, 2, bias=False), nn.ReLU()), IMAGE
    yield "conv_transpose1d", nn.ConvTranspose1d(5, 1, 4, 2, 1), ROWS
    yield "conv_norm_relu6", seq(nn.Conv2d(6, 4, 3), norm(nn.BatchNorm2d, 4), nn.ReLU6()), IMAGE
    yield (
        "conv_transpose_norm",
        seq(nn.ConvTranspose2d(6, 4, 2, 2, groups=2), norm(nn.BatchNorm2d, 4)),
        IMAGE,
    )
    yield "conv_equal_bounds", after_conv(lambda x: x.clamp(0.5, 0.5)), IMAGE
    yield "residual", after_conv(lambda y, x: (y + x).relu()), IMAGE, IMAGE
    # Matrix multiplications
    yield "linear", seq(nn.Linear(21, 37), nn.ReLU()), ROWS
    yield "linear_vector", nn.Linear(21, 3, bias=False), (21,)
    yield "linear_large_weights", nn.Linear(2100, 100), (13, 2100)
    yield "linear_norm", seq(nn.Linear(7, 4), norm(nn.BatchNorm1d, 4)), (3, 7)
    yield "linear_of_inputs", F.linear, ROWS, (4, 21), (4,)
    yield (
        "linear_over_channels",
        Both(nn.Linear(6, 3), lambda fc, x: fc(x.permute(0, 3, 2, 1))),
        IMAGE,
    )
    yield "mm", torch.mm, (7, 5), (5, 19)
    yield "bmm_transposed", lambda a, b: torch.bmm(a, b.mT).relu(), ROWS, (3, 4, 21)
    yield "matmul_broadcast", torch.matmul, (2, 1, 3, 5), (4, 5, 6)
    yield (
        "matmul_vectors",
        each(lambda a, v: a @ v, lambda a, v: v @ a.mT, lambda a, v: v @ v),
        ROWS,
        (21,),
    )
    yield "matmul_weights", with_weight((21, 21), lambda w, x: (x @ w, w @ x.mT)), ROWS
    yield "matmul_batch_of_weights", with_weight((3, 21, 4), lambda w, x: x @ w), ROWS
    yield "addmm", lambda c, a, b: torch.addmm(c, a, b, beta=0.5, alpha=-2), (1, 4), (3, 5), (5, 4)
    yield "addmm_no_beta", lambda c, a, b: torch.addmm(c, a, b, beta=0), (3, 4), (3, 5), (5, 4)
    yield "baddbmm", torch.baddbmm, (5, 2), ROWS, (3, 21, 2)
    # Pools and resizing
    yield "max_pool2d", nn.MaxPool2d(3, 2, 1), IMAGE
    yield "max_pool2d_ceil", nn.MaxPool2d((2, 4), (2, 3), 1, ceil_mode=True), IMAGE
    yield "max_pool2d_dilated", nn.MaxPool2d(3, 1, dilation=2), IMAGE[1:]
    yield "max_pool2d_large", nn.MaxPool2d(5, 1, 2), IMAGE
    yield "max_pool1d", nn.MaxPool1d(4, 3, 2), ROWS
    yield "avg_pool2d", nn.AvgPool2d(2), IMAGE
    yield "avg_pool2d_counting_pad", nn.AvgPool2d(4, 3, 1, ceil_mode=True), IMAGE
    yield "avg_pool2d_not_counting_pad", nn.AvgPool2d(4, 3, 1, True, count_include_pad=False), IMAGE
    yield "avg_pool2d_over_the_input", nn.AvgPool2d(1280, ceil_mode=True), IMAGE
    yield "avg_pool2d_padded_over_the_input", nn.AvgPool2d((14, 3), 3, 1, True), (2, 6, 10, 11)
    yield "max_pool2d_over_the_input", nn.MaxPool2d(50, ceil_mode=True), IMAGE
    yield "avg_pool1d", nn.AvgPool1d(3, 2, 1), ROWS
    yield "adaptive_avg_pool2d", each(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((3, 2))), IMAGE
    yield "adaptive_avg_pool1d", each(nn.AdaptiveAvgPool1d(1), nn.AdaptiveAvgPool1d(7)), ROWS
    yield "adaptive_max_pool2d", nn.AdaptiveMaxPool2d((3, 1)), IMAGE
    yield "resize", nn.Upsample((20, 7), mode="bilinear"), IMAGE
    yield "resize_by_scale", nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE
    yield "resize_aligned", nn.Upsample((1, 30), mode="bilinear", align_corners=True), IMAGE
    yield "nearest", nn.Upsample(scale_factor=(2, 7)), (2, 9, 3, 5)
    yield "nearest_by_size", nn.Upsample((9, 5)), (2, 9, 3, 5)
    yield "nearest1d", nn.Upsample(scale_factor=3), (2, 9, 5)
    # Norms
    yield "group_norm", affine(nn.GroupNorm(3, 6)), IMAGE
    yield "group_norm_channels_last", seq(nn.Conv2d(6, 6, 1), affine(nn.GroupNorm(2, 6))), IMAGE
    yield "group_norm_plain", after_conv(lambda x: F.group_norm(x, 6)), IMAGE
    yield "group_norm_rows", affine(nn.GroupNorm(3, 21)), (4, 21)
    yield "instance_norm", after_conv(F.instance_norm), IMAGE
    yield "layer_norm", after_conv(lambda x: F.layer_norm(x.movedim(1, -1), (6,))), IMAGE
    yield "layer_norm_affine", affine(nn.LayerNorm(11)), IMAGE
    # Elementwise
    for name in ("abs", "ceil", "cos", "exp", "floor", "log", "neg", "reciprocal", "round", "rsqrt",
                 "sigmoid", "sin", "sqrt", "square", "tanh"):  # fmt: skip
        yield name, getattr(torch, name), ROWS
    for name in ("elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "relu",
                 "relu6", "silu"):  # fmt: skip
        yield name, getattr(F, name), ROWS
    for name in ("add", "sub", "rsub", "mul", "div", "maximum", "minimum"):
        yield name, getattr(torch, name), (3, 1, 21), (5, 1)
    yield "gelu_tanh", nn.GELU("tanh"), ROWS
    yield "alpha", lambda a, b: (torch.add(a, b, alpha=2.5), torch.sub(a, b, alpha=-3)), ROWS, ROWS
    yield "scalars", lambda x: (x + 1, 2 - x, x * -0.5, x / 3, x * True), ROWS
    yield "zero_dims", lambda a, b: (a * b, b.sigmoid() + 1), ROWS, ()
    yield "six_dims", torch.mul, (2, 1, 2, 1, 2, 3), (1, 3, 1, 2, 1, 3)
    yield "integer_constant", lambda x: x * torch.arange(21), ROWS
    yield "pow", lambda x: tuple(x**n for n in (2, 3, -1, -2, 0.5, -0.5)), ROWS
    yield (
        "clamp",
        lambda x: (x.clamp(-1, 0.5), x.clamp(min=0), x.clamp_max(1), x.clamp(1, -1)),
        ROWS,
    )
    yield "mul_relu", lambda a, b: (a * b).relu(), ROWS, ROWS
    yield "prelu", with_weight(6, lambda w, x: (F.prelu(x, w), F.prelu(x, w[:1]))), IMAGE
    yield "batch_norm", norm(nn.BatchNorm2d, 6), IMAGE
    yield "batch_norm1d", norm(nn.BatchNorm1d, 5, affine=False), ROWS
    yield "gate", after_conv(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid()), IMAGE
    yield "broadcast_to_channels_last", after_conv(torch.sub), IMAGE, (9, 1)
    yield "through_half", lambda x: x.half().float() - x, ROWS
    # Reductions
    yield "softmax", lambda x: tuple(x.softmax(dim) for dim in range(3)), ROWS
    yield "softmax_of_one", lambda x: x[..., :1].softmax(-1) * x, ROWS
    yield "softmax_channels", after_conv(lambda x: x.softmax(1)), IMAGE
    yield "mean", lambda x: (x.abs().mean(), x.mean(1), x.mean((0, -1), keepdim=True)), ROWS
    yield "sum", after_conv(lambda x: (x.sum(1), x.sum((0, 2)), x.sum(-1, keepdim=True))), IMAGE
    yield "max_without_indices", lambda x: (x.max(1).values, x.min(-1, keepdim=True)[0]), ROWS
    yield "mish_and_softplus", after_conv(each(F.mish, F.softplus)), IMAGE
    yield "amax", lambda x: (x.amax(-1), x.amin((0, 2), keepdim=True), x.max()), ROWS
    # Movement
    yield "permute", after_conv(lambda x: (x.permute(3, 0, 2, 1), x.transpose(0, -2))), IMAGE
    yield (
        "reshape",
        after_conv(lambda x: (x.flatten(1), x.unsqueeze(2), x.view(2, 2, 3, 9, 11))),
        IMAGE,
    )
    yield "slice", after_conv(lambda x: (x[:, 1:4], x[..., -3:], x[:, :, 2], x[-1, :, :99])), IMAGE
    yield "split", lambda x: [2 * part for part in x.split(8, -1)], ROWS
    yield "cat", after_conv(lambda y, x: torch.cat([y, x, y], 1)), IMAGE, (2, 3, 9, 11)
    yield "cat_many", lambda x: torch.cat([x * i for i in range(1, 27)], -1), (2, 3)
    yield "stack", lambda a, b: torch.stack([a, b], 1), ROWS, ROWS
    yield (
        "pad",
        after_conv(lambda x: (F.pad(x, (1, 2, 0, 3)), F.pad(x, (0, 0, 0, 0, 2, 1), value=-2))),
        IMAGE,
    )
    yield "expand", lambda x: x.expand(2, 3, 4, 5).relu(), (3, 1, 5)
    # What goes in and out
    yield "output_used_inside", lambda x: ((y := x.exp()), y + 1, y.view(-1), y), ROWS
    yield "same_input_twice", lambda x: (y := x + x) * y, ROWS
    yield "unused_input", lambda a, _, c: a + c, ROWS, (2,), ROWS


with torch.random.fork_rng():
    torch.manual_seed(0)
    CASES = {name: (model, shapes) for name, model, *shapes in _cases()}


def inputs_for(name):
    generator = torch.Generator().manual_seed(0)
    return [2 * torch.randn(shape, generator=generator) for shape in CASES[name][1]]


def layers():
    """One of each kind that has weights or a window, for an IMAGE."""
    return nn.Sequential(
        nn.Conv2d(6, 4, 3),
        norm(nn.BatchNorm2d, 4),
        nn.ReLU(),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.MaxPool2d(2),
        nn.PReLU(4),
        nn.AvgPool2d(2, 1, count_include_pad=False),
        nn.Conv2d(4, 4, 3, padding=1, groups=4),
        nn.Upsample((5, 6), mode="bilinear"),
        nn.Linear(6, 4),
    )
