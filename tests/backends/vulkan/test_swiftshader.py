"""The backend on a second driver: SwiftShader, which comes with Chromium."""

import pytest

from depute.plugins import conformance
from depute.plugins.conformance.cases import all_cases
from tests.backends.vulkan import support


@pytest.fixture(autouse=True)
def swiftshader(monkeypatch):
    """The kit runs its cases in a new process, which reads this variable."""
    monkeypatch.setenv("VK_ICD_FILENAMES", support.swiftshader())


@pytest.mark.slow
def test_shaders_in_which_some_invocations_are_idle():
    names = ["model/transformer", "model/conv-norm-relu6"]
    results = conformance.run("vulkan", only=names)
    assert results.ok and set(names) <= {case.name for case in results.passed}, str(results)
    assert any("storageBuffer16BitAccess" in case.reason for case in results.declined)


@pytest.mark.slow
def test_every_case():
    results = conformance.run("vulkan", only={*all_cases(), "variant"})
    print(results)
    assert results.ok and len(results.ops) >= 189, str(results)
