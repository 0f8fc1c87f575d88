"""The commands export, run, inspect and backends, and their messages for mistakes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import depute
from depute.cli.main import main
from tests.helpers.common import assert_close

MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 2)

    def forward(self, x, shift, times):
        return (self.linear(x) + shift).cumsum(0) * times, x.argmax()

def build():
    print("building")
    torch.manual_seed(0)
    return Model(), (torch.randn(3, 4), torch.randn(2), 3)
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    """In a folder with its script, its inputs and its exported file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_model.py").write_text(MODEL)
    exec(MODEL, names := {})
    model, inputs = names["build"]()
    np.save("x.npy", np.asfortranarray(inputs[0].numpy().astype(">f4")))
    np.save("le shift é.npy", inputs[1])
    depute.export(model, inputs).save("model.pte")
    return model, inputs


def command(capsys, *words, status=0):
    capsys.readouterr()
    assert main(words) == status
    printed = capsys.readouterr()
    return json.loads(printed.out) if "--json" in words else printed.err if status else printed.out


@pytest.mark.parametrize("source", ["my_model:build", "my_model.py:build", "saved.pt2"])
def test_export_from_each_kind_of_source(model, capsys, source):
    torch.export.save(torch.export.export(*model), "saved.pt2")
    report = command(capsys, "export", source, "-o", "new.pte", "--weights", "new.ptd", "--json")
    assert [partition["backend"] for partition in report["partitions"]] == ["xnnpack"] * 2
    assert report["error"] < 1e-6
    assert_close(depute.load("new.pte", weights="new.ptd").run(*model[1]), model[0](*model[1]))


def test_export_a_transformers_folder(tmp_path, capsys):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    bert = transformers.BertForSequenceClassification(config).eval()
    bert.save_pretrained(tmp_path / "bert")
    path = str(tmp_path / "bert.pte")
    assert "xnnpack (native)" in command(capsys, "export", f"hf:{tmp_path / 'bert'}", "-o", path)
    inputs = {
        "input_ids": torch.tensor([[3, 9, 4, 0]]),
        "attention_mask": torch.tensor([[1, 1, 1, 0]]),
    }
    assert_close([depute.load(path)(**inputs)["logits"]], bert(**inputs).logits)


def test_run_in_python_and_without_it(model, capsys):
    expected, inputs = model[0](*model[1]), ("x.npy", "le shift é.npy", "3")
    shown = command(capsys, "run", "model.pte", *inputs, "-o", "python", "--json")
    assert shown["outputs"][0]["shape"] == [3, 2]
    native = subprocess.check_output(["depute-run", "model.pte", *inputs, "--output", "native"])
    assert native.startswith(b"output 0: float32[3, 2] ")
    np.savez("named.npz", shift=model[1][1], x=model[1][0])
    command(capsys, "run", "model.pte", "named.npz", "3", "-o", "named")
    for folder in ("python", "native", "named"):
        assert_close([np.load(f"{folder}/output_{i}.npy") for i in (0, 1)], expected)
    assert "output 1: int64[] 0" in command(capsys, "run", "model.pte")


def test_inspect_and_backends(model, capsys):
    text = command(capsys, "inspect", "model.pte")
    assert all(part in text for part in ("shift", "float32[3, 4]", "XnnpackBackend", "no rule"))
    (method,) = command(capsys, "inspect", "model.pte", "--json")["methods"]
    assert method["kernels"]["aten::cumsum.out"] == 1
    backends = {backend["name"]: backend for backend in command(capsys, "backends", "--json")}
    assert backends["xnnpack"]["available"] and backends["xnnpack"]["level"] == "native"
    assert "xnnpack (default)" in command(capsys, "backends")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export absent.pt2", "there is no file absent.pt2"),
        ("export x.npy", "is not a .pt2 file"),
        ("export my_model:absent", "has no function named absent"),
        ("export absent:build", "No module named 'absent'"),
        ("export my_model:build -p tpu", 'provides the backend "tpu"'),
        ("export my_model:build --strict", "aten.cumsum.default: xnnpack:"),
        ("export my_model:build -o absent/model.pte", "there is no folder absent"),
        ("run model.pte x.npy", "got 1 inputs, but it takes 3"),
        ("run model.pte x.npy x.npy 3", "input 1 (shift) is a tensor float32[3, 4]"),
        ("run model.pte my_model.py", "is not a whole .npy or .npz file"),
        ("run x.npy", 'where "ET12" was expected'),
        ("inspect my_model.py", 'where "ET12" was expected'),
    ],
)
def test_a_mistake_gets_one_message(model, capsys, words, message):
    printed = command(capsys, *words.split(), status=1)
    assert message in printed and "Traceback" not in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.pte x.npy", "got 1 inputs, but it takes 3"),
        ("model.pte x.npy x.npy 3", "input 1 (shift) is a tensor float32[3, 4]"),
        ("model.pte my_model.py x.npy 3", "it is not a .npy file"),
        ("model.pte --threads 0", '--threads cannot be "0"'),
        ("model.pte --plugin x.npy", "cannot load the plugin"),
        ("absent.pte", "No such file"),
    ],
)
def test_a_mistake_gets_one_message_from_depute_run(model, words, message):
    result = subprocess.run(["depute-run", *words.split()], capture_output=True, text=True)
    assert result.returncode == 1 and message in result.stderr


SOURCE = """
import torch

def build():
    return torch.nn.Bilinear(2, 2, {}).eval(), (torch.ones(1, 2), torch.ones(1, 2))
"""


def test_example_arrays_are_not_matched_against_their_names(command):
    Path("a.py").write_text(SOURCE.format(1))
    np.savez("in.npz", input2=np.ones((1, 2), "f"), x=np.ones((1, 2), "f"))
    assert '"input2" at position 0' in command(
        "export", "a.py:build", "--input", "in.npz", status=1
    )


def test_sources_with_one_short_name_are_benchmarked_apart(command):
    for size, name in enumerate("ab", 1):
        Path(f"{name}.py").write_text(SOURCE.format(size))
    words = "a.py:build", "b.py:build", "-p", "none", "--runs", 1, "--keep", "kept", "--json"
    assert len({row["name"] for row in command("bench", *words)["files"]}) == 2
    assert len(list(Path("kept").glob("*.pte"))) == 2


def test_run_does_not_write_over_its_model(command):
    assert "is the file to read" in command("run", "le modèle.pte", "-o", "le modèle.pte", status=1)
