"""The memory planner that backend.hpp offers to plugins."""

import subprocess

import depute

PROGRAM = """
#include "depute/backend/arena.hpp"

int main() {
  depute::ArenaPlanner arena;
  const auto empty = arena.place(0), live = arena.place(16);
  arena.release(empty);
  return arena.place(16) == live;
}
"""


def test_releasing_an_empty_tensor_frees_no_other(tmp_path):
    (source := tmp_path / "main.cpp").write_text(PROGRAM)
    flags = "-std=c++17", f"-I{depute.include_dir()}"
    subprocess.run(["c++", *flags, source, "-o", tmp_path / "main"], check=True)
    assert subprocess.run([tmp_path / "main"]).returncode == 0
