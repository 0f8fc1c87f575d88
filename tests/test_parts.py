"""The parts of `make test-all` cover every slow test once, and a failed part is named."""

import subprocess

import pytest

from tests import ROOT, parts


def test_every_test_file_is_in_exactly_one_part():
    """A part runs all the slow tests of its files, so every slow test is in exactly one too."""
    paths = [(name, path) for name, part in parts.PARTS.items() for path in part.test_paths()]
    owners = {
        file: [name for name, path in paths if file.is_relative_to(path)]
        for file in ROOT.glob("tests/**/test_*.py")
    }
    assert len(owners) > 100
    assert {file: names for file, names in owners.items() if len(names) != 1} == {}


def test_what_the_parts_name_exists():
    for part in parts.PARTS.values():
        assert all(any(ROOT.glob(f"tests/{glob}")) for glob in part.paths.split())
        assert set(part.backends.split()) <= set(parts.EVERY_BACKEND.split())
        assert all((ROOT / f"requirements/{name}.txt").exists() for name in part.packages.split())


def test_a_failed_part_is_named_and_the_later_ones_still_run(monkeypatch, capsys):
    commands = []

    def make(command, cwd):
        commands.append(command)
        return subprocess.CompletedProcess(
            command, int("PART_PATHS=tests/llm/test_npus.py" in command)
        )

    monkeypatch.setattr(subprocess, "run", make)
    assert parts.main([]) == 1
    assert commands[0] == ["make", "test"] and len(commands) == 1 + len(parts.PARTS)
    assert capsys.readouterr().out.endswith("Failed: llm-npu\n")
    assert parts.main(["arm"]) == 0


def test_an_unknown_part_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        parts.main(["xnpack"])
    assert 'there is no part "xnpack". The parts are quick, compiler' in capsys.readouterr().err
