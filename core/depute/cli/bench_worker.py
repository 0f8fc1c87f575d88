"""Measures one file for `depute bench`, in a fresh process so that peak memory is accurate."""

import ctypes
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import depute
from depute.cli.run import choose_inputs
from depute.devtools.profile import percentiles

_MIN_RUNS, _MAX_RUNS, _SECONDS = 10, 10_000, 1.0
_PROMPT_TOKENS, _NEW_TOKENS = 64, 64


def _peak_bytes() -> int:
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS is nine words long, and the second is the peak working set.
        counters, this_process = (ctypes.c_size_t * 9)(), ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[1]
    import resource

    # Prefer /proc, because Linux's getrusage also counts the parent's memory from before exec.
    if (status := Path("/proc/self/status")).exists():
        for line in status.read_text().splitlines():
            if line.startswith("VmHWM:"):
                return 1024 * int(line.split()[1])
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _latency(module: Any, path: Path, method: str, runs: int | None) -> dict[str, Any]:
    beside = path.with_suffix(".npz")
    inputs = choose_inputs(module, method, [str(beside)] if beside.is_file() else [])

    def once() -> float:
        start = time.perf_counter()
        module.run(*inputs, method=method)
        return 1e3 * (time.perf_counter() - start)

    first, end = once(), time.perf_counter() + _SECONDS
    times = [once() for _ in range(runs or _MIN_RUNS)]
    while not runs and len(times) < _MAX_RUNS and time.perf_counter() < end:
        times.append(once())
    return {"first_run_ms": first, "runs": len(times), **percentiles(times)}


def _tokens(module: Any) -> dict[str, Any]:
    from depute import llm

    half = max(1, int(module.run(method="get_max_context_len")[0]) // 2)
    prompt, model = [1] * min(_PROMPT_TOKENS, half), llm.load(module)
    stream = model.generate(prompt, max_tokens=min(_NEW_TOKENS, half), ignore_stop=True)
    for _ in stream:
        pass
    rates = {k: getattr(stream.stats, k) for k in ("prompt_tokens_per_second", "tokens_per_second")}
    return {"first_run_ms": stream.stats.first_token_ms, **rates}


def measure(file: str, method: str, runs: int | None, threads: int | None) -> dict[str, Any]:
    path, load = Path(file), depute.load  # The lazy import happens here, outside the timing.
    weights = path.with_suffix(".ptd")
    start = time.perf_counter()
    module = load(path, threads=threads, weights=weights if weights.is_file() else None)
    load_ms = 1e3 * (time.perf_counter() - start)
    is_language_model = "get_max_context_len" in module.methods
    found = _tokens(module) if is_language_model else _latency(module, path, method, runs)
    return {"load_ms": load_ms, **found, "peak_bytes": _peak_bytes()}


if __name__ == "__main__":
    # Send stdout to stderr, so that a backend's output cannot corrupt the JSON result.
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        try:
            json.dump(measure(**json.loads(sys.argv[1])), answer)
        except depute.Error as error:
            json.dump({"error": str(error)}, answer)
