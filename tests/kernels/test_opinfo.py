"""PyTorch's OpInfo database: each entry gives PyTorch's answer, or is refused by name."""

import random

import pytest
import torch

from tests.kernels import opinfo, sweep


@pytest.fixture(scope="module")
def worker():
    worker = sweep.Worker()
    yield worker
    worker.close()


def check_entries(worker, entries, samples):
    results = [
        (name, dtype, configuration, outcome, reason)
        for name, dtype in entries
        for configuration, (outcome, reason, _) in worker.check(
            name, dtype, samples=samples
        ).items()
    ]
    assert [result for result in results if result[3] not in sweep.ACCEPTABLE] == []
    for configuration in sweep.CONFIGURATIONS:
        counted = [r[3] for r in results if r[2] == configuration and sweep.is_counted(r[0])]
        assert counted.count("uncaptured") <= 0.1 * len(counted)
        assert counted.count("passed") >= 0.9 * (len(counted) - counted.count("uncaptured"))


def test_a_seeded_slice(worker):
    check_entries(worker, random.Random(0).sample(sweep.entries(), 15), samples=8)


@pytest.mark.slow
def test_every_entry(worker):
    check_entries(worker, sweep.entries(), sweep.SAMPLES)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([1.0, 100.02], [1.0, 100.0]),
        ([1.0, 0.0], [1.0, float("nan")]),
        ([2.0, float("inf")], [1.0, float("inf")]),
        ([-float("inf")], [float("inf")]),
        ([10**9 + 1], [10**9]),
        ([1], [1.0]),
        ([[1.0]], [1.0]),
        ([1 + 1j], [1 - 1j]),
    ],
)
def test_the_comparison_sees_a_difference(actual, expected):
    assert opinfo.mismatch(torch.tensor(actual).numpy(), torch.tensor(expected))
    assert not opinfo.mismatch(torch.tensor(expected).numpy(), torch.tensor(expected))
