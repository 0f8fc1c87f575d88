"""Tiny image models, with the blocks of the originals."""

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn


def conv(inputs, outputs, kernel=1, stride=1, groups=1, act=nn.ReLU):
    kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = [size // 2 for size in kernel]
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), act())


class Join(nn.ModuleList):
    def __init__(self, *branches):
        super().__init__(branches)

    def forward(self, x):
        return torch.cat([branch(x) for branch in self], 1)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def classifier(channels):
    return nn.Sequential(
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(channels, 10)
    )


def image(side=64):
    return (torch.randn(2, 3, side, side),)


def mobilenet_v2():
    config = hf.MobileNetV2Config(depth_multiplier=0.25, num_labels=10)
    return hf.MobileNetV2ForImageClassification(config), image()


def mobilenet_v3():
    class Excite(nn.Sequential):
        def forward(self, x):
            return x * super().forward(x)

    def block(inputs, wide, outputs, kernel, stride, act):
        gate = nn.Conv2d(wide, 8, 1), nn.ReLU(), nn.Conv2d(8, wide, 1), nn.Hardsigmoid()
        return (Residual if stride == 1 else nn.Sequential)(
            conv(inputs, wide, act=act),
            conv(wide, wide, kernel, stride, wide, act),
            Excite(nn.AdaptiveAvgPool2d(1), *gate),
            conv(wide, outputs, act=nn.Identity),
        )

    model = nn.Sequential(
        conv(3, 16, 3, 2, act=nn.Hardswish),
        block(16, 40, 24, 3, 2, nn.ReLU),
        block(24, 56, 24, 3, 1, nn.ReLU),
        block(24, 72, 40, 5, 2, nn.Hardswish),
        block(40, 96, 40, 5, 1, nn.Hardswish),
        conv(40, 96, act=nn.Hardswish),
        classifier(96),
    )
    return model, image()


def resnet():
    config = hf.ResNetConfig(
        embedding_size=16, hidden_sizes=[32, 64, 96], depths=[1, 2, 1], num_labels=10
    )
    return hf.ResNetForImageClassification(config), image()


def inception():
    chain = nn.Sequential
    model = chain(
        conv(3, 16, 3, 2),
        nn.MaxPool2d(3, 2),
        Join(
            conv(16, 8),
            chain(conv(16, 6), conv(6, 8, 5)),
            chain(conv(16, 8), conv(8, 12, 3), conv(12, 12, 3)),
            chain(nn.AvgPool2d(3, 1, 1), conv(16, 4)),
        ),
        Join(conv(32, 16, 3, 2), nn.MaxPool2d(3, 2, 1)),
        Join(
            chain(conv(48, 12), conv(12, 12, (1, 7)), conv(12, 16, (7, 1))),
            chain(conv(48, 12), Join(conv(12, 8, (1, 3)), conv(12, 8, (3, 1)))),
            chain(nn.AvgPool2d(3, 1, 1, count_include_pad=False), conv(48, 8)),
        ),
        classifier(40),
    )
    return model, image(75)


def squeezenet():
    def relu_conv(*args, **kwargs):
        return nn.Sequential(nn.Conv2d(*args, **kwargs), nn.ReLU(inplace=True))

    def fire(inputs, squeezed, half):
        expand = Join(relu_conv(squeezed, half, 1), relu_conv(squeezed, half, 3, padding=1))
        return nn.Sequential(relu_conv(inputs, squeezed, 1), expand)

    model = nn.Sequential(
        relu_conv(3, 16, 3, 2),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        fire(16, 8, 16),
        fire(32, 8, 16),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        fire(32, 12, 24),
        relu_conv(48, 10, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    return model, image(50)


def shufflenet():
    class Unit(nn.Module):
        def __init__(self, inputs, stride):
            super().__init__()
            half = inputs if stride == 2 else inputs // 2

            def separable():
                return conv(half, half, 3, stride, half, nn.Identity), conv(half, half)

            self.side = nn.Sequential(*separable()) if stride == 2 else None
            self.main = nn.Sequential(conv(half, half), *separable())

        def forward(self, x):
            kept, changed = (self.side(x), x) if self.side else x.chunk(2, 1)
            y = torch.cat([kept, self.main(changed)], 1)
            n, c, h, w = y.shape
            return y.view(n, 2, c // 2, h, w).transpose(1, 2).contiguous().view(n, c, h, w)

    units = Unit(12, 2), Unit(24, 1), Unit(24, 2), Unit(48, 1)
    return nn.Sequential(conv(3, 12, 3, 2), nn.MaxPool2d(3, 2, 1), *units, classifier(48)), image()


def efficientnet():
    config = hf.EfficientNetConfig(
        width_coefficient=0.25, depth_coefficient=0.3, hidden_dim=320, image_size=64, num_labels=10
    )
    return hf.EfficientNetForImageClassification(config), image()


def vit():
    config = hf.ViTConfig(
        hidden_size=48,
        num_hidden_layers=2,
        num_attention_heads=3,
        intermediate_size=96,
        image_size=40,
        patch_size=8,
        num_labels=10,
    )
    return hf.ViTForImageClassification(config), image(40)


def deeplab_v3():
    class DeepLab(nn.Module):
        def __init__(self):
            super().__init__()
            config = hf.MobileNetV2Config(depth_multiplier=0.25, output_stride=8, tf_padding=False)
            self.backbone = hf.MobileNetV2Model(config, add_pooling_layer=False)
            atrous = [nn.Conv2d(80, 8, 3, padding=rate, dilation=rate) for rate in (2, 4, 12)]
            self.pyramid = Join(conv(80, 8), *atrous)
            self.whole = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(80, 8, 1), nn.ReLU())
            self.head = nn.Sequential(conv(40, 16), nn.Conv2d(16, 5, 1))

        def forward(self, x):
            features = self.backbone(x, output_hidden_states=True).hidden_states[-1]
            whole = F.interpolate(self.whole(features), features.shape[2:], mode="bilinear")
            scores = self.head(torch.cat([self.pyramid(features).relu(), whole], 1))
            return F.interpolate(scores, x.shape[2:], mode="bilinear")

    return DeepLab(), image(49)


def edsr():
    def plain(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    blocks = [Residual(plain(16, 16), nn.ReLU(), plain(16, 16)) for _ in range(3)]
    body = Residual(*blocks, plain(16, 16))
    model = nn.Sequential(plain(3, 16), body, plain(16, 64), nn.PixelShuffle(2), plain(16, 3))
    return model, image(20)


def preactivated(inputs, outputs, kernel=1, stride=1):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), layer)


def densenet():
    def block(channels):
        grow = lambda n: nn.Sequential(preactivated(n, 32), preactivated(32, 8, 3))  # noqa: E731
        return nn.Sequential(*(Join(nn.Identity(), grow(channels + 8 * i)) for i in range(3)))

    stem, transition = nn.Conv2d(3, 16, 3, 2), (preactivated(40, 20), nn.AvgPool2d(2))
    end = nn.BatchNorm2d(44), nn.ReLU(), classifier(44)
    return nn.Sequential(stem, block(16), *transition, block(20), *end), image(32)


def preactivation_resnet():
    def stage(n):
        return [Residual(preactivated(n, n, 3), preactivated(n, n, 3)) for _ in range(2)]

    layers = nn.Conv2d(3, 16, 3), *stage(16), preactivated(16, 32, 3, 2), *stage(32)
    return nn.Sequential(*layers, nn.BatchNorm2d(32), nn.ReLU(), classifier(32)), image(32)


def yolo_head():
    """As YOLOv5's, whose boxes are in pixels beside its scores."""

    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(
                conv(3, 16, 3, 2, act=nn.SiLU), conv(16, 32, 3, 2, act=nn.SiLU)
            )
            self.predict = nn.Conv2d(32, 9, 1)

        def forward(self, x):
            centres, sizes, scores = self.predict(self.body(x)).sigmoid().split((2, 2, 5), 1)
            grid = torch.stack(torch.meshgrid(*[torch.arange(16.0)] * 2, indexing="xy"))
            boxes = (centres * 2 - 0.5 + grid) * 8, (sizes * 2) ** 2 * 40
            return torch.cat([*boxes, scores], 1).flatten(2).transpose(1, 2)

    return Head(), image()


def yolo():
    """YOLOv8's backbone, neck and head, with its decoding of boxes."""

    def silu(*args):
        return conv(*args, act=nn.SiLU)

    class Split(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            half = outputs // 2
            self.enter, self.leave = silu(inputs, outputs), silu(3 * half, outputs)
            self.bottleneck = Residual(silu(half, half, 3), silu(half, half, 3))

        def forward(self, x):
            a, b = self.enter(x).chunk(2, 1)
            return self.leave(torch.cat([a, b, self.bottleneck(b)], 1))

    class Detector(nn.Module):
        bins, classes = 8, 3

        def __init__(self):
            super().__init__()
            self.fine = nn.Sequential(silu(3, 8, 3, 2), silu(8, 16, 3, 2), Split(16, 16))
            pools = Join(nn.Identity(), nn.MaxPool2d(5, 1, 2), nn.MaxPool2d(9, 1, 4))
            self.coarse = nn.Sequential(silu(16, 24, 3, 2), Split(24, 24), pools, silu(72, 16))
            self.merge = Split(32, 16)
            self.heads = nn.ModuleList(nn.Conv2d(16, 4 * self.bins + self.classes, 1) for _ in "ab")

        def decode(self, y):
            height, width = y.shape[2:]
            sides, scores = y.flatten(2).split([4 * self.bins, self.classes], 1)
            chances = sides.unflatten(1, (4, self.bins)).softmax(2)
            before, after = (chances * torch.arange(self.bins)[:, None]).sum(2).chunk(2, 1)
            rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            anchors = torch.stack([columns, rows]).flatten(1) + 0.5
            boxes = torch.cat([anchors - before, anchors + after], 1) / width
            return torch.cat([boxes, scores.sigmoid()], 1)

        def forward(self, x):
            fine = self.fine(x)
            coarse = self.coarse(fine)
            fine = self.merge(torch.cat([F.interpolate(coarse, scale_factor=2.0), fine], 1))
            return torch.cat(
                [self.decode(self.heads[0](fine)), self.decode(self.heads[1](coarse))], 2
            )

    return Detector(), image()


MODELS = (
    mobilenet_v2,
    mobilenet_v3,
    resnet,
    inception,
    squeezenet,
    shufflenet,
    efficientnet,
    vit,
    deeplab_v3,
    edsr,
    densenet,
    preactivation_resnet,
    yolo,
    yolo_head,
)
