"""A backend made for tests. Its blob is a list of steps, which it runs with NumPy."""

import contextlib
import json

import numpy as np
import torch

from depute import plugins
from depute.partitioners import Builder, RulePartitioner, RulePreprocess, RuleTable

aten = torch.ops.aten
FUNCTIONS = {
    "add": np.add,
    "mul": np.multiply,
    "exp": np.exp,
    "sin": np.sin,
    "tanh": np.tanh,
    "neg": np.negative,
    "relu": lambda x: np.maximum(x, 0),
}


class Steps(Builder):
    dynamic_shapes = True

    def __init__(self, compile_specs):
        super().__init__(compile_specs)
        self.steps = []

    def emit(self, *step):
        self.steps.append(step)
        return len(self.steps) - 1

    def read(self, x):
        if isinstance(x, (int, float)):
            return self.emit("constant", x)
        if getattr(x, "dtype", None) != torch.float32:
            raise plugins.Unsupported(f"{x} is not float32")
        return x.value

    def input(self, operand):
        return self.emit("input")

    def number(self, size, index):
        self.emit("input")

    def constant(self, operand):
        return self.emit("constant", operand.constant.tolist())

    def output(self, operand):
        self.emit("output", self.read(operand))

    def finish(self):
        return plugins.PreprocessResult(json.dumps(self.steps).encode())


rules = RuleTable(Steps)


@rules.op(aten.add.Tensor, aten.mul.Tensor)
def binary(g, x, y):
    return g.emit(g.node.target.overloadpacket.__name__, g.read(x), g.read(y))


@rules.op(aten.exp.default, aten.sin.default, aten.tanh.default, aten.relu.default)
def unary(g, x):
    return g.emit(g.node.target.overloadpacket.__name__, g.read(x))


@rules.pattern(aten.neg.default, aten.exp.default)
def exp_of_negative(g, neg, exp):
    """It has no rule for `neg` alone."""
    return g.emit("exp", g.emit("neg", g.read(neg.args["self"])))


class ToyPartitioner(RulePartitioner):
    backend_id = "Toy"
    rules = rules


class ToyPreprocess(RulePreprocess):
    rules = rules


class ToyBackend(plugins.Backend):
    functions = FUNCTIONS

    def init(self, blob, compile_specs, context):
        return json.loads(blob)

    def execute(self, steps, inputs, outputs):
        values, inputs, results = [], iter(inputs), []
        for op, *args in steps:
            if op in self.functions:
                with np.errstate(all="ignore"):
                    values.append(np.asarray(self.functions[op](*(values[i] for i in args))))
            elif op == "output":
                results.append(values[args[0]])
                values.append(None)
            else:
                values.append(next(inputs) if op == "input" else np.float32(args[0]))
        outputs[:] = results


@contextlib.contextmanager
def installed(**changes):
    parts = {"partitioner": ToyPartitioner, "preprocess": ToyPreprocess, "backend": ToyBackend}
    plugins.register(plugins.BackendInfo(name="toy", version="1", ids=["Toy"], **parts | changes))
    try:
        yield
    finally:
        plugins.unregister("toy")
