"""Models and helpers that the MediaTek backend's tests share."""

import os
import struct
import subprocess
from pathlib import Path

import ai_edge_litert
import numpy as np
import torch
import torch.utils._pytree as pytree
from ai_edge_litert import schema_py_generated as schema

import depute
from depute.format import pte
from depute_mediatek import NeuroPilotQuantizer
from tests.helpers.common import snr_db

SCHEMES = ["A8W8", "A16W8", "A8W4", "A16W4"]
HEADER = 16


class Everywhere(NeuroPilotQuantizer):
    """Also quantizes an op whose inputs are not yet, so that it can be tested alone."""

    integer_only = True


def tflite_of(program):
    """The TFLite model of the one partition, with its shared arrays put back."""
    contents = pte.parse(memoryview(program.buffer))
    (blob,) = map(bytes, contents.blobs)
    if blob[4] == 1:
        return blob[HEADER:]
    parts, at = [], HEADER
    while at < len(blob):
        end = at + 4 + struct.unpack_from("<I", blob, at)[0]
        key = blob[end : end + 64].decode()
        parts += [blob[at + 4 : end], contents.named_data[key] if key else b""]
        at = end + 64
    return b"".join(parts)


def fallbacks(report):
    """The ops on the CPU, other than the conversions of a partition's inputs and outputs."""
    return [f for f in report.fallbacks if "would round its floats" not in f.reason]


def tflite_ops(program):
    """For each TFLite op of the one partition: its name, its inputs' types and its result's."""
    model = schema.ModelT.InitFromPackedBuf(tflite_of(program), 0)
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


def assert_close_in_fp16(got, want):
    for ours, theirs in zip(got, pytree.tree_leaves(want), strict=True):
        assert snr_db(ours, theirs) > 50


def small_net():
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(128, 300)).eval(), (torch.randn(1, 3, 8, 8),)


def quantize(model, inputs, scheme="A8W8"):
    return depute.quantize(model, inputs, quantizer=f"mediatek:{scheme}", calibration=[inputs])


LITERT = Path(ai_edge_litert.__file__).parent


def depute_run(program, inputs, folder, *words, **environment):
    program.save(folder / "model.pte")
    np.save(folder / "x.npy", inputs[0].numpy())
    command = ["depute-run", "model.pte", "x.npy", "--output", ".", *words]
    settings = {"cwd": folder, "env": os.environ | environment, "capture_output": True}
    return subprocess.run(command, text=True, check=False, **settings)


def npu_libraries_without_a_driver(folder):
    (folder / "libLiteRtDispatch_MediaTek.so").touch()
    for library in LITERT.glob("vendors/mediatek/compiler/*.so"):
        (folder / library.name).symlink_to(library)
