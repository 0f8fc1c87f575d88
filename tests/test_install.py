"""Installing outside the checkout, as a user would."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SMALL_JOB = """if True:
    import subprocess, sys, torch, depute
    assert depute.__file__.startswith(sys.prefix), depute.__file__
    program = depute.export(torch.nn.Conv2d(3, 4, 3), (torch.ones(1, 3, 8, 8),))
    assert [partition.backend for partition in program.report.partitions] == ["xnnpack"]
    program.save("model.pte")
    for command in (["depute", "run"], ["depute-run"]):
        subprocess.run([f"{sys.prefix}/bin/{command[0]}", *command[1:], "model.pte"], check=True)
"""


def run(*words, cwd):
    return subprocess.run(list(map(str, words)), cwd=cwd, check=True, stdout=subprocess.PIPE).stdout


def new_environment(folder):
    """It sees this environment's packages, to save installing torch, but not depute."""
    venv.create(folder / "venv", symlinks=True)
    (shared := folder / "shared").mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "depute" not in package.name:
            (shared / package.name).symlink_to(package)
    packages = next((folder / "venv").glob("lib/python*/site-packages"))
    (packages / "shared.pth").write_text(str(shared))
    return folder / "venv" / "bin" / "python"


def install_wheels(folder):
    python = new_environment(folder)
    build = ["wheel", "-q", "--no-deps", "--no-build-isolation", "-w", "wheels"]
    run(sys.executable, "-m", "pip", *build, ROOT, ROOT / "backends" / "xnnpack", cwd=folder)
    only_wheels = ["--no-index", "--find-links", "wheels"]
    run(python, "-m", "pip", "install", "-q", *only_wheels, "depute[xnnpack]", cwd=folder)
    return python


def install_from_git(folder):
    python = new_environment(folder)
    requirement = f"depute[xnnpack] @ git+file://localhost{ROOT}"
    run(python, "-m", "pip", "install", "-q", requirement, cwd=folder)
    return python


def test_wheels_install_with_no_index(tmp_path):
    run(install_wheels(tmp_path), "-c", SMALL_JOB, cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("install", [install_wheels, install_from_git])
def test_the_demo_outside_the_checkout(tmp_path, install):
    python = install(tmp_path)
    shutil.copytree(ROOT / "examples" / "classify", tmp_path / "classify")
    run(python, "-c", SMALL_JOB, cwd=tmp_path)
    run(python, "classify/export_model.py", "out", cwd=tmp_path)
    assert b"cat" in run(python, "classify/classify.py", "out", cwd=tmp_path).split(b"\n")[1]
