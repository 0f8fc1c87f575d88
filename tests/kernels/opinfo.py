"""Runs one entry of PyTorch's OpInfo database through export and the runtime."""

import contextlib
import copy
import functools
import io
import re
import warnings

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import depute

TOLERANCE = 1e-4
OP_NAME = r"\b(aten|prims|torch_nn)[.:]+\w+"

# Their values are whatever the memory held.
UNINITIALIZED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}


@functools.cache
def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


class DrawDetector(TorchDispatchMode):
    """Sees whether random numbers are drawn, even by an entry that then restores the seed."""

    drew = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **(kwargs or {}))
        before = torch.get_rng_state()
        result = op(*args, **(kwargs or {}))
        self.drew |= not torch.equal(before, torch.get_rng_state())
        return result


class Sample:
    """A call whose tensors are the model's inputs, with eager PyTorch's results."""

    def __init__(self, op, sample):
        self.op, self.summary = op, sample.summary()
        self.leaves, self.spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        with DrawDetector() as detector:
            self.call(iter(self.inputs()))
        self.compare_values = not detector.drew and op.name not in UNINITIALIZED
        self.expected = self.call(iter(self.inputs()))

    def inputs(self):
        return [copy.deepcopy(tensor.detach()) for tensor in self.tensors]

    def call(self, tensors):
        leaves = [next(tensors) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.spec)
        results = pytree.tree_leaves(self.op(first, *args, **kwargs))
        if self.op.name == "kthvalue" and first.dim():
            # Any of equal elements may be chosen, so compare what the indices point at.
            dim = args[1] if len(args) > 1 else -1
            shape = list(first.shape)
            shape[dim] = 1
            results[1] = first.gather(dim, results[1].reshape(shape))
        return [result for result in results if result is not None]


class Batch(torch.nn.Module):
    """Many samples as one model, since an export costs far more than an op."""

    def __init__(self, samples):
        super().__init__()
        self.samples = samples

    def inputs(self):
        return tuple(tensor for sample in self.samples for tensor in sample.inputs())

    def forward(self, *tensors):
        remaining = iter(tensors)
        return [result for sample in self.samples for result in sample.call(remaining)]


def samples_of(op, dtype, limit):
    """Up to `limit` samples that eager PyTorch runs, spread evenly over the entry's."""
    torch.manual_seed(0)
    given = list(op.sample_inputs("cpu", dtype))
    samples = []
    for index in np.unique(np.linspace(0, len(given) - 1, min(limit, len(given))).round()):
        try:
            samples.append(Sample(op, given[int(index)]))
        except Exception:  # there is no right answer to compare with
            continue
    return samples


def capture(samples):
    """The samples that torch.export accepts, and their program."""

    def attempt(some):
        try:
            # It prints the graph so far when it fails.
            with contextlib.redirect_stderr(io.StringIO()):
                return torch.export.export(Batch(some), Batch(some).inputs())
        except Exception:
            return None

    if program := attempt(samples):
        return [(samples, program)]
    singles = [([sample], attempt([sample])) for sample in samples]
    return [(some, program) for some, program in singles if program]


def mismatch(actual, expected, compare_values=True, tolerance=TOLERANCE):
    """How a result differs from PyTorch's, or None."""
    if not isinstance(expected, torch.Tensor):
        return None if actual == expected else f"got {actual}, not {expected}"
    actual = torch.as_tensor(actual)
    if (actual.dtype, expected.dtype) == (torch.float32, torch.bfloat16):
        expected = expected.float()  # NumPy has no bfloat16
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"got {actual.dtype}{[*actual.shape]}, not {expected.dtype}{[*expected.shape]}"
    if not compare_values or expected.numel() == 0:
        return None
    if expected.is_complex():
        actual, expected = (torch.view_as_real(z.resolve_conj()) for z in (actual, expected))
    if expected.is_floating_point():
        actual, expected = actual.double(), expected.double()
        largest = expected.nan_to_num(0, 0, 0).abs().max().item()
        right = torch.isclose(actual, expected, rtol=0, atol=tolerance * largest, equal_nan=True)
    else:
        right = actual == expected
    if right.all():
        return None
    wrong = ~right
    return (
        f"{wrong.sum()} of {wrong.numel()} elements differ: got {actual[wrong][:4].tolist()}, "
        f"not {expected[wrong][:4].tolist()}"
    )


@functools.lru_cache(maxsize=1)
def imported(program):
    """The first stage of `depute.export`, which serves every list of partitioners."""
    return depute.to_edge(program, None, depute.EdgeCompileConfig(allow_training_mode=True))


def run(samples, program, partitioners):
    """The outcome, and what went wrong."""
    try:
        exported = imported(program).to_backend(partitioners).to_executorch()
    except depute.ExportError as error:
        named = re.search(OP_NAME + r"|\b(complex128|complex32|uint64)\b", str(error))
        return "refused" if named else "failed", str(error)
    results = depute.load(exported.buffer, threads=1).run(*Batch(samples).inputs())
    wanted = [(sample, expected) for sample in samples for expected in sample.expected]
    for actual, (sample, expected) in zip(results, wanted, strict=True):
        if difference := mismatch(actual, expected, sample.compare_values):
            return "wrong", f"{difference}, for {sample.summary}"
    return "passed", ""


SEVERITY = ["passed", "refused", "failed", "wrong"]


def check(name, dtype_name, configurations, limit):
    """For each list of partitioners: the worst outcome, the reason, and the number of samples."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    groups = capture(samples_of(database()[name], getattr(torch, dtype_name), limit))
    count = sum(len(samples) for samples, _ in groups)
    if count == 0:
        return [("uncaptured", "", 0)] * len(configurations)

    def outcome(samples, program, partitioners):
        try:
            result = run(samples, program, partitioners)
        except Exception as error:
            return "failed", f"{type(error).__name__}: {error}"
        # One sample's refusal must not hide another's wrong answer.
        if result[0] == "refused" and len(samples) > 1:
            singles = [group for sample in samples for group in capture([sample])]
            return worst([result, *(outcome(*group, partitioners) for group in singles)])
        return result

    def worst(results):
        return max(results, key=lambda result: SEVERITY.index(result[0]))

    return [
        (*worst([outcome(*group, partitioners) for group in groups]), count)
        for partitioners in configurations
    ]
