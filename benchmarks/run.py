"""Compare depute with other engines. Each has its own process, and all share the same cores."""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

from benchmarks import int8, peak, report
from benchmarks.app_workloads import APP_WORKLOADS
from benchmarks.engines import ENGINES
from benchmarks.report import Results
from benchmarks.variants import VARIANTS
from benchmarks.workloads import WORKLOADS

ROWS = [*WORKLOADS, *APP_WORKLOADS, *int8.ROWS]


class Worker:
    """An engine's process. It is paused between requests, so its idle threads cannot spin."""

    def __init__(self, words: list[str], log: IO[str], environment: dict[str, str]) -> None:
        command = [sys.executable, "-m", "benchmarks.worker", *words]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=os.environ | environment
        )

    def ask(self, line: str | None = None) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        if line and self.process.poll() is None:
            print(line, file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        self.process.send_signal(signal.SIGSTOP)
        return dict(json.loads(reply)) if reply else {"failed": "it stopped; see the log"}

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def read_into_cache(path: Path) -> None:
    """Read the file into the page cache, so that loading it does not time the disk."""
    if path.exists():
        path.read_bytes()


def hide_avx512(folder: Path) -> dict[str, str]:
    """Return the environment in which a process sees only AVX2."""
    library, source = folder.resolve() / "hide_avx512.so", Path(__file__).with_name("hide_avx512.c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", library], check=True)
    return {"LD_PRELOAD": str(library), "DEPUTE_ISA": "avx2"}


def measure(name: str, folder: Path, settings: argparse.Namespace, log: IO[str]) -> Results:
    engines = [e for e in settings.engines if name not in int8.ROWS or e in int8.EXPORTERS]
    if missing := [engine for engine in engines if not (folder / f"{engine}.json").exists()]:
        folder.mkdir(parents=True, exist_ok=True)
        prepare = [sys.executable, "-m", "benchmarks.prepare", str(folder), name, *missing]
        subprocess.run(prepare, stdout=log, stderr=log, check=True)
    results: Results = {}
    workers: dict[str, Worker] = {}
    times: dict[str, list[float]] = {}
    starts: dict[str, list[dict[str, Any]]] = {}
    for engine in engines:
        noted = folder / f"{engine}.json"
        results[engine] = json.loads(noted.read_text()) if noted.exists() else {"failed": "died"}
    try:
        for iteration in range(settings.loads):
            for engine in (engine for engine in engines if "failed" not in results[engine]):
                if iteration and ENGINES[engine].exporter is None:
                    continue
                if iteration:
                    workers[engine].close()
                read_into_cache(folder / f"{engine}.model")
                words = [str(folder), name, engine, str(settings.threads)]
                workers[engine] = Worker(words, log, settings.environment)
                starts.setdefault(engine, []).append(workers[engine].ask())
                results[engine] |= starts[engine][-1]
        for iteration in range(settings.rounds):
            order = list(workers)[:: 1 if iteration % 2 else -1]
            for engine in (engine for engine in order if "failed" not in results[engine]):
                results[engine] |= workers[engine].ask(str(settings.seconds))
                times.setdefault(engine, []).extend(results[engine].pop("times", ()))
    finally:
        for worker in workers.values():
            worker.close()
    for engine, samples in times.items():
        for key in ("load_ms", "first_run_ms"):
            results[engine][key] = statistics.median(start[key] for start in starts[engine])
        if samples:
            results[engine]["latency_ms"] = statistics.median(samples)
        if ENGINES[engine].exporter is None:
            results[engine].pop("load_ms", None)  # In eager mode, "loading" only built the model.
    if "latency_ms" in (ours := results.get("depute", {})) and name not in int8.ROWS:
        ours["gflops"] = int((folder / "flop").read_text()) / ours["latency_ms"] / 1e6
        ours["peak_gflops"] = peak.measure(settings.threads, settings.avx2).gflops
    return results


def main() -> int:
    known = [*ROWS, *VARIANTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(known))
    parser.add_argument("--variants", action="store_true", help="other batches and sizes instead")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--avx2", action="store_true", help="hides AVX-512 from every engine")
    parser.add_argument("--loads", type=int, default=3, help="processes whose load is timed")
    parser.add_argument("--rounds", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=0.2, help="per engine, per round")
    parser.add_argument("--output", type=Path, default=Path("build/bench.json"))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keeps exports, or reuses them")
    settings = parser.parse_args()
    if unknown := set(settings.workloads) - set(known):
        parser.error(f"there is no workload {', '.join(unknown)}; choose from {', '.join(known)}")
    # ExecuTorch's exporter needs flatc, which is installed beside the Python interpreter.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Virtual cores differ in speed from one moment to the next, so all engines get the same ones.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: settings.threads])
    settings.output.parent.mkdir(parents=True, exist_ok=True)
    settings.environment = hide_avx512(settings.output.parent) if settings.avx2 else {}

    results = {}
    with settings.output.with_suffix(".log").open("w") as log:
        for name in settings.workloads or (VARIANTS if settings.variants else ROWS):
            print(f"{name} ...", file=sys.stderr)
            with tempfile.TemporaryDirectory() as temporary:
                folder = (settings.keep or Path(temporary)) / name
                results[name] = measure(name, folder, settings, log)
            settings.output.write_text(json.dumps(results, indent=1))
    print(f"{settings.threads} threads. Details are in {settings.output} and the log beside it.")
    print(report.text(results))
    report.plot(results, settings.output.with_suffix(".svg"))
    failures = [(n, e) for n in results for e in results[n] if "failed" in results[n][e]]
    for name, engine in failures:
        print(f"\n{name} on {engine}: {results[name][engine]['failed']}")
    return any(engine == "depute" for _, engine in failures)


if __name__ == "__main__":
    sys.exit(main())
