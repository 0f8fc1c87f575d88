"""The shared pass, rule tables, and the accuracy check on quantized programs."""

import pytest
import torch
from torch import nn

import depute
from depute.graph import constant_of, operators
from depute.graph.passes import fold_quantize_pairs
from depute_xnnpack.rules import weights
from tests.helpers.common import Fn
from tests.quantizers.support import Residual, mlp, quantized, samples

ops, INT8 = torch.ops.quantized_decomposed, (-128, 127, torch.int8)


def edge_graph(program):
    return depute.to_edge(program)._methods["forward"].graph


def rounded(x, scale, zero=0):
    return ops.dequantize_per_tensor(
        ops.quantize_per_tensor(x, scale, zero, *INT8), scale, zero, *INT8
    )


def test_pairs_fold_into_ops_on_integers():
    graph = edge_graph(quantized(mlp(), samples(4, 64)))
    fold_quantize_pairs(graph)
    graph.lint()
    enter, first, second, leave = operators(graph)
    assert enter.target is ops.quantize_per_tensor.default
    assert leave.target is ops.dequantize_per_tensor.default
    assert second.args[0] is first and first.meta["val"].dtype == torch.int8
    assert constant_of(first.args[1]).dtype == torch.int8
    given = second.meta["input_quantizations"]
    assert given["input"].same_steps(first.meta["quantization"]) and given["bias"] is None
    assert given["weight"].channel_scales(0, 40).shape == (40,)
    assert second.meta["quantization"].scale == leave.args[1]


def test_a_clamp_narrows_the_range_and_only_equal_pairs_cancel():
    def model(x):
        y = rounded(rounded(x, 0.1), 0.1)
        return rounded(rounded((y * y).clamp(0, 6), 0.5, -3), 0.25), y.sin()

    graph = edge_graph(torch.export.export(Fn(model), (torch.randn(4),)))
    fold_quantize_pairs(graph)
    names = [node.target.__name__.split(".")[0].split("_")[0] for node in operators(graph)]
    assert " ".join(names) == "quantize mul dequantize quantize dequantize sin dequantize"
    result = operators(graph)[1].meta["quantization"]
    assert (result.low, result.high, result.zero_point) == (-3, 9, -3)


def deep(width):
    layers = [m for _ in range(8) for m in (nn.Conv2d(8, 8, 3, padding=1), nn.ReLU())]
    for conv in layers[::2]:
        nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 64, width))


@pytest.mark.parametrize("seed", range(6))
def test_the_check_allows_what_rounding_does(seed):
    torch.manual_seed(seed)
    program = quantized(deep(1 + seed), samples(1, 8, 8, 8))
    assert not depute.export(program).report.unchecked


@pytest.mark.parametrize("fault", [lambda bias: bias * 0, lambda bias: bias + bias // 10])
def test_the_check_catches_a_wrong_backend(monkeypatch, fault):
    program, right = quantized(Residual(), samples(32, 3, 8, 8)), weights.quantize_bias
    depute.export(program)
    monkeypatch.setattr(weights, "quantize_bias", lambda *given: fault(right(*given)))
    with pytest.raises(
        depute.AccuracyError, match='(?s)3 dB.*partition 0, of the backend "xnnpack"'
    ):
        depute.export(program)
