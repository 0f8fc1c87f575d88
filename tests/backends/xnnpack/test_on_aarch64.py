"""XNNPACK's saved conformance cases pass in depute-run on aarch64, under QEMU."""

import subprocess

import pytest

from depute.plugins import conformance


@pytest.mark.slow
def test_the_saved_cases(aarch64_runner, tmp_path):
    count = conformance.save("xnnpack", tmp_path)
    subprocess.run([*aarch64_runner, "--verify", tmp_path, "--timeout", "300"], capture_output=True)
    results = conformance.read(tmp_path)
    print(results)
    assert results.ok and len(results.passed) > 0.8 * count > 600, str(results)
