"""Models of many families, with seeded weights, their usual widths and the fewest layers."""

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch import nn

Model = tuple[nn.Module, dict[str, Any]]

_IMAGES = """
beit bit convnext convnextv2 cvt dinov2 efficientnet focalnet levit mobilenet_v1 mobilenet_v2
mobilevit mobilevitv2 poolformer pvt_v2 regnet resnet segformer swiftformer swin swinv2 vit
""".split()  # noqa: SIM905
_TEXT = """
albert bert convbert deberta-v2 distilbert electra gpt2 mobilebert mpnet squeezebert
""".split()  # noqa: SIM905
_SOUND = ["hubert", "sew", "wav2vec2", "wav2vec2-conformer", "wavlm"]


def _config(family: str) -> Any:
    config = hf.AutoConfig.for_model(family)
    given = vars(config)
    few = {key: 1 for key in ("num_hidden_layers", "n_layer", "n_layers") if key in given}
    config.update(few | ({"vocab_size": 2000} if family in _TEXT else {}))
    return config


def _on_images(family: str, kind: Any = hf.AutoModel) -> Model:
    config = _config(family)
    side = config.image_size if isinstance(getattr(config, "image_size", None), int) else 224
    if family == "efficientnet":
        side = 224
        config = type(config)(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280)
    return kind.from_config(config), {"pixel_values": torch.randn(1, 3, side, side)}


def _on_text(family: str) -> Model:
    return hf.AutoModel.from_config(_config(family)), {"input_ids": torch.randint(999, (1, 128))}


def _on_sound(family: str) -> Model:
    return hf.AutoModel.from_config(_config(family)), {"input_values": torch.randn(1, 32000)}


def _alone(layer: nn.Module, *shape: int) -> Model:
    return nn.Sequential(layer), {"input": torch.randn(shape)}


FAMILIES: dict[str, Callable[[], Model]] = {
    name: lambda name=name, build=build: build(name)  # type: ignore[misc]
    for names, build in ((_IMAGES, _on_images), (_TEXT, _on_text), (_SOUND, _on_sound))
    for name in names
} | {
    "upernet": lambda: _on_images("upernet", hf.AutoModelForSemanticSegmentation),
    "glpn": lambda: _on_images("glpn", hf.AutoModelForDepthEstimation),
    "swin2sr": lambda: (
        hf.Swin2SRForImageSuperResolution(hf.Swin2SRConfig(depths=[1], num_heads=[6])),
        {"pixel_values": torch.randn(1, 3, 64, 64)},
    ),
    "encodec": lambda: (
        hf.EncodecModel(hf.EncodecConfig()),
        {"input_values": torch.randn(1, 1, 24000)},
    ),
    "hifigan": lambda: (
        hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig()),
        {"spectrogram": torch.randn(1, 40, 80)},
    ),
    "videomae": lambda: (
        hf.AutoModel.from_config(_config("videomae")),
        {"pixel_values": torch.randn(1, 16, 3, 224, 224)},
    ),
    # Layers that are common in apps, but not in transformers.
    "conv3d": lambda: _alone(nn.Conv3d(32, 32, 3, padding=1), 1, 32, 16, 28, 28),
    "resnext": lambda: _alone(nn.Conv2d(256, 256, 3, padding=1, groups=32), 1, 256, 28, 28),
    "multiplier": lambda: _alone(nn.Conv2d(48, 96, 7, 2, 3, groups=48), 1, 48, 64, 64),
    "mish": lambda: _alone(nn.Mish(), 1, 64, 56, 56),
    "softplus": lambda: _alone(nn.Softplus(), 4096, 128),
    "atrous": lambda: _alone(nn.Conv2d(256, 256, 3, padding=6, dilation=6), 1, 256, 33, 33),
    "unet": lambda: _alone(nn.ConvTranspose2d(128, 64, 2, 2), 1, 128, 64, 64),
    "generator": lambda: _alone(nn.ConvTranspose2d(128, 64, 4, 2, 1), 1, 128, 32, 32),
    "nearest": lambda: _alone(nn.Upsample(scale_factor=2), 1, 128, 40, 40),
    "style": lambda: _alone(nn.InstanceNorm2d(64, affine=True), 1, 64, 128, 128),
    "diffusion": lambda: _alone(nn.GroupNorm(32, 320), 1, 320, 64, 64),
    "gru": lambda: _alone(nn.GRU(64, 256), 100, 1, 64),
    "lstm_batch": lambda: _alone(nn.LSTM(128, 256), 50, 16, 128),
}
