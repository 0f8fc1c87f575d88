"""A tiny CTC model, and sound files as people save them. test_pretrained.py has Whisper."""

import json

import numpy as np
import pytest
import soundfile
import transformers as hf

import depute
from tests.tasks.support import SIZES, saved


def chord(rate):
    time = np.arange(rate) / rate
    tones = sum(np.sin(2 * np.pi * pitch * time * (1 + time)) for pitch in (170, 610, 1130))
    return np.float32(tones * np.sin(np.pi * time) ** 2 / 4)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ctc")
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABC"]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    layers = {"conv_dim": [8, 8], "conv_kernel": [10, 160], "conv_stride": [5, 140]}
    config = hf.Wav2Vec2Config(
        vocab_size=8, num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2, **layers, **SIZES
    )
    companions = hf.Wav2Vec2CTCTokenizer(folder / "vocab.json"), hf.Wav2Vec2FeatureExtractor()
    saved(folder, hf.Wav2Vec2ForCTC, config, *companions)
    ours = depute.pipeline(depute.tasks.export(folder, length=(1, 3)).buffer)
    return ours, hf.pipeline("automatic-speech-recognition", str(folder))(chord(16000))


@pytest.mark.parametrize(
    "rate, width, channels",
    [(16000, "FLOAT", 1), (44100, "PCM_16", 2), (48000, "PCM_24", 6), (8000, "PCM_32", 1)],
)
def test_any_usual_wav_file_gives_the_same_text(both, tmp_path, rate, width, channels):
    ours, want = both
    soundfile.write(
        path := tmp_path / "a.wav", chord(rate)[:, None].repeat(channels, 1), rate, width
    )
    assert len(set(want["text"])) > 2
    assert (
        ours(path)
        == ours(path.read_bytes())
        == ours({"raw": chord(rate), "sampling_rate": rate})
        == want
    )


@pytest.mark.parametrize(
    "sound, message",
    [
        (np.zeros(0, np.float32), "the audio is empty"),
        (np.zeros(64000, np.float32), "lasts 4(.0)? seconds, but the file takes from 0.1 to 3"),
        (np.full(16000, np.nan), "not finite"),
        (np.zeros(16000, np.int16), "floats from -1 to 1"),
        (__file__, "is not audio"),
        ("absent.wav", "cannot read absent.wav"),
    ],
    ids=lambda x: x[-20:] if isinstance(x, str) else "",
)
def test_a_wrong_input_names_its_cause(both, sound, message):
    with pytest.raises(depute.InputError, match=message):
        both[0](sound)
