"""The blobs, as others' tools and later releases read them."""

import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute_arm import EthosUPartitioner, TosaPartitioner
from depute_arm.blobs import TOSA
from tests import RELEASED
from tests.backends.arm.support import convnet, quantized
from tests.helpers.common import blobs


def validate(blob, folder, profiles, *extensions):
    """By the MLIR dialect's checks, which know the specification's tables."""
    (folder / "graph.tosa").write_bytes(blob)
    mlir = subprocess.check_output(["tosa-translate", "--deserialize", folder / "graph.tosa"])
    target = f"specification_version=1.0 level=8k profiles={profiles}"
    target += "".join(f" extensions={name}" for name in extensions)
    words = [
        "tosa-opt",
        f"--tosa-attach-target={target}",
        "--tosa-validate=strict-op-spec-alignment",
    ]
    mlir = mlir.partition(b"WARNING")[0]  # that TOSA 1.0 is not the tools' own version
    result = subprocess.run(words, input=mlir, capture_output=True)
    return result.stderr.decode() if result.returncode else ""


@pytest.mark.parametrize(
    ("specification", "scheme", "target", "too_little"),
    [
        ("FP", None, ["pro_fp"], ["pro_int"]),
        ("INT", "int8", ["pro_int"], ["pro_fp"]),
        ("INT+int16", "16a8w", ["pro_int", "int16"], ["pro_int"]),
        ("INT+int4", "8a4w", ["pro_int", "int4"], ["pro_int"]),
    ],
)
def test_the_blob_is_tosa_of_its_specification(specification, scheme, target, too_little, tmp_path):
    # It has no cat, which in 16 bits the checks refuse, though Arm's conformance suite has it.
    model, inputs = nn.TransformerEncoderLayer(16, 2, 32).eval(), (torch.randn(6, 1, 16),)
    model = quantized(model, inputs, f"arm:{scheme}") if scheme else model
    partitioner = TosaPartitioner(f"TOSA-1.0+{specification}")
    (blob,) = blobs(depute.export(model, inputs, partitioners=[partitioner]))
    assert validate(blob, tmp_path, *target) == ""
    assert "illegal" in validate(blob, tmp_path, *too_little)


def test_no_transpose_is_left_between_layers(tmp_path):
    model, inputs = convnet()
    depute.export(model, inputs, partitioners=[TosaPartitioner(intermediates=tmp_path)])
    (graph,) = tmp_path.iterdir()
    assert (
        subprocess.getoutput(f"tosa-translate --deserialize {graph}").count("tosa.transpose") == 2
    )


def test_the_ethos_u_blob_is_executorchs(tmp_path):
    from executorch.backends.arm.arm_vela import vela_compile

    model, inputs = convnet()
    partitioners = [EthosUPartitioner(intermediates=tmp_path)]
    program = depute.export(
        quantized(model, inputs), inputs, partitioners=partitioners, runtime="executorch"
    )
    flags = "--accelerator-config=ethos-u55-128 --config=Arm/vela.ini --output-format=raw "
    flags += "--system-config=Ethos_U55_High_End_Embedded --memory-mode=Shared_Sram"
    theirs = vela_compile(next(tmp_path.glob("*.tosa")).read_bytes(), flags.split())
    # Ours has 32 more bytes after the weights.
    ours = bytearray(*blobs(program))
    at = ours.index(b"weight_data") + 16
    size = int.from_bytes(ours[at : at + 4], "little") - 32
    ours[at : at + 4] = size.to_bytes(4, "little")
    del ours[at + 16 + size : at + 48 + size]
    assert ours == theirs


def test_stock_executorch_is_not_given_tosa():
    with pytest.raises(depute.ExportError, match="DeputeTosa|arm"):
        depute.export(*convnet(), partitioners=["arm"], runtime="executorch")


def test_a_later_version_is_refused():
    (blob,) = blobs(depute.export(nn.ReLU(), (torch.ones(2),), partitioners=["arm"]))
    with pytest.raises(depute.LoadError, match="version 2"):
        TOSA.unseal(blob[:-16] + b"\2" + blob[-15:])


@pytest.mark.parametrize("name", ["arm_tosa_v1.pte", "arm_ethos_u_v1.pte"])
def test_saved_files(name):
    """They hold relu(x + y) in int8, and are never made again."""
    x, y = np.float32([[-1, 0.25, 0.5, 1]]), np.float32([[0.5, 0.5, -1, 1]])
    (got,) = depute.load(RELEASED / name).run(x, y)
    np.testing.assert_allclose(got, np.maximum(x + y, 0), atol=0.02)
