"""Times depute's tokenizer against `tokenizers`, and its Whisper against CTranslate2's.

Usage: python -m benchmarks.tasks
"""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import soundfile
import transformers as hf

import depute
from benchmarks.language import public_domain_text
from depute import _native

TOKENIZERS = (
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
)
WHISPER, ROUNDS = "openai/whisper-tiny", 7


def race(title: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> None:
    def milliseconds(run: Callable[[], Any]) -> float:
        # The other engine's idle threads must have stopped spinning.
        time.sleep(0.3)
        start = time.perf_counter()
        run()
        return 1e3 * (time.perf_counter() - start)

    rounds = [(milliseconds(ours), milliseconds(theirs)) for _ in range(ROUNDS)]
    a, b = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {title} | {a:.0f} ms | {b:.0f} ms | {a / b:.2f} |", flush=True)


def tokenize(name: str) -> None:
    text = (public_domain_text() * 40)[: 2**20]
    theirs = hf.AutoTokenizer.from_pretrained(name).backend_tokenizer
    ours = _native.Tokenizer(theirs.to_str(), "{}")
    assert ours.encode(text, 0) == theirs.encode(text).ids
    race(
        f"{name}, {len(text) / 2**20:.1f} MiB of text",
        lambda: ours.encode(text, 0),
        lambda: theirs.encode(text).ids,
    )


def transcribe(folder: Path) -> None:
    """Time both engines end to end, from audio samples to text."""
    import ctranslate2

    verses = public_domain_text()[:700].replace("\n", " ")
    subprocess.run(["flite", "-voice", "slt", "-t", verses, "-o", folder / "a.wav"], check=True)
    samples = soundfile.read(folder / "a.wav", dtype="float32")[0][: 30 * 16000]
    threads, processor = len(os.sched_getaffinity(0)), hf.AutoProcessor.from_pretrained(WHISPER)
    ours = depute.pipeline(depute.tasks.export(WHISPER).buffer, threads=threads)
    converted = ctranslate2.converters.TransformersConverter(WHISPER).convert(str(folder / "peer"))
    peer = ctranslate2.models.Whisper(converted, compute_type="float32", intra_threads=threads)
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def theirs(beams: int) -> str:
        features = processor(samples, sampling_rate=16000, return_tensors="np").input_features
        given = ctranslate2.StorageView.from_array(features.copy())
        (found,) = peer.generate(given, [prompt], beam_size=beams)
        return str(processor.decode(found.sequences_ids[0], skip_special_tokens=True))

    def compare(beams: int) -> None:
        def mine() -> str:
            return str(ours(samples, language="en", num_beams=beams)["text"])

        words = f"{len(mine().split())} and {len(theirs(beams).split())} words"
        race(f"whisper-tiny, 30 s, beams: {beams} ({words})", mine, lambda: theirs(beams))

    compare(1)
    compare(5)


def main() -> None:
    print("| Work | depute | Peer | Ratio |\n|---|--:|--:|--:|")
    for name in TOKENIZERS:
        tokenize(name)
    with tempfile.TemporaryDirectory() as folder:
        transcribe(Path(folder))


if __name__ == "__main__":
    main()
