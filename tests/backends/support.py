"""Test parameters for the backends whose SDKs exist only on some platforms."""

import platform
import sys

import pytest

on_x86 = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="its SDK is for x86-64 Linux"
)
COREML, QUALCOMM = (pytest.param(name, marks=on_x86) for name in ("coreml", "qualcomm"))
