"""Pretrained models, on photographs, sentences and speech that their export never saw."""

import functools
import importlib.util
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import transformers as hf
from scipy.signal import resample_poly

import depute
from benchmarks.language import public_domain_text
from tests import ROOT
from tests.helpers.builds import check
from tests.helpers.cross import make_sdk
from tests.helpers.manual import blocks
from tests.tasks.support import assert_answers
from tests.tasks.test_images import CAT, ROCKET

pytestmark = pytest.mark.slow
needs_timm = pytest.mark.skipif(not importlib.util.find_spec("timm"), reason="timm is absent")
SENTENCE = "The weather in London was cold, so we stayed at home and read a book."
MINILM, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def exported(name):
        path = tmp_path_factory.mktemp("task") / "model.pte"
        check("depute", "export", f"hf:{name}", "-o", path)
        return path

    return exported


def spoken(text, path):
    subprocess.run(["flite", "-voice", "slt", "-t", text, "-o", path], check=True)
    return soundfile.read(path, dtype="float32")[0]


@pytest.mark.parametrize(
    "name, inputs",
    [
        ("google/vit-base-patch16-224", [CAT, ROCKET]),
        pytest.param("timm/resnet18.a1_in1k", [CAT, ROCKET], marks=needs_timm),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", [{"text": "Who read?", "text_pair": SENTENCE}]),
        ("dslim/bert-base-NER", [SENTENCE, "Zoë Müller flew to 東京 with Lufthansa."]),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_classifiers(exported, name, inputs):
    ours = depute.pipeline(exported(name))
    assert_answers(ours(inputs), hf.pipeline(ours.task, name)(inputs))


@needs_timm
def test_detection(exported):
    name = "facebook/detr-resnet-50"
    got, want = depute.pipeline(exported(name))(CAT), hf.pipeline("object-detection", name)(CAT)
    assert "cat" in [x["label"] for x in got]
    for a, b in zip(got, want, strict=True):
        assert a.pop("box") == pytest.approx(b.pop("box"), abs=1)
    assert_answers(got, want)


def test_embeddings(exported):
    name = "facebook/dinov2-small"
    (want,) = hf.pipeline("image-feature-extraction", name)(CAT, pool=True)
    assert_answers(depute.pipeline(exported(name))(CAT), np.array(want))
    mean = np.mean(hf.pipeline("feature-extraction", MINILM)(SENTENCE)[0], 0)
    assert_answers(depute.pipeline(exported(MINILM)).encode(SENTENCE), mean / np.linalg.norm(mean))


@pytest.mark.parametrize("beams", [1, 4])
def test_translation(exported, beams):
    name, text = "google-t5/t5-small", "translate English to German: The weather is nice today."
    tokenizer, model = (
        kind.from_pretrained(name) for kind in (hf.AutoTokenizer, hf.AutoModelForSeq2SeqLM)
    )
    (tokens,) = model.generate(
        **tokenizer(text, return_tensors="pt"), max_new_tokens=256, num_beams=beams
    )
    got = depute.pipeline(exported(name))(text, num_beams=beams)
    assert got == tokenizer.decode(tokens, skip_special_tokens=True) and "Wetter" in got


@pytest.mark.parametrize("name", [WHISPER, "facebook/wav2vec2-base-960h"])
def test_speech_in_any_usual_wav_file(exported, name, tmp_path):
    ours, samples = depute.pipeline(exported(name)), spoken(SENTENCE, path := tmp_path / "a.wav")
    want = hf.pipeline("automatic-speech-recognition", name)(samples)
    assert ours(path) == want and "london" in want["text"].lower()
    for rate, width, channels in [(44100, "PCM_16", 2), (48000, "PCM_24", 1), (22050, "FLOAT", 2)]:
        soundfile.write(
            path, resample_poly(samples, rate, 16000)[:, None].repeat(channels, 1), rate, width
        )
        assert ours(path) == want


@pytest.mark.parametrize(
    "letters, settings",
    [(200, {}), (1300, {"num_beams": 1}), (200, {"language": "english", "task": "translate"})],
)
def test_whisper_with_timestamps_and_long_audio(exported, tmp_path, letters, settings):
    samples = spoken(public_domain_text()[:letters].replace("\n", " "), tmp_path / "a.wav")
    got, want = (
        each(samples, return_timestamps=True, generate_kwargs=dict(settings))
        for each in (
            depute.pipeline(exported(WHISPER)),
            hf.pipeline("automatic-speech-recognition", WHISPER),
        )
    )
    assert got == want and len(want["chunks"]) > letters // 300


def test_the_manuals_examples(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spoken(SENTENCE, "meeting.wav")
    (
        Path("speech.pte").symlink_to(exported(WHISPER)),
        Path("embedder.pte").symlink_to(exported(MINILM)),
    )
    exec("\n".join(blocks("docs/tasks.md", "python")), {})
    assert "London" in check("depute", "run", "speech.pte", "meeting.wav", "--timestamps")


def test_programs_in_c_and_java_on_the_sdk_alone(exported, tmp_path):
    sdk, examples = make_sdk(tmp_path, "host"), ROOT / "examples/tasks"
    spoken("What is the capital of France?", sound := tmp_path / "a.wav")
    files = (
        exported(WHISPER),
        sound,
        exported(MINILM),
        exported("HuggingFaceTB/SmolLM2-135M-Instruct"),
    )
    heard = depute.pipeline(files[0])(sound)["text"]
    chat = depute.llm.load(files[3]).chat()
    replies = [str(chat.send(text, max_tokens=24)) for text in (heard, "Say that again.")]
    want = (
        f"heard:{heard}\nembedding: 384 numbers, from {depute.pipeline(files[2])(heard)[0]:.4f}\n"
    )
    want += "".join(f"reply: {reply}\n" for reply in replies)
    assert "Paris" in want

    links = f"-L{sdk}/lib", f"-Wl,-rpath,{sdk}/lib", "-ldepute"
    check("cc", f"-I{sdk}/include", examples / "tasks.c", *links, "-lsndfile", "-o", tmp_path / "c")
    assert check(tmp_path / "c", *files) == want
    (tmp_path / "main.cpp").write_text(*blocks("docs/tasks.md", "cpp"))
    check("c++", "-std=c++17", f"-I{sdk}/include", "main.cpp", *links, "-o", "cpp", cwd=tmp_path)
    assert check(tmp_path / "cpp", files[2]).split() == ["384"]
    check("make", "jar", cwd=ROOT)
    java = (
        "java",
        "-Xcheck:jni",
        "-XX:+AllowUserSignalHandlers",
        f"-Djava.library.path={sdk}/lib",
        "-cp",
        ROOT / f"dist/depute-{depute.__version__}.jar",
    )
    assert check(*java, examples / "Tasks.java", *files) == want


def test_whisper_uses_the_language_that_it_was_saved_with(tmp_path):
    model = hf.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    model.generation_config.language = "german"
    for part in (model, hf.AutoProcessor.from_pretrained(WHISPER)):
        part.save_pretrained(tmp_path)
    ours = depute.pipeline(depute.tasks.export(tmp_path).buffer)
    sound, settings = spoken(SENTENCE, tmp_path / "a.wav"), {"max_new_tokens": 12}
    want = hf.pipeline("automatic-speech-recognition", str(tmp_path))(
        sound, generate_kwargs=settings
    )
    assert ours(sound, max_new_tokens=12) == want != ours(sound, max_new_tokens=12, language="en")
