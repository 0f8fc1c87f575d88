"""Models and helpers that the MediaTek backend's tests share."""

import torch
from ai_edge_litert import schema_py_generated as schema

import depute
from depute_mediatek import NeuroPilotQuantizer
from tests.helpers.common import blobs

SCHEMES = ["A8W8", "A16W8", "A8W4", "A16W4"]
HEADER = 16


class Everywhere(NeuroPilotQuantizer):
    """Also quantizes an op whose inputs are not yet, so that it can be tested alone."""

    integer_only = True


def tflite_ops(program):
    """For each TFLite op of the one partition: its name, its inputs' types and its result's."""
    (blob,) = blobs(program)
    model = schema.ModelT.InitFromPackedBuf(blob[HEADER:], 0)
    names, types = (
        {number: name for name, number in vars(kind).items()}
        for kind in (schema.BuiltinOperator, schema.TensorType)
    )
    (graph,) = model.subgraphs
    return [
        (
            names[model.operatorCodes[op.opcodeIndex].builtinCode],
            [types[graph.tensors[i].type] for i in op.inputs],
            types[graph.tensors[op.outputs[0]].type],
        )
        for op in graph.operators
    ]


def small_net():
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(128, 300)).eval(), (torch.randn(1, 3, 8, 8),)


def quantize(model, inputs, scheme="A8W8"):
    return depute.quantize(model, inputs, quantizer=f"mediatek:{scheme}", calibration=[inputs])
