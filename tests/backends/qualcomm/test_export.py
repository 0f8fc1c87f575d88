"""Chips, limits, the quantizer's settings, and the forms that a file can take."""

import re

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import depute
from depute.partitioners import NoFallback
from depute_qualcomm import QnnPartitioner, QnnQuantizer, compiler, read_partitions, wrap_context
from depute_qualcomm.chips import CHIPS
from tests import ROOT
from tests.helpers.common import Fn

X = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))


def layers(count=2, width=64):
    return nn.Sequential(*(m for _ in range(count) for m in (nn.Linear(width, width), nn.ReLU())))


def export(model, inputs=(X,), check=True, **settings):
    partitioners = [QnnPartitioner(**settings), NoFallback()]
    return depute.export(model, inputs, partitioners=partitioners, check=check)


def quantize(model, quantizer="qualcomm", x=X):
    return depute.quantize(model, (x,), quantizer=quantizer, calibration=[(x,)])


def reason(model, *inputs, partitioner="qualcomm", **settings):
    program = depute.export(model, inputs, partitioners=[partitioner], **settings)
    return " ".join(fallback.reason for fallback in program.report.fallbacks)


def test_an_unknown_chip():
    with pytest.raises(depute.ExportError, match="'SM9999' is unknown.*SA8295, SM8450.*SM8850"):
        QnnPartitioner(soc="SM9999")


@pytest.mark.parametrize("settings", [{"shards": 0}, {"share_weights": True, "precompile": False}])
def test_settings_that_cannot_be(settings):
    with pytest.raises(depute.ExportError, match=next(iter(settings))):
        QnnPartitioner(**settings)


def test_a_dynamic_shape():
    shapes = ({0: torch.export.Dim("batch", max=8)},)
    assert re.search(r"\[.*, 64\] is dynamic", reason(layers(1), X, dynamic_shapes=shapes))


def test_a_rank_past_the_limit():
    assert "rank 6, past the HTP's limit of 5" in reason(nn.ReLU(), torch.randn(2, 1, 2, 1, 2, 2))


@pytest.mark.slow
def test_a_size_past_the_limit():
    sides = torch.ones(40000, 1), torch.ones(1, 40000)
    assert "3.0 GiB, past the HTP's limit of 2" in reason(Fn(torch.mul), *sides, check=False)


def test_a_constant_that_fp16_cannot_hold():
    assert "100000, which fp16 cannot hold" in reason(Fn(lambda x: x * 1e5), X)


def test_an_fp16_softmax_is_left_to_the_cpu_unless_it_is_in_attention():
    assert "accurate only on 8-bit" in reason(Fn(lambda x: x.softmax(-1).relu() + x), X)
    export(Fn(lambda x: (x @ x.T).softmax(-1) @ x), check=False)


def test_methods_that_share_weights_store_them_once(monkeypatch):
    monkeypatch.setattr("depute_qualcomm.preprocess._MOST_REPEATED", 1000)
    model, inputs = layers(width=512), {"a": (torch.randn(1, 512),), "b": (torch.randn(4, 512),)}
    program = depute.export(dict.fromkeys(inputs, model), inputs, partitioners=["qualcomm"])
    assert len(program.buffer) < 1.1 * 2 * 2 * 512**2 and "compiles at load" in str(program.report)
    onnx.checker.check_model(read_partitions(program)[1].graph)
    forced = [QnnPartitioner(precompile=True)]
    program = depute.export(dict.fromkeys(inputs, model), inputs, partitioners=forced, check=False)
    assert all(partition.context for partition in read_partitions(program))


def test_the_compiler_never_falls_back_to_the_cpu():
    ends = [[onnx.helper.make_tensor_value_info(name, 1, [4])] for name in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Sinh", ["x"], ["y"])], "g", *ends)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)])
    with pytest.raises(
        depute.plugins.Unsupported, match="fallback to CPU EP has been explicitly disabled"
    ):
        compiler.compile_graphs([model.SerializeToString()], CHIPS[0])


def test_files_for_every_chip_are_checked_and_live_in_one_process():
    x = torch.randn(1, 3, 8, 8)
    quantized = quantize(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()), x=x)
    want, modules = quantized.module()(x).detach(), []
    for chip in CHIPS:
        program = export(quantized, (), soc=chip.name)
        assert program.report.error is not None
        assert not program.report.unchecked
        # Qualcomm's own reader says which chip the binary is for.
        assert compiler.describe(read_partitions(program)[0].context)[0] == chip.model
        modules.append(depute.load(program.buffer))
    for module in modules:
        np.testing.assert_allclose(module.run(x)[0], want, atol=float(want.max()) / 200)


def test_a_file_for_another_chip():
    buffer = export(layers(1), soc="SM8550").buffer
    depute.load(buffer, options={"qualcomm": {"soc": "sm8550-ab"}}).run(X)
    with pytest.raises(depute.Error, match="compiled for the SM8550, but this chip is the SM8750"):
        depute.load(buffer, options={"qualcomm": {"soc": "SM8750"}}).run(X)


def test_a_graph_is_prepared_on_any_chip():
    model = quantize(layers())
    program = export(model, (), precompile=False)
    (partition,) = read_partitions(program)
    assert not partition.context
    assert "Gemm" in {node.op_type for node in onnx.load_from_string(partition.graph).graph.node}
    (got,) = depute.load(program.buffer, options={"qualcomm": {"soc": "SM8750"}}).run(X)
    np.testing.assert_array_equal(got, depute.load(export(model, ()).buffer).run(X)[0])


def test_schemes_mix_by_module():
    quantizer = QnnQuantizer("8a8w", modules={"2": "16a8w", "4": None, "6": "16a16w"})
    (partition,) = read_partitions(export(quantize(layers(4), quantizer), (), draw=True))
    inputs = re.findall(r'label="FullyConnected.*\n.*label="(\w+)\[4, 64\]', partition.drawing)
    assert sorted(inputs) == ["float16", "ufixed16", "ufixed16", "ufixed8"]
    assert partition.drawing.startswith("digraph QNN {")


def test_weights_have_4_bits():
    model = layers(1)
    quantized = quantize(model, "qualcomm:16a4w")
    # The export's check leaves out the weights' noise, which is all that counts here.
    program = export(quantized, (), check=False, precompile=False)
    answers = torch.as_tensor(depute.load(program.buffer).run(X)[0]), quantized.module()(X)
    ours, pytorch = ((answer - model(X)).square().sum() for answer in answers)
    assert ours <= 2 * pytorch
    (partition,) = read_partitions(program)
    weights = onnx.load_from_string(partition.graph).graph.initializer
    assert [w.data_type for w in weights if w.dims == [64, 64]] == [onnx.TensorProto.INT4]


def test_quantization_aware_training():
    from torchao.quantization.pt2e import move_exported_model_to_eval
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

    x, model = torch.randn(2, 3, 8, 8), nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
    captured = torch.export.export(model, (x,)).module()
    student = prepare_qat_pt2e(captured, QnnQuantizer("16a8w", qat=True))
    optimizer, losses = torch.optim.SGD(student.parameters(), lr=0.1), []
    for _ in range(4):
        optimizer.zero_grad()
        losses.append(student(x).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    program = export(move_exported_model_to_eval(convert_pt2e(student)), (x,), draw=True)
    assert re.search(r'-> "conv2d\w*" \[label="ufixed16', read_partitions(program)[0].drawing)


def test_shards_split_the_weights_and_keep_the_answer():
    x = torch.randn(2, 256)
    model = quantize(layers(6, 256), x=x)
    whole, split = (export(model, (), shards=count) for count in (1, 3))
    sizes = [len(partition.context) for partition in read_partitions(split)]
    assert len(sizes) == 3
    assert max(sizes) < 0.5 * len(read_partitions(whole)[0].context)
    np.testing.assert_array_equal(*(depute.load(p.buffer).run(x)[0] for p in (whole, split)))


def test_methods_share_weights():
    model = layers(1, 512)
    methods = {f"rows{n}": torch.export.export(model, (torch.ones(n, 512),)) for n in (1, 4)}
    apart, shared = export(methods, ()), export(methods, (), check=False, share_weights=True)
    assert len(shared.buffer) < 0.6 * len(apart.buffer)
    first, second = read_partitions(shared)
    assert set(compiler.describe(first.context)[1]) == {first.graph_name, second.graph_name}
    with pytest.raises(depute.Error, match="only a device runs this file"):
        depute.load(shared.buffer).run(torch.ones(1, 512), method="rows1")


def test_a_context_binary_is_wrapped(tmp_path):
    program = export(quantize(layers()), (), soc="SM8750")
    (path := tmp_path / "model.bin").write_bytes(read_partitions(program)[0].context)
    wrapped = wrap_context(path)
    (partition,) = read_partitions(wrapped)
    assert partition.soc == "SM8750"
    (given,), (made,) = partition.inputs, partition.outputs
    integers = ((X / given.scale).round() + given.zero_point).clamp(0, 255).byte()
    (got,) = depute.load(wrapped.buffer).run(integers)
    floats = (got.astype(np.float32) - made.zero_point) * made.scale
    np.testing.assert_allclose(floats, depute.load(program.buffer).run(X)[0], rtol=1e-6)
    with pytest.raises(depute.ExportError, match="compiled for the SM8750, not the SM8650"):
        wrap_context(path, soc="SM8650")


@pytest.mark.parametrize("source", [b"", b"not a context binary" * 9, "missing.bin"])
def test_what_is_no_context_binary(source):
    with pytest.raises(depute.ExportError, match="cannot read the context binary"):
        wrap_context(source)


def test_the_readmes_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "backends/qualcomm/README.md").read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)), {})
    assert (tmp_path / "model.dot").stat().st_size
