"""Files with several methods, from the examples."""

import runpy
import subprocess
import wave

import numpy as np
import pytest
import transformers as hf

from tests import ROOT


def script(name):
    return runpy.run_path(str(ROOT / "examples" / name))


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
