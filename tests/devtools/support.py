"""Models, and a Python backend with planted faults, for the developer tools' tests."""

import contextlib
import functools
import inspect
import json
from collections import OrderedDict

import numpy as np
import torch
from torch import nn

import depute
from depute import plugins
from depute.cli.main import main
from depute.partitioners import Builder, RulePartitioner, RulePreprocess, RuleTable

aten = torch.ops.aten
MARKUP = "</script><img src=x onerror=\"document['title']='run'\"><!--"
FORMULA = "=SUM(1+1)"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.norm.running_mean.normal_()

    def forward(self, x):
        y = self.norm(self.conv(x))
        return torch.relu(x + y)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.Sequential(Block(), Block()), nn.Linear(8, 4)

    def forward(self, x):
        features = self.blocks(x).mean((2, 3))
        summed = features.cumsum(1)
        return self.head(summed)


@functools.cache
def net():
    """The model, its inputs, and its program, in which only the cumsum falls back."""
    torch.manual_seed(0)
    model, inputs = Net().eval(), (torch.randn(1, 8, 8, 8),)
    return model, inputs, depute.export(model, inputs, partitioners=["xnnpack"])


@functools.cache
def oddly_named():
    """Modules' names go through torch.export as code, so these are put in the captured graph."""
    model = nn.Sequential(OrderedDict(a=nn.Linear(4, 4), b=nn.Linear(4, 4)))
    captured = torch.export.export(model, (torch.ones(1, 4),))
    linears = captured.graph.find_nodes(op="call_function", target=aten.linear.default)
    for node, name in zip(linears, (MARKUP, FORMULA), strict=True):
        node.meta["nn_module_stack"] = {"key": (name, "Linear")}
    return depute.export(captured, partitioners=[])


def line_of(function, text):
    lines, start = inspect.getsourcelines(function)
    (offset,) = (i for i, line in enumerate(lines) if text in line)
    return f"{inspect.getsourcefile(function).rpartition('/')[2]}:{start + offset}"


def command(capsys, *words, status=0):
    assert main([str(word) for word in words]) == status, capsys.readouterr()
    printed = capsys.readouterr()
    return json.loads(printed.out) if "--json" in words else printed.out + printed.err


class Steps(Builder):
    def __init__(self, compile_specs):
        super().__init__(compile_specs)
        self.steps, self.handles = [], {}

    def emit(self, *step):
        self.steps.append(step)
        return len(self.steps) - 1

    def input(self, operand):
        return self.emit("input")

    def output(self, operand):
        self.emit("output", operand.value)

    def finish(self):
        return plugins.PreprocessResult(json.dumps(self.steps).encode(), {}, self.handles)


RULES = RuleTable(Steps)


@RULES.op(aten.add.Tensor, aten.sin.default, aten.cos.default, aten.tanh.default, aten.log.default)
def elementwise(g, *inputs):
    step = g.emit(g.node.target.overloadpacket.__name__, *(x.value for x in inputs))
    g.handles[step] = [g.node.meta["debug_handle"]]
    return step


@contextlib.contextmanager
def numpy_backend(logs, **replaced):
    """The backend "steps", with other functions for some ops. It may log values and events."""
    compiled = []

    class Preprocess(RulePreprocess):
        rules = RULES

        def preprocess(self, program, specs):
            compiled.append(program)
            return super().preprocess(program, specs)

    class Backend(plugins.Backend):
        def init(self, blob, compile_specs, context):
            return json.loads(blob), context

        def execute(self, handle, inputs, outputs):
            (steps, context), values, inputs, results = handle, {}, iter(inputs), []
            for i, (op, *args) in enumerate(steps):
                given = [values[arg] for arg in args]
                if op == "input":
                    values[i] = next(inputs)
                elif op == "output":
                    results += given
                else:
                    timed = context.event(op, i) if logs else contextlib.nullcontext()
                    with timed, np.errstate(all="ignore"):
                        values[i] = replaced.get(op, getattr(np, op))(*given)
                    if logs:
                        context.value(i, values[i].T)
            outputs[:] = results

    partitioner = type("Partitioner", (RulePartitioner,), {"backend_id": "Steps", "rules": RULES})
    parts = {"partitioner": partitioner, "preprocess": Preprocess, "backend": Backend}
    plugins.register(plugins.BackendInfo(name="steps", version="1", ids=["Steps"], **parts))
    try:
        yield compiled
    finally:
        plugins.unregister("steps")


class Middle(nn.Module):
    def forward(self, x):
        y = torch.sin(x)
        y = torch.tanh(y)
        return torch.cos(y) + x


class Chain(nn.Module):
    def __init__(self):
        super().__init__()
        self.middle = Middle()

    def forward(self, x):
        for _ in range(5):
            x = torch.sin(x + x)
        x = self.middle(x)
        for _ in range(4):
            x = torch.sin(x + x)
        return x
