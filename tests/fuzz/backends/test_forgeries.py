"""Blobs with a right checksum that ask for what a mutation would hardly find."""

import dataclasses
import platform
import re
import struct
import sys
import zlib

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from ai_edge_litert import schema_py_generated as tflite
from flatbuffers import Builder

import depute
from depute.format import flatbuffer, pte
from depute_mediatek import blob as mediatek
from depute_mediatek.model import OPTIONS
from depute_qualcomm import blob as qualcomm
from depute_vulkan import schema as vulkan
from tests import RELEASED, ROOT
from tests.helpers.common import Fn


def forged(file, change):
    contents = pte.parse(memoryview(file))
    contents.blobs[0] = memoryview(change(bytes(contents.blobs[0])))
    return b"".join(pte.serialize(contents))


def saved(name):
    return (RELEASED / name).read_bytes()


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or sys.version_info < (3, 11),
    reason="Qualcomm's emulator exists only for x86-64 Linux, with Python 3.11 or later",
)
@pytest.mark.parametrize(
    "edit",
    [
        "graph.initializer[0].external_data.add(key='location', value='weights.bin')",
        "graph.node[0].domain = 'com.microsoft'",
        "graph.node[0].attribute.add().g.name = 'subgraph'",
        "graph.sparse_initializer.add()",
        "model.functions.add()",
        "model.metadata_props.add(key='ort_config')",
    ],
)
def test_onnx_holds_only_what_we_write(edit):
    def change(stored):
        blob = qualcomm.parse(stored)
        model = onnx.load_from_string(blob.graph)
        exec(edit, {"model": model, "graph": model.graph})
        return bytes(dataclasses.replace(blob, graph=model.SerializeToString()))

    with pytest.raises(depute.Error, match="which depute never writes"):
        depute.load(forged(saved("qualcomm_v1_graph.pte"), change))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("model.operatorCodes[0].customCode = 'FlexReadFile'", "op that depute never writes"),
        ("model.operatorCodes[0].deprecatedBuiltinCode = 32", "op that depute never writes"),
        ("model.externalBuffers = []", "stored elsewhere"),
        ("model.buffers[1].offset = 64", "data elsewhere"),
        ("model.subgraphs *= 2", "more than one graph"),
        ("model.buffers[1].data = [1, 2]", "wrong type or size"),
        ("graph.operators[0].inputs = graph.outputs", "reads a tensor too early"),
        ("graph.operators[0].outputs = graph.inputs", "overwrites a tensor"),
        ("graph.tensors[graph.outputs[0]].shape = [1 << 30]", "limit on memory"),
    ],
)
def test_tflite_holds_only_what_we_write(edit, message):
    def change(stored):
        model, builder = tflite.ModelT.InitFromPackedBuf(stored[16:]), Builder()
        exec(edit, {"model": model, "graph": model.subgraphs[0]})
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return mediatek.with_tflite(bytes(builder.Output())).blob

    with pytest.raises(depute.Error, match=message):
        depute.load(forged(saved("mediatek_v1.pte"), change), limits=depute.Limits(memory=1 << 30))


def test_the_runtime_allows_the_tflite_ops_that_we_write():
    source = (ROOT / "backends/mediatek/runtime/tflite.cpp").read_text()
    allowed = re.search(r"kOps\[\] = \{(.*?)\}", source, re.DOTALL)[1].split(",")
    assert set(map(int, allowed)) == {getattr(tflite.BuiltinOperator, op) for op in OPTIONS}


@pytest.fixture(scope="module")
def shaders():
    def function(x, rows):
        x = F.conv1d(x, torch.ones(4, 1, 3), padding=1, groups=4)
        x = F.scaled_dot_product_attention(x, x, x, x > 0)
        return F.max_pool2d(x, 2).softmax(-1)[:, rows]

    model = Fn(function)
    inputs = torch.ones(2, 4, 4), torch.tensor([1])
    return depute.export(model, inputs, partitioners=["vulkan"], check=False).buffer, inputs


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("normalize.options[0] = 1 << 20", "lanes are not a power of two up to 64"),
        ("normalize.options[0] = 0", "lanes are not a power of two up to 64"),
        ("index.options[0] = 100", "too many indices"),
        ("pool.params[29] = size(0)", "loop would not end"),
        ("depthwise.options[0] = 1 << 30", "empty or too wide"),
        ("depthwise.options[7] = 0", "empty or too wide"),
        ("mask_end.options[0] = 3", "lanes are not a power of two up to 64"),
        ("mask_end.params[0] = size((1 << 31) - 1)", "loop would not end"),
        ("attention.params[2] = size((1 << 31) - 1)", "loop would not end"),
        ("attention.params[3] = size((1 << 31) - 1)", "loop would not end"),
        ("attention.params[0] = size(1 << 20)", "more than its result holds"),
        ("pool.count = size(1 << 31)", "more than its result holds"),
        ("normalize.params[0] = size(1 << 30)", "more than its result holds"),
        ("blob.storages[pool.result.storage].count = 1 << 24", "limit on memory"),
        ("blob.dispatches[0].origin = 'x' * 2000", "a name is too long"),
    ],
)
def test_a_shader_gets_only_settings_that_are_safe(shaders, edit, message):
    def change(stored):
        def size(value):
            blob.sizes += [vulkan.SizeOp.CONSTANT, value, 0]
            return len(blob.sizes) // 3 - 1

        blob = flatbuffer.decode(vulkan.Blob, stored)
        exec(edit, {"blob": blob, "size": size, **{d.shader: d for d in blob.dispatches}})
        body = flatbuffer.encode(blob, vulkan.IDENTIFIER)
        return body + struct.pack("<I", zlib.crc32(body))

    with pytest.raises(depute.Error, match=message):
        file = forged(shaders[0], change)
        depute.load(file, limits=depute.Limits(memory=1 << 25)).run(*shaders[1])


@pytest.mark.parametrize(
    ("backend", "function"),
    [
        # Its tensors are small, but XNNPACK keeps a pointer for each tap of each window.
        ("xnnpack", lambda x: F.max_pool2d(x, 64, 1, 32)),
        ("xnnpack", lambda x: F.pad(x, (0, 4000, 0, 4000)).softmax(-1).mean(-1)),
        ("mps", lambda x: F.pad(x, (0, 4000, 0, 4000)).softmax(-1).mean(-1)),
        ("mps", lambda x: F.conv2d(x, x[..., :1, :1], stride=2000, padding=2000)),
        ("mps", lambda x: F.conv2d(x, x[..., :20, :20])),
        ("mps", lambda x: F.scaled_dot_product_attention(*[x.view(1, 1, 4500, 20)] * 3)),
    ],
)
def test_memory_inside_a_partition_counts_against_the_limit(backend, function):
    x = torch.ones(1, 1, 300, 300)
    program = depute.export(Fn(function), (x,), partitioners=[backend], check=False)
    assert not program.report.fallbacks
    limits, options = depute.Limits(memory=1 << 25), {"mps": {"device": "cpu"}}
    with pytest.raises(depute.Error, match="limit"):
        depute.load(program.buffer, limits=limits, options=options).run(np.asarray(x))
