"""Skips this folder on platforms that have no coremltools, and provides the mock of Core ML."""

import os
import platform
import sys

import pytest


def pytest_pycollect_makemodule(module_path, parent):
    if sys.platform != "darwin" and platform.machine() != "x86_64":
        return Absent.from_parent(parent, path=module_path)


class Absent(pytest.Module):
    def collect(self):
        pytest.skip("Apple builds coremltools only for macOS and x86-64", allow_module_level=True)


@pytest.fixture(scope="session")
def mock_build():
    from tests.backends.coreml.mock.build import built

    if sys.platform == "darwin":
        pytest.skip("the mock is for Linux; a Mac has the real Core ML")
    return built(sanitize="COREML_MOCK_SANITIZED" in os.environ)


@pytest.fixture
def device(mock_build, tmp_path):
    from tests.backends.coreml.mock.device import mock_device

    with mock_device(mock_build, tmp_path) as device:
        yield device
        assert device.held_objects() == 0
