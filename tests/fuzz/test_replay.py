"""Replays the seeds, the findings and a seeded batch of mutants under the sanitizers."""

from pathlib import Path

import pytest

from depute import _native
from tests.fuzz import kernel_seeds
from tests.helpers.builds import check, sanitized

FINDINGS = Path(__file__).with_name("findings")
MUTANTS = {"program": 4000, "cli": 3000, "text": 3000}


@pytest.fixture(scope="module")
def built():
    return sanitized("address", [f"replay_{name}" for name in MUTANTS]) / "tests/fuzz"


def test_every_kernel_has_a_seed():
    assert {name for name, _ in kernel_seeds.seeds()} == set(_native.kernels()), "see calls.txt"


def test_every_seed_runs(built, seeds):
    printed = check(built / "replay_program", seeds / "program", DEPUTE_FUZZ_MUST_RUN="1")
    assert printed.startswith("Replayed"), printed


@pytest.mark.parametrize("target", MUTANTS)
def test_findings_and_mutants(built, seeds, target, tmp_path):
    folders = [seeds / target, *FINDINGS.glob(target)]
    count = MUTANTS[target]
    printed = check(built / f"replay_{target}", "--mutations", count, *folders, cwd=tmp_path)
    assert f"and {count} mutants" in printed
