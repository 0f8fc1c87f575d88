"""Skips this folder on platforms that have no coremltools."""

import platform
import sys

import pytest


def pytest_pycollect_makemodule(module_path, parent):
    if sys.platform != "darwin" and platform.machine() != "x86_64":
        return Absent.from_parent(parent, path=module_path)


class Absent(pytest.Module):
    def collect(self):
        pytest.skip("Apple builds coremltools only for macOS and x86-64", allow_module_level=True)
