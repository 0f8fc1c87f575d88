"""Keeps an installed NeuroPilot SDK out of these tests."""

import pytest

from depute_mediatek import sdk


@pytest.fixture(autouse=True)
def no_real_sdk(monkeypatch):
    """A NeuroPilot SDK on the developer's machine would change what is exported."""
    monkeypatch.delenv("NEUROPILOT_SDK", raising=False)
    if sdk.find_compiler():
        pytest.fail("take ncc-tflite off PATH to run these tests")
