"""Skips this folder on platforms that have no HTP emulator."""

import platform
import sys

import pytest


@pytest.fixture(autouse=True, scope="package")
def emulator():
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or sys.version_info < (3, 11):
        pytest.skip("Qualcomm's emulator exists only for x86-64 Linux, with Python 3.11 or later")
