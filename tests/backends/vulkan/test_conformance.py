"""The Vulkan backend conforms, and the validation layers have nothing to say meanwhile."""

import pytest

from depute.plugins import conformance
from depute.plugins.conformance.cases import all_cases
from depute.plugins.conformance.rules import RULES


def test_a_share_of_the_cases():
    """Every twentieth case, in all its forms."""
    names = [name for name, case in all_cases().items() if not case.form][::20]
    rules = ["rule/damaged-blob", "rule/state-resets", "rule/unknown-option", "rule/threads"]
    results = conformance.run("vulkan", only=[*names, "linear/1/quantized", *rules])
    assert results.ok and len(results.passed) > 40, str(results)


@pytest.mark.slow
def test_no_leak(monkeypatch):
    """Without the validation layers, which themselves keep some memory for each load."""
    monkeypatch.delenv("DEPUTE_VULKAN_LOADER")
    conformance.check_rule("vulkan", "rule/no-leak")


@pytest.mark.slow
def test_every_other_op_model_rule_and_variant():
    results = conformance.run("vulkan", only={*all_cases(), *RULES, "variant"} - {"rule/no-leak"})
    print(results)
    assert results.ok and len(results.ops) >= 189, str(results)
    assert not [case for case in results.declined if case.name.startswith("rule/")]
