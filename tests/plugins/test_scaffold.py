"""`depute new-backend`, and the page that walks through it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import depute
from depute.cli.main import main
from depute.plugins import scaffold
from tests import ROOT
from tests.plugins.environment import Environment

PAGE = ROOT / "docs/writing-a-backend.md"


def follow_the_page(environment):
    """Runs each shell block, and appends each Python block to the file named just before it."""
    said = []
    pieces = PAGE.read_text().split("```")
    for prose, block in zip(pieces[::2], pieces[1::2], strict=False):
        language, _, code = block.partition("\n")
        if language == "sh":
            said.append(environment.shell(code))
        else:
            with open(environment.folder / re.findall(r"`(.*?)`", prose)[-1], "a") as file:
                file.write(f"\n\n{code}")
    return said


def check_what_the_page_promises(said):
    conformed, ran, op_table, native, graph, fused = said
    for output in (conformed, native):
        assert re.search(r"\d+ passed, \d+ declined, 0 failed", output)
        assert re.search(r"ops, quantized +[1-9]", output)
    assert re.search(r"acme \(native\) +1 +2", ran)
    assert re.search(r"aten.tanh.default .* there is no rule for it", ran)
    assert "| `aten.tanh` |" in op_table
    assert re.search(r"bolt \(native\) +1 +2", native) and "output 0: float32[4, 16]" in native
    assert re.search(r"\d+ passed, \d+ declined, 0 failed", graph)
    assert re.search(r"comet for a1 \(native\) +1 +2", graph) and "comet.chip, at run time" in graph
    assert "3 passed, 1 declined, 0 failed" in fused


@pytest.mark.slow
def test_the_page_word_for_word_and_the_projects_own_tests(tmp_path):
    check_what_the_page_promises(said := follow_the_page(environment := Environment(tmp_path)))
    assert all(re.search(r"rules +11 +1 +0", said[i]) for i in (0, 3))
    for project in ("depute-acme", "depute-bolt", "depute-comet"):
        assert "1 passed" in environment.shell("pytest", project)


@pytest.mark.slow
def test_a_name_with_dashes_installs_and_runs(tmp_path):
    environment = Environment(tmp_path)
    environment.shell("depute new-backend my-npu2 --native; pip install -e ./depute-my-npu2")
    assert "1 passed" in environment.shell("depute conformance my-npu2 -k relu/4")


def files(project):
    return [path for path in project.rglob("*") if path.is_file()]


def test_the_python_one_is_under_150_lines(tmp_path):
    project = scaffold.create("acme", tmp_path)
    assert sum(len(path.read_text().splitlines()) for path in files(project)) < 150


@pytest.mark.parametrize("native, graph", [(False, False), (True, False), (False, True)])
def test_the_code_is_tidy(tmp_path, native, graph):
    project = scaffold.create("acme", tmp_path, native=native, graph=graph)
    assert not any(re.search(r"@\w+@", path.read_text()) for path in files(project))
    settings = ["--no-cache", "--config", PAGE.parents[1] / "pyproject.toml"]
    subprocess.run(["ruff", "check", *settings, project], check=True)
    subprocess.run(["ruff", "format", "--diff", *settings, project], check=True)
    if native:
        shutil.copy(PAGE.parents[1] / ".clang-format", project)
        subprocess.run(["clang-format", "-n", "-Werror", project / "src/backend.cpp"], check=True)
        header = Path(depute.include_dir(), "depute/backend.h")
        assert (project / "include/depute/backend.h").read_text() == header.read_text()


@pytest.mark.parametrize(
    "name, message",
    [
        *((name, "cannot name a backend") for name in ("", "9x", "Acme", "a b", "a--b", "a-")),
        *((name, "cannot name a backend") for name in ("../up", 'a"b', "a\n", "né", "a" * 33)),
        *((name, "reserved word") for name in ("class", "auto", "run", "load", "register")),
        ("depute-acme", 'Give "acme"'),
        ("xnnpack", 'the installed plugin "xnnpack" has that name'),
    ],
)
def test_a_bad_name_is_refused(tmp_path, monkeypatch, capsys, name, message):
    monkeypatch.chdir(tmp_path)
    assert main(["new-backend", name]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["folder", "file", "link"])
def test_nothing_is_overwritten(tmp_path, kind):
    there = tmp_path / "depute-acme"
    {"folder": there.mkdir, "file": there.touch, "link": lambda: there.symlink_to("gone")}[kind]()
    with pytest.raises(depute.InputError, match="already exists"):
        scaffold.create("acme", tmp_path)
    assert list(tmp_path.rglob("*")) == [there]
