"""Real models, and the manual's example."""

import subprocess
import sys

import pytest
import torch
import transformers as hf

from benchmarks import language
from depute import llm
from tests.helpers.manual import blocks

pytestmark = pytest.mark.slow

PROMPTS = ["The capital of France is", "def fibonacci(n):\n", "Über den Wolken, 雲の上で, " * 9]


@pytest.mark.parametrize("repo", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_greedy_text_is_transformers_own(repo, tmp_path):
    llm.export(repo, chunk=64, check=False).save(tmp_path / "model.pte")
    ours = llm.load(tmp_path / "model.pte")
    model = hf.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(repo)
    for prompt in PROMPTS:
        given = tokenizer(prompt, return_tensors="pt")
        made = model.generate(**given, max_new_tokens=64, do_sample=False, eos_token_id=None)
        expected = made[0, given.input_ids.shape[1] :].tolist()
        stream = ours.generate(prompt, max_tokens=64, ignore_stop=True)
        text = str(stream)
        assert stream.tokens == expected and len(expected) == 64
        assert text == tokenizer.decode(expected, skip_special_tokens=True).rstrip("\ufffd")


def test_the_manuals_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/language-models.md", "python")), {})
    printed = capsys.readouterr().out
    assert "Paris" in printed and "Rome" in printed


def test_a_billion_parameters_export_in_under_twice_their_memory(tmp_path):
    code = """
import resource, sys, transformers as hf, depute
config = hf.LlamaConfig(
    hidden_size=2048, intermediate_size=8192, num_hidden_layers=16, num_key_value_heads=8
)
model = hf.LlamaForCausalLM(config)
depute.llm.export(model, check=False).save(sys.argv[1])
print(model.num_parameters(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "large.pte"])
    (tmp_path / "large.pte").unlink()
    parameters, peak = map(int, printed.split())
    print(f"{peak / (4 * parameters):.2f} times the weights")
    assert parameters > 1e9 and peak < 2 * 4 * parameters


@pytest.mark.parametrize(
    ("repo", "settings", "most"),
    [
        ("openai-community/gpt2", {"quantize": "int8-dynamic"}, 1.02),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {"quantize": "int8-dynamic"}, 1.02),
        # llama.cpp's Q4_K_M has this size, and a perplexity of 16.04 for 15.04.
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            {"quantize": "8da4w", "size": 100.3},
            16.04 / 15.04,
        ),
    ],
)
def test_perplexity(repo, settings, most, tmp_path):
    ids = hf.AutoTokenizer.from_pretrained(repo)(language.public_domain_text()).input_ids
    llm.export(repo, context=512, chunk=256, **settings).save(path := tmp_path / "model.pte")
    model = hf.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)
    print(ours := language.perplexity(path, ids, 2), exact := language.float_perplexity(model, ids))
    assert ours <= most * exact and path.stat().st_size <= settings.get("size", 140) * 2**20
