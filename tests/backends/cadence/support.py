"""What the Cadence tests share."""

import struct

import numpy as np
import torch

import depute
from depute import plugins
from depute_cadence import CadencePartitioner, blob

XTENSA = {"cadence": {"engine": "xtensa"}}


def quantize(model, *inputs):
    return depute.quantize(model.eval(), inputs, quantizer="cadence", calibration=[inputs])


def export_whole(quantized, **settings):
    """One partition, with only the conversions at its edges left to the CPU."""
    program = depute.export(quantized, partitioners=[CadencePartitioner(**settings)], check=False)
    left = [f for f in program.report.fallbacks if "quantize_per_tensor" not in f.op]
    assert not left and len(program.report.partitions) == 1, str(program.report)
    return program


def run_on_both(program, *inputs):
    """The outputs, which the host and Xtensa must agree on bit for bit."""
    native = depute.load(program.buffer).run(*inputs)
    emulated = depute.load(program.buffer, options=XTENSA).run(*inputs)
    for ours, theirs in zip(native, emulated, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return native


def steps_off(quantized, program, *inputs):
    """For each element of the one output, how many steps it is from PyTorch's quantized graph."""
    (got,) = run_on_both(program, *inputs)
    want = quantized.module()(*inputs)
    (last,) = quantized.graph.output_node().all_input_nodes
    assert got.shape == want.shape
    return ((torch.from_numpy(got) - want) / last.args[1]).round()


def blob_of(program):
    (found,) = plugins.blobs(program, ["DeputeCadence"])
    return bytes(found.data)


def kinds_of(program):
    """The kind of each step, read from the blob."""
    data = blob_of(program)
    *spaces, count = struct.unpack_from("<4I", data, 8)
    first = 24 + 16 * (1 + sum(spaces))
    return " ".join(blob.KINDS.split()[data[first + 160 * i]] for i in range(count))
