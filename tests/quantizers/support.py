"""What the tests of quantization share."""

import torch
from torch import nn

import depute


def samples(*sizes, count=8):
    return [(torch.randn(*sizes),) for _ in range(count)]


def quantized(model, data, quantizer="xnnpack", **settings):
    return depute.quantize(model.eval(), data[0], quantizer=quantizer, calibration=data, **settings)


def ops_of(program):
    return [str(node.target) for node in program.graph.nodes if node.op == "call_function"]


def blob_types(program):
    """XNNPACK's type of the first input and the filter of each node in a program's blobs."""
    from depute_xnnpack.builder import XnnpackBuilder
    from depute_xnnpack.emitter import Buffer

    found, finish = [], XnnpackBuilder.finish

    def watched(builder):
        for node in builder.nodes_behind(builder._outputs):
            inputs = [x for x in node.fields.values() if isinstance(x, Buffer)]
            found.append((node.kind, *(str(x.dtype)[6:] for x in inputs[:2])))
        return finish(builder)

    XnnpackBuilder.finish = watched
    try:
        return depute.export(program, partitioners=["xnnpack"]), found
    finally:
        XnnpackBuilder.finish = finish


def assert_all_int8(program):
    """One partition, with floats only where they enter. Returns the exported program."""
    exported, nodes = blob_types(program)
    assert not exported.report.fallbacks, str(exported.report)
    assert len(exported.report.partitions) == 1
    assert [
        n for n in nodes if "float32" in n and n[0] not in ("Convert", "Transpose", "Reshape")
    ] == []
    assert nodes.count(("Convert", "float32")) == len(program.graph_signature.user_inputs)
    return exported


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(True))
        self.head = nn.Linear(8, 10)

    def forward(self, x):
        x = torch.max_pool2d(self.stem(x), 2)
        y = self.block(x)
        y += x
        return self.head(nn.functional.adaptive_avg_pool2d(y.relu_(), 1).flatten(1))


def mlp():
    return nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 40)).eval()


def fragile(outlier=300):
    """The input of "2" has a channel that dwarfs the others, and that "2" ignores."""
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(5)))
    for layer in model:
        layer.bias.data *= 300 / outlier
    model[1].bias.data[0] = outlier
    model[2].weight.data[:, 0] = 0
    return model
