"""SmolLM2-135M against llama.cpp: prefill, decode, perplexity, export time and memory.

llama.cpp's programs are taken from PATH. Use a build for this processor: conda-forge's has no AVX.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import depute
from benchmarks import llama_cpp, peak
from benchmarks.report import markdown
from benchmarks.worker import memory_mib

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each depute scheme, and the llama.cpp format with the same weight width.
WIDTHS = {"int8-dynamic": "Q8_0", "8da4w": "Q4_0"}
PROMPTS, GENERATED = [128, 1024], 128
CHUNK, CHUNKS = 512, 12


def rates(path: Path, threads: int) -> dict[str, Any]:
    """Measure as llama-bench does: from an empty cache, after a warm-up, the best of two runs."""
    load = depute.llm.load
    depute.plugins.installed()
    before = memory_mib("VmRSS")
    model, random = load(path, threads=threads), np.random.default_rng(0)

    def stats(length: int, count: int) -> Any:
        prompt = random.integers(1000, 20000, length).tolist()
        stream = model.generate(prompt, max_tokens=count, ignore_stop=True)
        str(stream)
        return stream.stats

    stats(model.context - 2, 2)  # A warm-up, which also touches the whole KV cache.
    found = [max(stats(n, 1).prompt_tokens_per_second for _ in range(2)) for n in PROMPTS]
    found.append(max(stats(1, GENERATED + 1).tokens_per_second for _ in range(2)))
    return {"rates": found, "mib": memory_mib("VmHWM") - before}


def perplexity(path: Path, ids: list[int], threads: int) -> float:
    """Return the perplexity over the second half of each chunk, as llama-perplexity does."""
    module, half, losses = depute.load(path, threads=threads), CHUNK // 2, []
    for tokens in np.array(ids[: CHUNK * CHUNKS]).reshape(CHUNKS, 1, CHUNK):
        module.run(tokens[:, :half], np.arange(half))
        for at in range(half, CHUNK - 1):
            [scores] = module.run(tokens[:, at : at + 1], np.array([at]))
            scores -= scores.max()
            losses.append(np.log(np.exp(scores).sum()) - scores[tokens[0, at + 1]])
    return float(np.exp(np.mean(losses)))


def public_domain_text() -> str:
    """The Acts of the Apostles in the King James Version, from Debian's bible-kjv."""
    verses = subprocess.check_output(["bible", "-l100000", "Acts1:1-Acts9:43"], text=True)
    return re.sub(r"(?m)^ +\d+ ", "", verses)


def _prepare(folder: Path, threads: int) -> tuple[list[int], float]:
    """Write the text and llama.cpp's model. Return the token ids and their perplexity in fp32."""
    import torch
    import transformers as hf

    torch.set_num_threads(threads)
    model = hf.AutoModelForCausalLM.from_pretrained(REPO, dtype=torch.float32)
    tokenizer, text = hf.AutoTokenizer.from_pretrained(REPO), public_domain_text()
    (folder / "text.txt").write_text(text)
    if llama_cpp.available():
        llama_cpp.write(model, tokenizer, folder / "model.gguf")
    ids, half = tokenizer(text).input_ids, CHUNK // 2
    tokens = torch.tensor(ids[: CHUNK * CHUNKS]).view(CHUNKS, CHUNK)
    with torch.no_grad():
        scores = model(tokens, logits_to_keep=half, use_cache=False).logits[:, :-1].flatten(0, 1)
    loss = torch.nn.functional.cross_entropy(scores, tokens[:, half + 1 :].flatten())
    return ids, float(loss.exp())


def _measure(
    folder: Path, scheme: str, ids: list[int], threads: int, rounds: int
) -> list[list[str]]:
    ours, start = folder / f"{scheme}.pte", time.perf_counter()
    export = [sys.executable, "-m", "depute", "export", f"hf:{REPO}", "--quantize", scheme]
    subprocess.run([*export, "-o", ours], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    theirs = llama_cpp.available() and llama_cpp.quantize(folder / "model.gguf", WIDTHS[scheme])
    worker = [sys.executable, "-m", "benchmarks.language", f"--threads={threads}", f"--time={ours}"]
    our_runs, their_runs = [], []
    for _ in range(rounds):
        our_runs.append(json.loads(subprocess.check_output(worker)))
        if theirs:
            their_runs.append(llama_cpp.rates(theirs, threads, PROMPTS, GENERATED))
    bandwidth = peak.measure(threads).gbps

    def row(name: str, path: Path, runs: list[list[float]], quality: float) -> list[str]:
        medians, size = list(map(statistics.median, zip(*runs, strict=True))), path.stat().st_size
        share = f"{medians[-1] * size / 1e9 / bandwidth:.0%} of {bandwidth:.0f} GB/s"
        speeds = [f"{median:.0f}" for median in medians]
        return [name, *speeds, share, f"{quality:.2f}", f"{size / 2**20:.0f}"]

    our_rates = [run["rates"] for run in our_runs]
    rows = [row(f"depute {scheme}", ours, our_rates, perplexity(ours, ids, threads))]
    rows[0] += [f"{our_runs[0]['mib']:.0f}", f"{seconds:.0f}"]
    if theirs:
        quality = llama_cpp.perplexity(theirs, folder / "text.txt", CHUNK, CHUNKS, threads)
        rows.append([*row(f"llama.cpp {WIDTHS[scheme]}", theirs, their_runs, quality), "-", "-"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--time", type=Path, metavar="FILE", help="time only this .pte file")
    settings = parser.parse_args()
    if settings.time:
        return print(json.dumps(rates(settings.time, settings.threads)))
    rates_header = [*(f"prefill {length}" for length in PROMPTS), "decode", "decode's bandwidth"]
    rows = [["tokens/s", *rates_header, "perplexity", "file, MiB", "memory, MiB", "export, s"]]
    with tempfile.TemporaryDirectory() as folder:
        ids, exact = _prepare(Path(folder), settings.threads)
        for scheme in WIDTHS:
            rows += _measure(Path(folder), scheme, ids, settings.threads, settings.rounds)
    print(f"{markdown(rows)}\n\nPerplexity in fp32: {exact:.2f}")
    if not llama_cpp.available():
        print("llama.cpp's programs are not on PATH, so it has no rows.")


if __name__ == "__main__":
    main()
