"""Files with several methods, from the examples."""

import runpy
import subprocess
import wave

import numpy as np
import pytest
import torch
import transformers as hf

from tests import ROOT


def script(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_llava(tmp_path, capsys):
    exporter, path = script("llava/export_model.py"), str(tmp_path / "llava.pte")
    exporter["main"](path)
    model, answers = exporter["tiny_llava"](), []
    for image in torch.randn(2, 1, 1, 3, 32, 32)[:, 0] * 3:
        np.save(tmp_path / "image.npy", image)
        capsys.readouterr()
        script("llava/answer.py")["main"](path, str(tmp_path / "image.npy"), "5", "6")
        answers.append(list(map(int, capsys.readouterr().out.split())))
        prompt = torch.tensor([[99] * 16 + [5, 6]])
        expected = model.generate(input_ids=prompt, pixel_values=image, max_new_tokens=12)[0, 18:]
        assert answers[-1] == [token for token in expected.tolist() if token != 2]
    assert answers[0] != answers[1]


@pytest.mark.slow
def test_whisper(tmp_path, capsys):
    said, sound, path = "The weather is very nice today.", tmp_path / "said.wav", tmp_path / "w.pte"
    subprocess.run(["flite", "-voice", "slt", "-t", said, "-o", sound], check=True)
    script("whisper/export_model.py")["main"](str(path))
    capsys.readouterr()
    script("whisper/transcribe.py")["main"](str(path), str(sound))
    heard = capsys.readouterr().out.strip()

    processor = hf.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    with wave.open(str(sound)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
    features = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    tokens = model.generate(features, language="en", task="transcribe")[0]
    assert heard == processor.decode(tokens, skip_special_tokens=True).strip()
    assert "weather is very nice" in heard
