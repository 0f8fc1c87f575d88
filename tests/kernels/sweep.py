"""Sweeps PyTorch's OpInfo database, in a process that may crash, and writes docs/operators.md.

    python -m tests.kernels.sweep [--unpassed] [--docs] [PATTERN ...]

Outcomes are kept in build/opinfo.json, so that only some need to be run again.
"""

import argparse
import fnmatch
import json
import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

from tests import ROOT
from tests.kernels import opinfo

DTYPES = ("float32", "int64")
CONFIGURATIONS = {"portable": [], "xnnpack": ["xnnpack"]}
SAMPLES = 24
SECONDS_PER_ENTRY = 600
ACCEPTABLE = ("passed", "refused", "uncaptured")

# Factorizations, solvers, special.* and sparse ops. They must still pass or be refused.
_UNCOUNTED = """
    special.* sparse.* to_sparse *cholesky* geqrf ormqr lu lu_* qr *svd* pca_lowrank pinverse logdet
    triangular_solve linalg.cond linalg.*det linalg.eig* linalg.householder_product linalg.*inv*
    linalg.ldl_* linalg.lstsq* linalg.lu* linalg.matrix_rank* linalg.qr linalg.*solve* norm.nuc
"""


def is_counted(name):
    return not any(fnmatch.fnmatch(name, pattern) for pattern in _UNCOUNTED.split())


def entries(dtypes=DTYPES):
    return [
        (name, dtype)
        for name, op in opinfo.database().items()
        for dtype in dtypes
        if op.supports_dtype(getattr(torch, dtype), "cpu")
    ]


def _check_in_time(*args):
    signal.alarm(SECONDS_PER_ENTRY)
    try:
        return opinfo.check(*args)
    finally:
        signal.alarm(0)


class Worker:
    """Checks entries in another process, which is replaced if it dies."""

    pool = None

    def check(self, name, dtype, configurations=tuple(CONFIGURATIONS), samples=SAMPLES):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        lists = [CONFIGURATIONS[configuration] for configuration in configurations]
        try:
            outcomes = self.pool.submit(_check_in_time, name, dtype, lists, samples).result()
        except BrokenProcessPool:
            self.close()
            outcomes = [("crashed", "the process died or hung", 0)] * len(lists)
        return dict(zip(configurations, outcomes, strict=True))

    def close(self):
        if self.pool:
            self.pool.shutdown()
        self.pool = None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="entries, as in 'fft.*'")
    parser.add_argument("--unpassed", action="store_true", help="skip what passed before")
    parser.add_argument("--docs", action="store_true", help="then write docs/operators.md")
    parser.add_argument("--samples", type=int, default=SAMPLES)
    parser.add_argument("--dtypes", default=",".join(DTYPES))
    parser.add_argument("--only", choices=CONFIGURATIONS, help="one list of partitioners")
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "opinfo.json")
    options = parser.parse_args()
    options.results.parent.mkdir(exist_ok=True)
    results = json.loads(options.results.read_text()) if options.results.exists() else {}

    worker = Worker()
    for name, dtype in entries(options.dtypes.split(",")):
        if not any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
            continue
        known = results.setdefault(name, {}).setdefault(dtype, {})
        done = {key for key, (outcome, *_) in known.items() if outcome in ("passed", "uncaptured")}
        wanted = [options.only] if options.only else list(CONFIGURATIONS)
        wanted = [key for key in wanted if not (options.unpassed and key in done)]
        if not wanted:
            continue
        for key, outcome in worker.check(name, dtype, wanted, options.samples).items():
            known[key] = outcome
            if outcome[0] != "passed":
                print(f"{outcome[0]}: {name} {dtype} {key}: {outcome[1][:400]!r}", flush=True)
        options.results.write_text(json.dumps(results))
    worker.close()
    if options.docs:
        from tests.kernels.report import markdown

        (ROOT / "docs" / "operators.md").write_text(markdown(results, options.samples))


if __name__ == "__main__":
    main()
