"""Models of the kinds that apps ship, beside the classifiers and encoders of workloads.py.

All have seeded weights.
"""

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

from benchmarks.workloads import FirstOutput, Workload, seeded, vision


def efficientnet_b0() -> Workload:
    config = hf.EfficientNetConfig(
        width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, image_size=224
    )
    model = hf.EfficientNetForImageClassification(config)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
    return vision(model, fit=True)


def wav2vec2() -> Workload:
    """Three seconds of speech, through four of the base model's layers."""
    model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(num_hidden_layers=4))
    return FirstOutput(model, "input_values").eval(), (torch.randn(1, 48000),)


class _Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(80, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 32)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return F.log_softmax(self.head(self.lstm(frames)[0]), -1)


def lstm() -> Workload:
    return _Tagger().eval(), (torch.randn(1, 200, 80),)


def _unit(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), nn.SiLU())


class _Split(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = _unit(inputs, outputs), _unit(3 * half, outputs)
        self.body = nn.Sequential(_unit(half, half, 3), _unit(half, half, 3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        a, b = self.enter(x).chunk(2, 1)
        joined: torch.Tensor = self.leave(torch.cat([a, b, b + self.body(b)], 1))
        return joined


def _stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_unit(inputs, outputs, 3, 2), _Split(outputs, outputs))


class _Detector(nn.Module):
    """YOLO's shape: split blocks, SiLU, and a pyramid joined by nearest upsampling."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_unit(3, 16, 3, 2), _stage(16, 32), _stage(32, 64))
        self.middle, self.deep = _stage(64, 128), _stage(128, 256)
        self.up1, self.up2 = _Split(384, 128), _Split(192, 64)
        self.heads = nn.ModuleList(
            nn.Sequential(_unit(channels, 64, 3), nn.Conv2d(64, 84, 1))
            for channels in (64, 128, 256)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        small = self.deep(middle := self.middle(large := self.stem(image)))
        middle = self.up1(torch.cat([F.interpolate(small, scale_factor=2.0), middle], 1))
        large = self.up2(torch.cat([F.interpolate(middle, scale_factor=2.0), large], 1))
        maps = zip(self.heads, (large, middle, small), strict=True)
        return torch.cat([head(x).flatten(2) for head, x in maps], 2).sigmoid()


def detector() -> Workload:
    return _Detector().eval(), (torch.rand(1, 3, 640, 640),)


APP_WORKLOADS = {
    build.__name__: seeded(build) for build in (efficientnet_b0, wav2vec2, lstm, detector)
}
