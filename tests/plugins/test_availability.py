"""A blob for another chip makes the load go on to the file's next alternative."""

import pytest
import torch
from torch import nn

import depute
from depute import plugins
from tests.helpers.common import Fn, assert_close

X = torch.randn(2, 4)


def counting():
    return Fn(
        lambda self, x: self.linear(x) + self.total.add_(x),
        linear=nn.Linear(4, 4),
        total=torch.zeros(2, 4),
    ).eval()


def test_a_file_for_an_absent_chip_is_unchecked_and_does_not_load(gtoy, register):
    chosen = plugins.partitioner(register(gtoy), chip="a2")
    program = depute.export(counting(), (X,), partitioners=[chosen])
    assert "is for the a2" in program.report.unchecked["the lowering of forward"]
    assert [part.chip for part in program.report.partitions] == ["a2"]
    with pytest.raises(depute.Unavailable, match="the file is for the a2, but this is the a1"):
        depute.load(program.buffer)


@pytest.mark.parametrize(
    "targets, chip, loaded",
    [
        ("a1 a2 xnnpack", "a1", 0),
        ("a1 a2 xnnpack", "a2", 1),
        ("a2 a2 xnnpack", "a1", 2),
    ],
)
def test_the_first_alternative_for_this_chip_loads(gtoy, register, targets, chip, loaded):
    model, name = counting(), register(gtoy)
    chosen = [t if t == "xnnpack" else plugins.partitioner(name, chip=t) for t in targets.split()]
    both = depute.combine([depute.export(model, (X,), partitioners=[p]) for p in chosen])
    module = depute.load(both.buffer, options={name: {"chip": chip}})
    assert module.alternative == len(module.skipped) == loaded
    assert all(f"but this is the {chip}" in why for why in module.skipped)
    for _ in range(2):
        assert_close(module.run(X), model(X))


def test_any_other_failure_of_a_backend_is_not_hidden(gtoy, register):
    class Broken(gtoy.load("backend")):
        def init(self, *arguments):
            raise depute.LoadError("its blob is damaged")

    builds = [[register(gtoy, backend=Broken)], []]
    programs = [depute.export(counting(), (X,), partitioners=p, check=False) for p in builds]
    with pytest.raises(depute.LoadError, match="its blob is damaged"):
        depute.load(depute.combine(programs).buffer)
