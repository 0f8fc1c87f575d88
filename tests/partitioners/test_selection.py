"""`Restrict` finds a module's ops wherever they run."""

import pytest
import torch
from torch import nn

import depute
from depute.partitioners import Restrict
from tests.helpers.common import Fn

X = torch.linspace(-1, 2, 8).view(2, 4)


def without_gradients(self, x):
    with torch.no_grad():
        return self.b(self.a(x))


def without_autocast(self, x):
    with torch.autocast("cpu", enabled=False):
        return self.b(self.a(x))


def in_branches(self, x):
    return torch.cond(x.sum() > 0, lambda x: self.a(x), lambda x: self.b(x), (x,))


class Subclass(nn.Linear):
    pass


def linears_left(model, **selection):
    report = depute.export(model, X, partitioners=Restrict("xnnpack", **selection)).report
    assert report.notes == []
    return [x.module for x in report.fallbacks if "linear" in x.op]


@pytest.mark.parametrize("forward", [without_gradients, without_autocast, in_branches])
def test_modules_in_regions_and_branches(forward):
    model = Fn(forward, a=Subclass(4, 4), b=nn.Linear(4, 4))
    assert linears_left(model, skip_modules=["a"]) == ["a"]
    assert linears_left(model, only_modules=Subclass) == ["b"]
    assert linears_left(model, skip_modules=nn.Linear) == ["a", "b"]


def test_a_module_is_named_by_its_class_or_its_name():
    with pytest.raises(depute.ExportError, match="given as a Linear, but a class or a name"):
        Restrict("xnnpack", skip_modules=[nn.Linear(1, 1)])
