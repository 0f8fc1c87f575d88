"""Compares tables of small functions with eager PyTorch, a table to an export."""

import torch
from torch.utils import _pytree as pytree

import depute
from tests.kernels.opinfo import TOLERANCE, mismatch

# One step of the dtype at the largest output: both sides compute in fp32 and round.
TOLERANCES = {torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.float64: 1e-12}


class Functions(torch.nn.Module):
    def __init__(self, *functions):
        super().__init__()
        self.functions = functions

    def forward(self, *inputs):
        return pytree.tree_leaves([function(*inputs) for function in self.functions])


def loaded(functions, inputs, dynamic_shapes=None, threads=2):
    shapes = dynamic_shapes and (tuple(dynamic_shapes),)
    model = Functions(*functions)
    program = depute.export(model, inputs, partitioners=[], dynamic_shapes=shapes, check=False)
    return depute.load(program.buffer, threads=threads)


def defined(table, inputs):
    """The functions that eager PyTorch has for these inputs."""
    kept = {}
    for name, function in table.items():
        try:
            function(*inputs)
        except (RuntimeError, TypeError):
            continue
        kept[name] = function
    return kept


def assert_results(table, inputs, results):
    wanted = [(name, x) for name, f in table.items() for x in pytree.tree_leaves(f(*inputs))]
    faults = []
    for actual, (name, expected) in zip(results, wanted, strict=True):
        tolerance = TOLERANCES.get(getattr(expected, "dtype", None), TOLERANCE)
        if difference := mismatch(actual, expected, tolerance=tolerance):
            faults.append(f"{name}: {difference}")
    assert wanted and not faults, "\n".join(faults)


def assert_agree(table, *runs, dynamic_shapes=None):
    """The first run's inputs are also the example."""
    module = loaded(table.values(), runs[0], dynamic_shapes)
    for inputs in runs:
        assert_results(table, inputs, module.run(*inputs))


def expressions(arguments, text):
    """A table from expressions, which are their own names. Semicolons or lines part them."""
    names = [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]
    scope = {"torch": torch, "F": torch.nn.functional, "aten": torch.ops.aten, "inf": torch.inf}
    return {name: eval(f"lambda {arguments}: {name}", scope) for name in names}
