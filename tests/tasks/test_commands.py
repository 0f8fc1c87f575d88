"""`depute export hf:`, `depute run` and `depute-run` with tasks."""

import json
import subprocess

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import depute
from depute.cli.main import main
from tests import RELEASED
from tests.helpers.builds import check
from tests.tasks.support import bert
from tests.tasks.test_images import CAT, PROCESSORS, ROCKET, vit


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        capsys.readouterr()
        found, printed = main(list(map(str, words))), capsys.readouterr()
        assert found == status, printed.err
        return json.loads(printed.out) if "--json" in words else "".join(printed)

    return run


def test_an_image_classifier_calibrated_on_a_folder(command, tmp_path):
    folder = vit(tmp_path / "vit", PROCESSORS["stretched"]())
    (tmp_path / "photos").mkdir()
    CAT.save("photos/cat.png"), ROCKET.save("photos/rocket.jpg")
    printed = command("export", "hf:vit", "--quantize", "int8", "--calibration", "photos")
    assert "gives transformers' answer from raw input, when its methods run in fp32" in printed
    best = hf.pipeline("image-classification", str(folder))(CAT)[0]
    score, label = command("run", "vit.pte", "photos/cat.png", "--top-k", 1).split()
    assert (label, float(score)) == (best["label"], pytest.approx(best["score"], abs=0.02))
    methods = {m["name"]: m for m in command("inspect", "vit.pte", "--json")["methods"]}
    assert [x["name"] for x in methods["forward"]["outputs"]] == ["logits"]
    assert "is no image" in command("run", "vit.pte", "vit/config.json", status=1)


def test_a_backend_with_static_shapes_gets_padded_text(command, tmp_path):
    folder = bert(tmp_path / "bert", hf.BertForSequenceClassification, num_labels=1)
    assert "mediatek" in command("export", "hf:bert", "-p", "mediatek", "--fp16", "--length", 24)
    assert depute.load("bert.pte").meta().inputs[0].min_shape == (1, 24)
    want = hf.pipeline("text-classification", str(folder))({"text": "a", "text_pair": "cat"})
    ((got,),) = command("run", "bert.pte", "a", "cat", "--json")["results"]
    assert got["score"] == pytest.approx(want["score"], abs=0.02)
    CAT.save("cat.png")
    assert "cat.png is not text" in command("run", "bert.pte", "cat.png", status=1)


def test_text_is_calibrated_on_the_lines_of_a_file(command, tmp_path):
    bert(tmp_path / "bert", hf.BertModel)
    (tmp_path / "lines.txt").write_text("the cat\r\n\r\na dog barks at the cat\r\n", "utf-8-sig")
    command("export", "hf:bert", "--quantize", "int8", "--calibration", "lines.txt", "--no-check")
    assert command("run", "bert.pte", "the cat").startswith("float32[16] ")


def test_a_model_with_no_task_is_only_its_own_forward_pass(command, tmp_path):
    folder = bert(tmp_path / "bert", hf.BertForQuestionAnswering)
    with pytest.raises(depute.ExportError, match="no task for BertForQuestionAnswering"):
        depute.tasks.export(folder)
    printed = command("export", "hf:bert", "-p", "cadence")
    assert "only the forward pass of BertForQuestionAnswering" in printed
    assert "nothing runs on cadence" in printed
    assert depute.load("bert.pte").meta().inputs[2].name == "token_type_ids"
    with pytest.raises(depute.LoadError, match="holds no task"):
        depute.pipeline("bert.pte")


@pytest.mark.parametrize(
    "edit, message",
    [
        (
            lambda weights: weights.update(head=torch.ones(2)),
            "1 weights that BertModel does not use",
        ),
        (lambda weights: weights.pop("embeddings.LayerNorm.bias"), "which would be random"),
    ],
)
def test_a_checkpoint_that_does_not_fit_its_class_is_refused(command, tmp_path, edit, message):
    path = bert(tmp_path / "bert", hf.BertModel) / "model.safetensors"
    edit(weights := {name: x.clone() for name, x in load_file(path).items()})
    save_file(weights, path)
    assert message in command("export", "hf:bert", status=1)


@pytest.mark.parametrize("words", [[], ["--raw"], ["--system", "Be brief."]])
def test_depute_run_prints_what_generate_does(command, words):
    words = [RELEASED / "llm_v1.pte", "--prompt", "Hello", "--max-tokens", 12, *words]
    want = command("generate", *words, "--json")["text"]
    assert want and check("depute-run", *words) == f"{want}\n".replace("\r", "\n")


def test_depute_run_refuses_a_trace_of_a_prompt(tmp_path):
    words = [
        "depute-run",
        RELEASED / "llm_v1.pte",
        "--prompt",
        "Hi",
        "--trace",
        tmp_path / "t.json",
    ]
    ran = subprocess.run(words, capture_output=True, text=True)
    assert ran.returncode == 1 and "no INPUT, --trace or --output" in ran.stderr
