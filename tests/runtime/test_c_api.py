"""Runs c_api.c against the installed library, and checks the library's exported symbols."""

import subprocess
from pathlib import Path

import torch

import depute
from tests.helpers.common import Fn


def test_the_c_api(tmp_path):
    def forward(self, x, y):
        return x.flip(0) * 2 + self.calls.add_(1), y + x

    model = Fn(forward, calls=torch.zeros(1))
    program = depute.export(model, (torch.ones(2, 2), torch.ones(2, 2)), partitioners=[])
    program.save(tmp_path / "model.pte")
    writing = Fn(lambda x: x.add_(1).flip(0) * 10)
    depute.export(writing, (torch.ones(2, 2),), partitioners=[]).save(tmp_path / "writing.pte")
    library = Path(depute.cmake_dir()).parents[1]
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-I", depute.include_dir()]
    links = [f"-L{library}", f"-Wl,-rpath,{library}", "-ldepute"]
    source = Path(__file__).with_name("c_api.c")
    subprocess.run(["cc", *flags, source, *links, "-o", tmp_path / "check"], check=True)
    subprocess.run(["./check", "model.pte", "writing.pte"], check=True, cwd=tmp_path)


def test_only_the_c_api_is_exported_to_apps():
    """The wheel's Python module and runner also link the symbols of the private version."""
    library = Path(depute.cmake_dir()).parents[1] / "libdepute.so"
    listed = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    names = [line.split()[-1] for line in listed.splitlines() if "DEPUTE_PRIVATE" not in line]
    assert "depute_run" in names and all(name.startswith("depute_") for name in names)
