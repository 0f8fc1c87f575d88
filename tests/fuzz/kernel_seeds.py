"""A program of one instruction for each call in calls.txt. Small seeds run quickly."""

import re
import struct
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from depute import _native
from depute.format import pte, schema

LETTERS = {
    "f": "float32", "l": "int64", "u": "uint8", "s": "int8", "b": "bool", "c": "complex64"
}  # fmt: skip
# Outputs are dynamic, so that other shapes fit. Each has its own memory, which ASan fences.
OUTPUT_BOUND = 2048


@dataclass
class Slot:
    role: str
    dtype: str
    sizes: tuple


# The only constant that a file may have: valid batch sizes for a PackedSequence of 5 rows.
BATCH_SIZES = struct.pack("<3q", 2, 2, 1)
SCOPE = {"n": Slot("number", "", ()), "w": lambda *sizes: Slot("output", "float32", sizes)}
SCOPE["k"] = Slot("constant", "int64", (3,))
for letter, dtype in LETTERS.items():
    SCOPE[letter] = lambda *sizes, dtype=dtype: Slot("input", dtype, sizes)
    SCOPE[letter.upper()] = lambda rank, dtype=dtype: Slot(
        "output", dtype, (OUTPUT_BOUND, *[1] * 4)[:rank]
    )


def plan_of(kernel, arguments):
    name, _, overload = kernel.partition(".")
    plan = schema.Plan("forward", None, [], [], [], [], [schema.Operator(name, overload)], [], [0])
    plain = {bool: schema.Bool, int: schema.Int, float: schema.Double, str: schema.String}

    def value_of(x):
        if isinstance(x, Slot):
            if x.role == "number":
                return schema.Int(0)
            number, order = schema.DTYPES[x.dtype][0], list(range(len(x.sizes)))
            data, dynamism = int(x.role == "constant"), x.role == "output"
            return schema.Tensor(number, 0, list(x.sizes), order, data=data, dynamism=dynamism)
        if not isinstance(x, list):
            return schema.Null() if x is None else plain[type(x)](x)
        if type(x[0]) in (bool, float):
            return (schema.BoolList if type(x[0]) is bool else schema.DoubleList)(x)
        kind = schema.IntList if type(x[0]) is int else schema.OptionalTensorList
        return kind([add(item) for item in x])

    def add(x):
        plan.values.append(schema.Value(value_of(x)))
        if isinstance(x, Slot) and x.role != "constant":
            (plan.inputs if x.role == "input" else plan.outputs).append(len(plan.values) - 1)
        return len(plan.values) - 1

    call = schema.KernelCall(0, [add(argument) for argument in arguments])
    plan.chains.append(schema.Chain([], [], [schema.Instruction(call)]))
    return plan


def file_of(*plans):
    used = any(tensor.data for plan in plans for tensor in pte.tensors(plan))
    return b"".join(pte.serialize(pte.Pte(list(plans), [memoryview(BATCH_SIZES)] if used else [])))


def matches(kernel, pattern):
    """Without a namespace, a pattern leaves out quantized_decomposed::add."""
    if "::" in pattern or kernel == "quantized_decomposed::add.out":
        return kernel == pattern
    name = kernel.partition("::")[2]
    return fnmatchcase(name, pattern) or fnmatchcase(name.partition(".")[0], pattern)


def seeds():
    """Pairs of a kernel's name and a file."""
    text = (Path(__file__).parent / "calls.txt").read_text().replace("\n ", " ")
    for patterns, arguments in re.findall(r"^([^#\n].*?):(?: (.*))?$", text, re.MULTILINE):
        for kernel in _native.kernels():
            if any(matches(kernel, pattern) for pattern in patterns.split()):
                yield kernel, file_of(plan_of(kernel, eval(f"[{arguments}]", dict(SCOPE))))
