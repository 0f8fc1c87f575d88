"""Models for long_runs.c."""

import torch
from torch import nn

import depute
from depute import plugins
from tests.helpers.common import Fn


def busy():
    """Large enough for the pool. XNNPACK leaves the cumsum, so it has two partitions."""
    layers = nn.Conv2d(4, 16, 3), nn.ReLU(), Fn(lambda x: x.cumsum(3)), nn.Linear(30, 30)
    return nn.Sequential(*layers), (3, 4, 32, 32)


def tiny():
    layers = nn.Linear(8, 8), Fn(lambda x: x.cumsum(1)), nn.Linear(8, 4)
    return nn.Sequential(*layers), (2, 8)


@torch.no_grad()
def arguments(make, partitioners, folder):
    """The model's file, the plugin, and the file of cases."""
    torch.manual_seed(0)
    model, shape = make()
    inputs = torch.randn(8, *shape)
    program = depute.export(model.eval(), (inputs[0],), partitioners=partitioners, check=False)
    assert bool(program.report.partitions) == bool(partitioners) and program.report.fallbacks
    program.save(folder / "model.pte")
    cases = torch.cat([part.flatten() for x in inputs for part in (x, model(x))])
    cases.numpy().tofile(folder / "cases")
    plugin = plugins.find("xnnpack").library_path() if partitioners else ""
    return folder / "model.pte", plugin, folder / "cases"
