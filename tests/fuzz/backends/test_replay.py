"""Each native backend, on the fuzzer's findings and on a seeded batch of mutations."""

import subprocess

import pytest
import torch
from torch import nn

from depute.plugins.conformance.target import Target
from tests.fuzz.backends import seeds
from tests.fuzz.backends.build import BACKENDS, BUILD, HERE, build, environment

MALFORMED, REFUSED, FAILED, RAN = range(4)
MUTATIONS = {"xnnpack": 6000, "mps": 2000, "vulkan": 1500, "arm": 20000}


def replay(program, name, paths, mutations):
    """For each case, its own outcome and then how many of its mutations had each outcome."""
    command = [program, str(mutations), *paths]
    done = subprocess.run(command, env=environment(name), cwd=BUILD, capture_output=True)
    assert done.returncode == 0, (paths[done.stdout.count(b"\n")], done.stderr.decode("latin-1"))
    return [list(map(int, line.split())) for line in done.stdout.splitlines()]


def files(name):
    yield from seeds.saved(name)
    if name == "xnnpack":
        from depute_xnnpack import XnnpackQuantizer
        from tests.backends.xnnpack.test_runtime import network

        model, inputs = network()
        yield seeds.exported(Target(name), model, [inputs])
        yield from seeds.conformance(Target(name), ["model/inverted-residual/quantized"])
        nibbles, runs = Target(name, XnnpackQuantizer("8da4w")), [[torch.randn(5, 64)]]
        yield seeds.exported(nibbles, nn.Linear(64, 19), runs, quantized=True)


@pytest.mark.parametrize("name", BACKENDS)
def test_no_blob_breaks_its_backend(name, tmp_path):
    program, paths = build(name, "replay"), seeds.write(name, tmp_path, files(name))
    findings = sorted(HERE.glob(f"findings/{name}/*"))
    outcomes = [row[0] for row in replay(program, name, findings, 0)]
    assert len(outcomes) == len(findings) and MALFORMED not in outcomes

    rows = replay(program, name, paths, MUTATIONS.get(name, 3000) // len(paths))
    assert RAN in [row[0] for row in rows]
    # The mutations get past the checksums, and still meet the checks.
    totals = [sum(column) for column in zip(*rows, strict=True)][1:]
    assert min(totals[REFUSED], totals[RAN]) > sum(totals) / 20
