"""SmolLM2-135M against llama.cpp: prefill, decode, perplexity, export time and memory.

With --billion, a seeded model of a billion parameters takes its place.

llama.cpp's programs are taken from PATH. Use a build for this processor, such as Debian's.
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
# The options of each export, and the llama.cpp format of the same size.
FORMATS = {"int8-dynamic": "Q8_0", "8da4w": "Q4_0", "8da4w --size 100.3": "Q4_K_M"}
PROMPTS, GENERATED, DEPTH = [128, 1024], 128, 2000
CHUNK, CHUNKS = 512, 12
# The default prefill chunk size: the most tokens that an exported model takes in one call.
PREFILL = 128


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
    found.append(max(stats(DEPTH, GENERATED // 4 + 1).tokens_per_second for _ in range(2)))
    return {"rates": found, "mib": memory_mib("VmHWM") - before}


def perplexity(path: Path, ids: list[int], threads: int) -> float:
    """Return the perplexity over the second half of each chunk, as llama-perplexity does."""
    module, half, losses = depute.load(path, threads=threads), CHUNK // 2, []
    for tokens in np.array(ids[: CHUNK * CHUNKS]).reshape(CHUNKS, 1, CHUNK):
        for positions in np.arange(half).reshape(-1, PREFILL):
            module.run(tokens[:, positions], positions)
        for at in range(half, CHUNK - 1):
            [scores] = module.run(tokens[:, at : at + 1], np.array([at]))
            scores -= scores.max()
            losses.append(np.log(np.exp(scores).sum()) - scores[tokens[0, at + 1]])
    return float(np.exp(np.mean(losses)))


def float_perplexity(model: Any, ids: list[int]) -> float:
    """Return what `perplexity` measures, but for an unexported `transformers` model."""
    import torch

    tokens, half = torch.tensor(ids[: CHUNK * CHUNKS]).view(CHUNKS, CHUNK), CHUNK // 2
    with torch.no_grad():
        scores = model(tokens, logits_to_keep=half, use_cache=False).logits[:, :-1].flatten(0, 1)
    return float(torch.nn.functional.cross_entropy(scores, tokens[:, half + 1 :].flatten()).exp())


def public_domain_text() -> str:
    """The Acts of the Apostles in the King James Version, from Debian's bible-kjv."""
    verses = subprocess.check_output(["bible", "-l100000", "Acts1:1-Acts9:43"], text=True)
    return re.sub(r"(?m)^ +\d+ ", "", verses)


def _save_a_billion(folder: Path) -> str:
    """Save a seeded Llama with the sizes of Llama 3.2 1B, and SmolLM2's tokenizer."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    config = hf.AutoConfig.from_pretrained(
        REPO, **sizes, num_attention_heads=32, num_key_value_heads=8, initializer_range=0.005
    )
    hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(REPO).save_pretrained(folder)
    return str(folder)


def _prepare(source: str, folder: Path, threads: int) -> tuple[list[int], float]:
    """Write the text and the GGUF model. Return the text's token ids, and KV bytes per token."""
    import torch
    import transformers as hf

    torch.set_num_threads(threads)
    model = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(source)
    text, config = public_domain_text(), model.config
    (folder / "text.txt").write_text(text)
    if llama_cpp.available():
        llama_cpp.write(model, tokenizer, folder / "model.gguf")
    cache_bytes = 8 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    if source != REPO:
        return [], cache_bytes
    ids = tokenizer(text).input_ids
    print(f"Perplexity in fp32: {float_perplexity(model, ids):.2f}\n")
    return ids, cache_bytes


def _measure(
    source: str, folder: Path, scheme: str, ids: list[int], cache_bytes: float, settings: Any
) -> list[list[str]]:
    """Return one scheme's rows. `ids` is empty for random weights, which get no perplexity."""
    ours, threads, start = folder / "model.pte", settings.threads, time.perf_counter()
    export = [sys.executable, "-m", "depute", "export", f"hf:{source}", "--quantize"]
    export += scheme.split()
    if not ids:
        (folder / "short.txt").write_text(public_domain_text()[:1500])
        export += ["--no-check", "--min-snr", "0", "--calibration", str(folder / "short.txt")]
    subprocess.run([*export, "-o", ours], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    theirs = llama_cpp.available() and llama_cpp.quantize(folder / "model.gguf", FORMATS[scheme])
    worker = [sys.executable, "-m", "benchmarks.language", f"--threads={threads}", f"--time={ours}"]
    our_runs, their_runs = [], []
    for _ in range(settings.rounds):
        our_runs.append(json.loads(subprocess.check_output(worker)))
        if theirs:
            deep = llama_cpp.rates(theirs, threads, [0], GENERATED // 4, DEPTH)
            their_runs.append(llama_cpp.rates(theirs, threads, PROMPTS, GENERATED) + deep)
    bandwidth = peak.measure(threads).gbps

    def row(
        name: str, path: Path, runs: list[list[float]], cached: float, quality: float
    ) -> list[str]:
        medians, size = list(map(statistics.median, zip(*runs, strict=True))), path.stat().st_size
        read = (medians[-2] * size, medians[-1] * (size + DEPTH * cached))
        share = (
            f"{' and '.join(f'{x / 1e9 / bandwidth:.0%}' for x in read)} of {bandwidth:.0f} GB/s"
        )
        speeds = [f"{median:.{int(median < 100)}f}" for median in medians]
        return [name, *speeds, share, f"{quality:.2f}" if ids else "-", f"{size / 2**20:.1f}"]

    our_rates = [run["rates"] for run in our_runs]
    quality = len(ids) and perplexity(ours, ids, threads)
    rows = [row(f"depute {scheme}", ours, our_rates, cache_bytes, quality)]
    rows[0] += [f"{our_runs[0]['mib']:.0f}", f"{seconds:.0f}"]
    if theirs:
        quality = len(ids) and llama_cpp.perplexity(
            theirs, folder / "text.txt", CHUNK, CHUNKS, threads
        )
        # llama.cpp's KV cache is in fp16, so it has half as many bytes per token.
        rows.append(
            [
                *row(f"llama.cpp {FORMATS[scheme]}", theirs, their_runs, cache_bytes / 2, quality),
                "-",
                "-",
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--billion", action="store_true")
    parser.add_argument("--time", type=Path, metavar="FILE", help="time only this .pte file")
    settings = parser.parse_args()
    if settings.time:
        return print(json.dumps(rates(settings.time, settings.threads)))
    rates_header = [
        *(f"prefill {length}" for length in PROMPTS),
        "decode",
        f"at {DEPTH}",
        "their bandwidth",
    ]
    rows = [["tokens/s", *rates_header, "perplexity", "file, MiB", "memory, MiB", "export, s"]]
    with tempfile.TemporaryDirectory() as folder:
        source = _save_a_billion(Path(folder, "model")) if settings.billion else REPO
        prepared = _prepare(source, Path(folder), settings.threads)
        for scheme in list(FORMATS)[: 2 if settings.billion else None]:
            rows += _measure(source, Path(folder), scheme, *prepared, settings)
    print(markdown(rows))
    if not llama_cpp.available():
        print("llama.cpp's programs are not on PATH, so it has no rows.")


if __name__ == "__main__":
    main()
