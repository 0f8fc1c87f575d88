"""Export an int8 keyword-spotting network for the firmware. Usage: export_model.py FOLDER

The model is a depthwise-separable CNN over 49 frames of 10 MFCCs, with 12 keywords. Its weights and
inputs are random here: load your own weights, and calibrate on real audio.
"""

import sys
from pathlib import Path

import torch
from torch import nn

import depute
from depute_cadence import CadencePartitioner


def convolution(*arguments, **settings):
    layer = nn.Conv2d(*arguments, **settings, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels, momentum=None), nn.ReLU())


def keyword_spotter(width=64):
    layers = [convolution(1, width, (10, 4), stride=2, padding=(5, 1))]
    for _ in range(4):
        layers += [
            convolution(width, width, 3, padding=1, groups=width),
            convolution(width, width, 1),
        ]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 12), nn.Softmax(-1)]
    return nn.Sequential(*layers, *head)


def main(folder):
    torch.manual_seed(0)
    model, clips = keyword_spotter(), torch.randn(9, 1, 1, 49, 10)
    model(clips.flatten(0, 1))  # A pass in training mode sets the batch-norm statistics.
    features, *calibration = clips
    quantized = depute.quantize(
        model.eval(), (features,), quantizer="cadence", calibration=calibration
    )
    banks = {"tcm": 16 * 1024}  # This must match the size of `tcm` in main.c.
    program = depute.export(quantized, partitioners=[CadencePartitioner(banks=banks)])
    print(program.report)

    folder.mkdir(parents=True, exist_ok=True)
    program.save(folder / "model.pte")
    features.numpy().tofile(folder / "features.bin")
    (scores,) = depute.load(folder / "model.pte").run(features)
    print("scores", *(f"{bits:x}" for bits in scores.view("uint32").flat))
    print("keyword", scores.argmax())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
