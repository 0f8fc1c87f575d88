"""MPS conforms."""

import pytest

from depute.plugins import conformance

# A case or two of each family of rules, in each form.
SHARE = """
model rule/damaged-blob rule/threads rule/state-resets rule/no-leak rule/unknown-option
rule/light-entry-point add/1 add/4 div/5 div/7 remainder gelu/1 where/1 lt/1 pow/1 sum/1 var/1
argmax sort softmax/1 softmax/5 linear/1 matmul/1 scaled_dot_product_attention conv2d/1 conv2d/6
conv_transpose2d max_pool2d/5 avg_pool2d/5 upsample_bilinear2d layer_norm/1 group_norm/1 view/1
slice cat/1 pad index index_put gather/1 scatter_add
"""


def test_a_share_of_the_cases():
    results = conformance.run("mps", only=SHARE.split())
    assert results.ok, str(results)
    assert [case.name for case in results.declined if "quantized" not in case.name] == []


@pytest.mark.slow
def test_every_op_model_rule_and_variant():
    results = conformance.run("mps", graphs=0)
    assert results.ok, str(results)
    assert len(results.ops) >= 190
    assert [case.name for case in results.declined if case.name.startswith("rule/")] == []
