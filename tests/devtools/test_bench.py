"""The command `depute bench`, and comparisons between lists of partitioners."""

import json
import shutil
from pathlib import Path

import numpy as np

from tests import RELEASED
from tests.devtools.support import command, net

SOURCE = """
import torch

def make():
    return torch.nn.Linear(4, 4), (torch.ones(1, 4),)
"""


def test_a_folder_with_a_broken_file_and_a_baseline(tmp_path, capsys):
    (folder := tmp_path / "models").mkdir()
    (folder / "broken.pte").write_bytes(b"not a program")
    net()[2].save(folder / "net.pte", weights=folder / "net.ptd")
    shutil.copy(RELEASED / "llm_v1.pte", folder / "words.pte")
    saved = tmp_path / "baseline.json"
    found = command(capsys, "bench", folder, "--runs", 5, "--save", saved, "--json", status=1)
    broken, model, words = found["files"]
    assert "broken.pte" in broken["error"] and words["tokens_per_second"] > 0
    assert model["runs"] == 5 and 0 < model["p50_ms"] <= model["p99_ms"] and model["load_ms"] > 0
    # This process holds torch, which must not count.
    assert 2**20 < model["peak_bytes"] < 150 * 2**20

    def against(status, *rows):
        saved.write_text(json.dumps({"files": rows}))
        words = ["bench", folder / "net.pte", "--runs", 3, "--baseline", saved]
        return command(capsys, *words, status=status)

    assert "p50 ms" in against(0, {"name": "net.pte", "p50_ms": 1e6, "peak_bytes": 2**40})
    printed = against(1, {"name": "net.pte", "p50_ms": 1e-6, "peak_bytes": 2**20}, words)
    assert "REGRESSION net.pte: p50 ms went from 1e-06" in printed
    assert "peak MiB went from 1 to" in printed and "words.pte is in the baseline" in printed
    assert "is not a baseline" in against(1, {})
    np.savez(folder / "net.npz", np.ones(3, "float32"))
    assert "FAILED net.pte: forward" in against(1)


def test_lists_of_partitioners(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(SOURCE)
    lists = ["-p", "xnnpack", "-p", "absent", "-p", "none"]
    rows = command(capsys, "bench", "model.py:make", *lists, "--runs", 3, "--json", status=1)
    assert [row.get("delegated_fraction") for row in rows["files"]] == [1, None, 0]
    assert rows["files"][2]["name"] == "make [none]" and "absent" in rows["files"][1]["error"]
    rows = command(capsys, "export", "model.py:make", "-p", "xnnpack", "--versus", "none", "--json")
    found = {row["name"]: row["delegated_fraction"] for row in rows["files"] if row["p50_ms"]}
    assert found == {"make.pte": 1, "make.none.pte": 0} and all(map(Path.exists, map(Path, found)))
