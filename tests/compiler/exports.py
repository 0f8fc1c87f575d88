"""Exports a few models for each target. As a script, it prints the digests of their files."""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import depute


class Layers(nn.Module):
    """PyTorch rounds a convolution of these sizes in another way on several threads."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(512, 128, 1), nn.BatchNorm2d(128), nn.ReLU())
        self.head = nn.Linear(1152, 24)
        self.pattern = nn.Parameter(torch.randn(1, 512, 7, 7))

    def forward(self, x):
        y = self.head(F.max_pool2d(self.features(x), 2).flatten(1))
        folded = self.features[0](self.pattern)[:, :24, 3, 3]
        # Backends decline some of these, and the file holds their reasons.
        return y + folded, y.cumprod(1), torch.where(y > 0.5, y, y.tanh()), F.prelu(y, y[0])


class Varying(nn.Module):
    def forward(self, x, y):
        both = torch.cat([x, y[:, 1:]], 1)
        rows = F.scaled_dot_product_attention(both, both, both).flatten(0, 1)
        picked = torch.cond(x.sum() > 0, torch.sin, torch.cos, (rows,))
        return picked[rows > 0], both.view(-1, 4)[::2] * x.shape[1], (x > 0) + (x < 1)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.total, self.cache = nn.Buffer(torch.randn(4, 8)), nn.Buffer(torch.zeros(4, 8))
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        self.total.add_(self.layer(x))
        self.cache.mul_(0.5).add_(x)
        return self.total * self.cache


def export(target, kind):
    torch.manual_seed(0)
    backend, _, chip = target.partition(":")
    partitioners = [] if backend == "portable" else [backend]
    if chip:
        from depute_arm import EthosUPartitioner

        partitioners = [EthosUPartitioner(chip)]
    settings = {"partitioners": partitioners, "check": False}
    if kind == "dynamic":
        batch, length = Dim("batch", max=4), Dim("length", min=3, max=9)
        shapes = {0: batch, 1: length}, {0: batch, 1: 2 * length}
        inputs = torch.randn(2, 4, 8), torch.randn(2, 8, 8)
        return depute.export(Varying(), inputs, dynamic_shapes=shapes, **settings)
    if kind == "state":
        methods = dict.fromkeys(("forward", "again"), Stateful())
        return depute.export(methods, (torch.randn(4, 8),), **settings)
    model, inputs = Layers().eval(), (torch.randn(1, 512, 7, 7),)
    if kind == "quantized":
        model = depute.quantize(model, inputs, quantizer=backend, calibration=[inputs])
    return depute.export(model, inputs, **settings)


def digests(cases):
    """For each "TARGET/KIND", those of its whole .pte file, and of a .pte and a .ptd."""
    found = {}
    for case in cases:
        program = export(*case.split("/"))
        with tempfile.TemporaryDirectory() as folder:
            files = Path(folder, "model.pte"), Path(folder, "model.ptd")
            program.save(files[0], weights=files[1])
            contents = program.buffer, *(file.read_bytes() for file in files)
        found[case] = [hashlib.sha256(data).hexdigest() for data in contents]
    return found


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(json.dumps(digests(sys.argv[2:])))
