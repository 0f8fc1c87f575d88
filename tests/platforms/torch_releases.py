"""Runs tests on another release of PyTorch, which is installed beside the usual one."""

import os
import subprocess
import sys

from tests import ROOT

EXPORT_TESTS = ("tests/compiler", "tests/graph", "tests/verify", "tests/quantizers")
EXPORT_TESTS += ("tests/training/test_custom_backward.py",)


def with_torch(version, *others):
    """Returns the environment variables with which Python imports that release and `others`."""
    folder = ROOT / "build/torch" / version
    if not (folder / "installed").exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--upgrade", "--target", folder]
        subprocess.run([*pip, f"torch=={version}"], check=True)
        for package in others:
            subprocess.run([*pip, "--no-deps", package], check=True)
        (folder / "installed").touch()
    settings = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")}
    settings["PYTHONPATH"] = str(folder)
    ask = [sys.executable, "-c", "import torch; print(torch.__version__)"]
    assert subprocess.check_output(ask, env=settings, text=True).startswith(version)
    return settings


def assert_pass(settings, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "--dist", "loadfile", *arguments]
    assert subprocess.run(command, cwd=ROOT, env=settings).returncode == 0


def assert_export_works(version):
    settings = with_torch(version)
    # ExecuTorch's Python package works only with the torch that it was built for.
    assert_pass(settings, *EXPORT_TESTS, "-k", "not executorch")
    assert_pass(settings, "tests/backends/xnnpack/test_conformance.py", "-m", "slow")
