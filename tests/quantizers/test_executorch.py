"""Quantized files go both ways between depute and ExecuTorch."""

import numpy as np
import pytest
import torch
from torch import nn

import depute
from tests.helpers.common import Fn, snr_db
from tests.quantizers.support import Residual, mlp, quantized, samples

runtime = pytest.importorskip("executorch.runtime", reason="it is the oracle")
pytest.importorskip("executorch.kernels.quantized", reason="it has the quantized kernels")


def run_there(data, *inputs):
    program = runtime.Runtime.get().load_program(bytes(data))
    return [x.clone() for x in program.load_method("forward").execute(inputs)]


@pytest.mark.parametrize("partitioners", [["xnnpack"], []], ids=str)
@pytest.mark.parametrize(
    "scheme", ["int8", "int8-per-tensor", "int8-dynamic", "int8-weights", "8da4w"]
)
def test_our_files_run_there(scheme, partitioners):
    static = scheme in ("int8", "int8-per-tensor")
    model, data = (Residual(), samples(8, 3, 12, 12)) if static else (mlp(), samples(2, 9, 64))
    program = quantized(model, data, f"xnnpack:{scheme}")
    exported = depute.export(program, partitioners=partitioners, runtime="executorch")
    assert not (partitioners and exported.report.fallbacks)
    (result,), exact = run_there(exported.buffer, *data[0]), model(*data[0])
    assert snr_db(result, exact) > snr_db(program.module()(*data[0]), exact) - 3


@pytest.mark.parametrize("bits", [8, 4, 2])
def test_our_embeddings_run_there(bits):
    ids = torch.randint(50, (2, 9))
    program = depute.quantize(
        nn.Embedding(50, 64), (ids,), quantizer=f"xnnpack:embedding{bits}", min_snr_db=7
    )
    (result,) = run_there(depute.export(program, runtime="executorch").buffer, ids)
    torch.testing.assert_close(result, program.module()(ids))


def test_their_kernels_run_here():
    from executorch.exir import EdgeCompileConfig, to_edge

    ops, limits = torch.ops.quantized_decomposed, (-128, 127)

    # ExecuTorch gives these no shape functions.
    for name, fake in {
        "add": lambda a, *_: torch.empty_like(a),
        "mixed_mm": lambda x, weight, *_: x.new_empty(len(x), weight.shape[1]),
        "mixed_linear": lambda x, weight, *_: x.new_empty(len(x), len(weight)),
    }.items():
        torch.library.register_fake(f"quantized_decomposed::{name}", fake)

    def model(x, q, packed, scales, zeros, ids):
        chosen = ops.choose_qparams.tensor(x, *limits, 1e-5, torch.int8)
        whole = ops.quantize_per_tensor.tensor(x, *chosen, *limits, torch.int8)
        rows = scales[:, 0].contiguous()
        return (
            ops.dequantize_per_tensor.tensor(whole, *chosen, *limits, torch.int8),
            ops.embedding_byte(q, scales, zeros, *limits, ids),
            ops.embedding_4bit.dtype(packed, scales, zeros, -8, 7, ids, dtype=torch.float32),
            ops.embedding_2bit(packed, rows, None, -2, 1, ids),
            ops.add(packed, 0.1, 3, 0, 255, packed, 0.27, 9, 0, 255, 0.33, 2, 0, 255),
            ops.mixed_mm(x[:, :6].contiguous(), q, rows, None),
            ops.mixed_linear(x, q, scales, None),
        )

    inputs = (
        torch.randn(3, 8),
        torch.randint(-128, 128, (6, 8), dtype=torch.int8),
        torch.randint(256, (6, 8), dtype=torch.uint8),
        torch.rand(6, 2),
        torch.randint(-2, 2, (6, 2)).float(),
        torch.tensor([5, 0, 3]),
    )
    config = EdgeCompileConfig(_check_ir_validity=False)
    captured = torch.export.export(Fn(model), inputs)
    data = to_edge(captured, compile_config=config).to_executorch().buffer
    for ours, theirs in zip(depute.load(data).run(*inputs), run_there(data, *inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)


def test_a_graph_from_their_quantizer_is_delegated_whole():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as theirs

    for settings, model, data in (
        ({}, Residual(), samples(8, 3, 12, 12)),
        ({"is_dynamic": True}, mlp(), samples(9, 64)),
    ):
        config = theirs.get_symmetric_quantization_config(is_per_channel=True, **settings)
        exported = depute.export(
            quantized(model, data, theirs.XNNPACKQuantizer().set_global(config))
        )
        assert not exported.report.fallbacks
        assert snr_db(depute.load(exported.buffer).run(*data[0])[0], model(*data[0])) > 30
