"""What an app needs of the C API: descriptors, cancelling, and threads that suit a phone."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import depute
from depute import plugins
from tests import ROOT
from tests.helpers.common import BOTH, assert_close


@pytest.fixture(scope="module")
def embedding(tmp_path_factory):
    program, library = tmp_path_factory.mktemp("c") / "check", Path(depute.cmake_dir()).parents[1]
    flags = ["-Wall", "-Wextra", "-Werror", "-I", depute.include_dir()]
    links = [f"-L{library}", f"-Wl,-rpath,{library}", "-ldepute"]
    source = Path(__file__).with_name("embedding.c")
    subprocess.run(["cc", *flags, source, *links, "-o", program], check=True)
    return program


@pytest.mark.parametrize("partitioners", BOTH, ids=str)
def test_loading_part_of_a_file_and_cancelling(embedding, partitioners, tmp_path):
    """With XNNPACK the whole model is one instruction, so the backend itself must stop."""
    model = nn.Sequential(nn.Linear(8, 900), nn.Sigmoid(), nn.Linear(900, 8), nn.Sigmoid())
    x = torch.arange(1.0, 9)[None]
    program = depute.export(model, (x,), partitioners=partitioners)
    assert not partitioners or not program.report.fallbacks
    file, plugin = bytes(program.buffer), plugins.find("xnnpack").library_path()
    for offset, after in [(0, 0), (4096, 1), (4096 + 16, 9000), (4, 0), (70001, 3)]:
        (archive := tmp_path / "archive").write_bytes(b"\xff" * offset + file + b"\xff" * after)
        length = len(file) if after else -1
        printed = subprocess.check_output([embedding, archive, str(offset), str(length), plugin])
        assert_close([np.float32([printed.split()])], model(x))


@pytest.fixture(scope="module")
def count_fast_cores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cores")
    (folder / "main.cpp").write_text("""
        #include "runtime/host/posix/cores.cpp"
        int main(int count, char** words) {
          std::vector<int> cpus;
          for (int i = 2; i < count; ++i) cpus.push_back(std::stoi(words[i]));
          return depute::count_fast_cores(words[1], cpus);
        }""")
    subprocess.run(["c++", "-std=c++17", f"-I{ROOT}/core", "main.cpp"], cwd=folder, check=True)
    return folder / "a.out"


@pytest.mark.parametrize(
    ("capacities", "megahertz", "allowed", "fast"),
    [
        ([400] * 4 + [1024] * 4, [], range(8), 4),
        ([160] * 4 + [500] * 2 + [1024] * 2, [], range(8), 4),
        ([770] * 6 + [1024] * 2, [], range(8), 8),
        ([], [1800] * 4 + [2400] * 3 + [2850], range(8), 4),
        ([], [4800] * 6 + [5000] * 2, range(8), 8),
        ([380] * 4 + [1024] * 2, [1800] * 6, range(6), 2),
        ([400] * 4 + [1024] * 4, [], range(3), 3),
        ([400] * 4 + [1024] * 4, [], [2, 3, 4], 1),
        ([400, 1024], [], range(4), 4),
        ([], [], range(4), 4),
    ],
)
def test_the_fast_cores(count_fast_cores, tmp_path, capacities, megahertz, allowed, fast):
    kilohertz = [1000 * speed for speed in megahertz]
    for name, speeds in {"cpu_capacity": capacities, "cpufreq/cpuinfo_max_freq": kilohertz}.items():
        for cpu, speed in enumerate(speeds):
            (file := tmp_path / f"cpu{cpu}" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{speed}\n")
    assert subprocess.call([count_fast_cores, tmp_path, *map(str, allowed)]) == fast
