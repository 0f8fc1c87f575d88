"""OpenVINO conforms."""

import pytest

from depute.plugins import conformance

# The ops that faults.py declines or that the conversion treats apart, and a share of the rest.
SHARE = """
model/conv-norm-relu6 model/transformer rule/damaged-blob rule/state-resets rule/unknown-option
rule/light-entry-point add/11 avg_pool2d/5 cat/1 conv2d/1 linear/1 log_sigmoid round softplus
scaled_dot_product_attention/9
"""


def test_a_share_of_the_cases():
    results = conformance.run("openvino", only=SHARE.split())
    assert results.ok, str(results)
    assert {"aten.cat", "aten.conv2d", "aten.linear"} <= set(results.ops)


@pytest.mark.slow
def test_every_op_model_and_rule():
    results = conformance.run("openvino", graphs=0)
    assert results.ok, str(results)
    assert len(results.ops) >= 185
    assert [case.name for case in results.declined if case.name.startswith("rule/")] == []
