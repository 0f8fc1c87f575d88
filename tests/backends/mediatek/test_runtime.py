"""The native half, with and without Python."""

import logging

import numpy as np
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import depute
from depute.format import pte
from tests import RELEASED
from tests.backends.mediatek.support import (
    assert_close_in_fp16,
    depute_run,
    npu_libraries_without_a_driver,
    small_net,
    tflite_of,
)
from tests.helpers.common import Fn, assert_close


@pytest.fixture(scope="module")
def net():
    model, inputs = small_net()
    return model, inputs, depute.export(model, inputs, partitioners=["mediatek"])


def test_litert_runs_the_stored_model_in_fp32(net):
    """Only the stand-in's own copy of the model has casts to fp16."""
    model, inputs, program = net
    reference = OpResolverType.BUILTIN_REF
    theirs = Interpreter(model_content=tflite_of(program), experimental_op_resolver_type=reference)
    theirs.allocate_tensors()
    theirs.set_tensor(theirs.get_input_details()[0]["index"], inputs[0].numpy())
    theirs.invoke()
    assert_close([theirs.get_tensor(theirs.get_output_details()[0]["index"])], model(*inputs))


def test_methods_and_partitions_share_their_weights():
    layer = torch.nn.Linear(256, 256)
    model = Fn(lambda m, x: m.layer(m.layer(x).sin()), layer=layer)
    inputs = {"one": (torch.randn(1, 256),), "many": (torch.randn(8, 256),)}
    methods = {name: torch.export.export(model, given) for name, given in inputs.items()}
    program = depute.export(methods, partitioners=["mediatek"])
    assert len(program.report.partitions) == 4
    assert len(program.buffer) < 1.1 * layer.weight.nbytes
    for name, given in inputs.items():
        assert_close_in_fp16(depute.load(program.buffer).run(*given, method=name), model(*given))


def test_a_missing_or_resized_weight(net):
    contents = pte.parse(memoryview(net[2].buffer))
    key = max(contents.named_data, key=lambda key: len(contents.named_data[key]))
    contents.named_data[key] = contents.named_data[key][:-16]
    with pytest.raises(depute.LoadError, match="TFLite model"):
        depute.load(b"".join(pte.serialize(contents)))
    del contents.named_data[key]
    with pytest.raises(depute.LoadError, match=f"lacks the weight {key}"):
        depute.load(b"".join(pte.serialize(contents)))


def test_without_python(net, tmp_path):
    model, inputs, program = net
    done = depute_run(program, inputs, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert_close_in_fp16([np.load(tmp_path / "output_0.npy")], model(*inputs))


def test_without_litert(net, tmp_path):
    done = depute_run(net[2], net[1], tmp_path, DEPUTE_LITERT_LIBRARY=str(tmp_path / "none.so"))
    assert done.returncode and "cannot open LiteRT" in done.stderr


def test_the_npu_is_never_missed_silently(net, tmp_path, caplog):
    model, inputs, program = net

    def load(**options):
        return depute.load(program.buffer, options={"mediatek": options})

    with pytest.raises(depute.BackendError, match="needs LiteRT's libLiteRtDispatch_MediaTek.so"):
        load(accelerator="npu")
    with pytest.raises(depute.InputError, match="one of: auto npu cpu"):
        load(accelerator="gpu")
    # LiteRT now looks for the NPU, and finds no driver.
    npu_libraries_without_a_driver(tmp_path)
    with pytest.raises(depute.BackendError, match="could not put the model on the NPU"):
        load(accelerator="npu", npu_libraries=str(tmp_path))
    with caplog.at_level(logging.WARNING):
        assert_close_in_fp16(load(npu_libraries=str(tmp_path)).run(*inputs), model(*inputs))
    assert "not on the NPU" in caplog.text


@pytest.mark.parametrize(
    ("at", "message"),
    [(0, "lacks the identifier DMTK"), (4, "has version 3"), (11, "cut short"), (99, "checksum")],
)
def test_a_changed_byte(net, at, message):
    contents = pte.parse(memoryview(net[2].buffer))
    blob = bytearray(contents.blobs[0])
    blob[at] ^= 1
    contents.blobs[0] = memoryview(blob)
    with pytest.raises(depute.LoadError, match=message):
        depute.load(b"".join(pte.serialize(contents)))


def test_a_file_of_version_1():
    """It holds relu(x @ [[1, 2], [3, -4]].T + [0.5, 1]), and is never regenerated."""
    module = depute.load(RELEASED / "mediatek_v1.pte")
    (result,) = module.run(np.array([[1, 2]], np.float32))
    assert result.tolist() == [[5.5, 0]]


def test_a_file_of_version_2():
    module = depute.load(RELEASED / "mediatek_v2.pte")
    for method, rows in (("one", 1), ("two", 2)):
        (got,) = module.run(np.ones((rows, 32), np.float32), method=method)
        assert got.tolist() == [list(range(32))] * rows
