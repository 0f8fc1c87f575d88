"""Runs each test in a temporary folder that holds an exported file."""

import json
import sys

import pytest
import torch

import depute
from depute.cli.main import main
from tests.helpers.common import Fn


class Pair(torch.nn.Module):
    def forward(self, x, y):
        return x - y, x.repeat(100, 1)


@pytest.fixture(scope="package")
def program():
    """Its methods but `forward` give back their input."""
    side = torch.export.Dim("side", min=2, max=8)
    examples = {
        "forward": (torch.ones(2, 3), torch.ones(2, 3)),
        "rgb": (torch.ones(1, 3, 2, 4),),
        "grey": (torch.ones(1, 2, 4),),
        "bytes": (torch.ones(1, 2, 4, 3, dtype=torch.uint8),),
        "any": (torch.ones(1, 3, 4, 4),),
    }
    models = dict.fromkeys(examples, Fn(torch.clone)) | {"forward": Pair()}
    shapes = {"any": (({3: side},),)}
    return depute.export(models, examples, dynamic_shapes=shapes, partitioners=[], check=False)


@pytest.fixture(autouse=True)
def folder(program, tmp_path, monkeypatch):
    (folder := tmp_path / "mes données").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    program.save("le modèle.pte")
    return folder


@pytest.fixture
def command(capsys):
    """It gives the JSON or the text; or, with a `status`, the message."""

    def run(*words, status=0):
        capsys.readouterr()
        found, (out, err) = main(list(map(str, words))), capsys.readouterr()
        assert found == status, err
        return err if status else json.loads(out) if "--json" in words else out

    return run
