"""The backend conforms. Only quantized cases can reach its kernels."""

import pytest

from depute.plugins import conformance

OPS = """
abs adaptive_avg_pool1d adaptive_avg_pool2d add amax avg_pool1d avg_pool2d batch_norm bmm cat
celu clamp clamp_max clamp_min constant_pad_nd conv1d conv2d cos div elu erf exp expand gelu
hardsigmoid hardswish hardtanh layer_norm leaky_relu linear log log1p log_sigmoid log_softmax
matmul max_pool1d max_pool2d mean mish mm mul neg pad permute pow relu relu6 rms_norm rsqrt rsub
select selu sigmoid silu sin slice softmax softplus split split_with_sizes sqrt square squeeze
sub sum t tanh transpose unbind unsqueeze view
"""


def check(results, ops):
    assert results.ok, str(results)
    assert results.ops == [f"aten.{op}" for op in ops]
    declined = [case.name for case in results.declined if case.name.startswith("rule/")]
    assert declined == ["rule/state-resets"]


def test_a_share_of_its_quantized_cases_and_the_rules():
    ops = OPS.split()[2::4]
    cases = [*(f"{op}/*/quantized" for op in ops), "model/convnet/quantized", "rule"]
    check(conformance.run("cadence", only=cases), ops)


@pytest.mark.slow
def test_everything_but_most_graphs():
    check(conformance.run("cadence", graphs=0), OPS.split())
    graphs = conformance.run("cadence", only="graph/*[01]")
    assert graphs.ok, str(graphs)
