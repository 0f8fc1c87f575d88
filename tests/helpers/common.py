"""What many tests need."""

import copy
import mmap

import numpy as np
import pytest
import torch
import torch.utils._pytree as pytree

import depute
from depute.format import pte

BOTH = [[], ["xnnpack"]]


class Fn(torch.nn.Module):
    """A function as a module. It gets the module first if there are buffers or submodules."""

    def __init__(self, function, **members):
        super().__init__()
        self.function, self.takes_self = function, bool(members)
        for name, member in members.items():
            if isinstance(member, torch.Tensor) and not isinstance(member, torch.nn.Parameter):
                self.register_buffer(name, member)
            else:
                setattr(self, name, member)

    def forward(self, *args):
        return self.function(self, *args) if self.takes_self else self.function(*args)


def as_module(model):
    return (model if isinstance(model, torch.nn.Module) else Fn(model)).eval()


def slow_but(every, cases):
    """Parameters for a sweep, of which only one in `every` runs by default."""
    marks = [()] + [pytest.mark.slow] * (every - 1)
    return [pytest.param(case, marks=marks[i % every]) for i, case in enumerate(cases)]


def at_page_start(array):
    """A copy of `array` at the start of a page of memory.

    The runtime copies an input that ends just before a page boundary, since kernels read a little
    past the end. A test of zero-copy inputs therefore cannot leave the address to the allocator.
    """
    placed = np.ndarray(array.shape, array.dtype, buffer=mmap.mmap(-1, array.nbytes))
    placed[...] = array
    return placed


def snr_db(got, want):
    got, want = (torch.as_tensor(x).detach().double() for x in (got, want))
    assert got.shape == want.shape
    return float(10 * (want.square().sum() / (got - want).square().sum()).log10())


def blobs(program):
    return [bytes(blob) for blob in pte.parse(memoryview(program.buffer)).blobs]


def assert_whole(program):
    """It is one partition, and nothing fell back."""
    assert [(f.op, f.reason) for f in program.report.fallbacks] == []
    assert program.report.tuned == []
    assert len(program.report.partitions) == 1


def assert_close(got, want):
    """Flat outputs against PyTorch's: floats within 1e-4 of the largest value, the rest exactly."""
    want = pytree.tree_leaves(want)
    assert len(got) == len(want)
    for ours, theirs in zip(got, want, strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        ours, theirs = np.asarray(ours), theirs.detach().resolve_conj().resolve_neg().numpy()
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "fc":
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * largest)
        else:
            np.testing.assert_array_equal(ours, theirs)


def assert_runs(model, *runs, **settings):
    """Export on the first inputs, and compare one loaded module with PyTorch on each in turn."""
    settings.setdefault("partitioners", [])
    program = depute.export(model, runs[0], **settings)
    module, eager = depute.load(program.buffer), copy.deepcopy(model)
    for inputs in runs:
        with torch.no_grad():
            assert_close(module.run(*inputs), eager(*inputs))
    return program
