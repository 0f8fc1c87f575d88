"""The Vulkan backend conforms, and the validation layers have nothing to say meanwhile."""

import pytest

from depute.plugins import conformance
from depute.plugins.conformance.cases import all_cases
from depute_vulkan import VulkanPartitioner


def test_a_share_of_the_cases():
    """Every tenth case, in all its forms."""
    names = [name for name, case in all_cases().items() if not case.form][::10]
    rules = ["rule/damaged-blob", "rule/state-resets", "rule/unknown-option", "rule/threads"]
    results = conformance.run("vulkan", only=[*names, "linear/1/quantized", *rules])
    assert results.ok and len(results.passed) > 80, str(results)


@pytest.mark.slow
def test_every_case_and_rule():
    results = conformance.run("vulkan")
    print(results, results.ops)
    assert results.ok and len(results.ops) >= 185
    assert not [case for case in results.declined if case.name.startswith("rule/")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "only"),
    [
        ({"fp16": True}, []),
        ({"textures": True}, ["conv*", "model"]),
        ({"fp16": True, "textures": True}, ["conv2d", "model/convnet", "model/unet"]),
    ],
)
def test_other_settings(settings, only):
    results = conformance.run(VulkanPartitioner(**settings), only=only)
    print(results)
    assert results.ok
