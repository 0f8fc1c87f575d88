"""The export half: which ops the backend takes, and the blob that backend.c reads."""

import math
import struct

import torch

from depute.partitioners import Builder, Operand, RulePartitioner, RulePreprocess, RuleTable
from depute.plugins import PreprocessResult, Unsupported

# These four are as in backend.c.
MAGIC = b"STP1"
STEP = struct.Struct("<6Iif")
INPUT, WEIGHT, OUTPUT, ADD, MUL, RELU, LINEAR, QUANTIZE, DEQUANTIZE = range(9)
DTYPES = {torch.int8: 1, torch.float32: 6}


class StepBuilder(Builder):
    """The blob is a list of steps, then the weights. A tensor's value is the index of its step.

    Without `dynamic_shapes = True`, a node whose sizes vary is declined before its rule runs.
    """

    def __init__(self, compile_specs):
        super().__init__(compile_specs)
        self.steps, self.weights = [], []

    def emit(self, kind, result, *operands, zero=0, scale=0.0):
        if result.dtype not in DTYPES:
            raise Unsupported(f"it has only float32 and int8, not {result.dtype}")
        if not 0 < (count := math.prod(result.shape)) < 2**32:
            raise Unsupported(f"{result} is empty or too large")
        sources = [*(x.value for x in operands), 0, 0, 0][:3]
        self.steps.append((kind, DTYPES[result.dtype], *sources, count, zero, scale))
        return len(self.steps) - 1

    def input(self, operand):
        return self.emit(INPUT, operand)

    def constant(self, operand):
        self.weights.append(operand.constant)
        return self.emit(WEIGHT, operand)

    def output(self, operand):
        self.emit(OUTPUT, operand, operand)

    def finish(self):
        steps = [STEP.pack(*step) for step in self.steps]
        weights = [weight.numpy().tobytes() for weight in self.weights]
        return PreprocessResult(b"".join([MAGIC, struct.pack("<I", len(steps)), *steps, *weights]))


# A rule both accepts an op and lowers it. An argument that it leaves out must be at its default.
rules, aten, quantized = RuleTable(StepBuilder), torch.ops.aten, torch.ops.quantized_decomposed


def floats(*tensors):
    if not all(isinstance(x, Operand) and x.dtype == torch.float32 for x in tensors):
        raise Unsupported(f"it takes only tensors of float32, not {list(tensors)}")
    return tensors


@rules.op(aten.add.Tensor, aten.mul.Tensor)
def binary(g, x, y):
    if len({operand.shape for operand in floats(x, y)}) > 1:
        raise Unsupported(f"it does not broadcast {x} with {y}")
    return g.emit(ADD if g.node.target is aten.add.Tensor else MUL, g.result, x, y)


@rules.op(aten.relu.default)
def relu(g, x):
    return g.emit(RELU, g.result, *floats(x))


@rules.op(aten.linear.default)
def linear(g, x, weight, bias):
    if bias is None or weight.rank != 2 or bias.shape != weight.shape[:1]:
        raise Unsupported(f"it needs a bias for each row of the weight {weight}, not {bias}")
    return g.emit(LINEAR, g.result, *floats(x, weight, bias))


@rules.op(quantized.quantize_per_tensor.default, quantized.dequantize_per_tensor.default)
def convert(g, x, scale, zero, low, high, dtype):
    if (dtype, low, high) != (torch.int8, -128, 127):
        raise Unsupported(f"it has only full-range int8, not {dtype} from {low} to {high}")
    if x.dtype == torch.int8:
        return g.emit(DEQUANTIZE, g.result, x, zero=zero, scale=scale)
    return g.emit(QUANTIZE, g.result, *floats(x), zero=zero, scale=scale)


class CtoyPartitioner(RulePartitioner):
    backend_id, rules = "CtoyBackend", rules


class CtoyPreprocess(RulePreprocess):
    rules = rules
