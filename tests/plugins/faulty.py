"""Parts with deliberate faults, each of which takes the place of a part of the Python scaffold."""

import ctypes
import dataclasses
import json
import os
import time
import uuid

import numpy as np
import torch

from depute import InputError
from depute.graph import constant_of, operators
from depute.partitioners import RuleTable
from depute.plugins import Declined, PreprocessResult, Unsupported
from depute_toy.compiler import BlobBuilder, ToyPartitioner, ToyPreprocess, rules
from depute_toy.quantizer import ToyQuantizer
from depute_toy.runtime import KERNELS, ToyBackend

aten = torch.ops.aten


def interpret(steps, inputs, outputs, **kernels):
    values, outputs[:] = [], []
    kernels = KERNELS | {"input": iter(inputs).__next__, "output": outputs.append} | kernels
    for kind, operands, settings in steps:
        values.append(kernels[kind](*(values[index] for index in operands), **settings))


def with_kernels(**kernels):
    class Changed(ToyBackend):
        def execute(self, steps, inputs, outputs):
            interpret(steps, inputs, outputs, **kernels)

    return Changed


SlightlyWrong = with_kernels(add=lambda x, y: (x + y) * np.float32(1.002))
DropsNan = with_kernels(relu=lambda x: np.fmax(x, 0))
DropsNanAndAddsWrongly = with_kernels(relu=lambda x: np.fmax(x, 0), add=lambda x, y: x - y)


class RefusesNan(ToyBackend):
    def execute(self, steps, inputs, outputs):
        if any(np.isnan(x).any() for x in inputs):
            raise InputError("an input holds NaN")
        super().execute(steps, inputs, outputs)


Fatal = with_kernels(
    add=lambda x, y: ctypes.string_at(0),
    mul=lambda x, y: time.sleep(1000),
    relu=lambda x: os._exit(7),
)
Halving = with_kernels(add=lambda x, y: np.float32(np.float16(x) + np.float16(y)))


def off_by(levels):
    """Its last quantized result is off."""

    class Off(ToyBackend):
        def execute(self, steps, inputs, outputs):
            super().execute(steps, inputs, outputs)
            outputs[0] = outputs[0] + levels * steps[-2][2]["scale"]

    return Off


OneStepOff, TwoStepsOff = off_by(1), off_by(2)


class Stale(ToyBackend):
    def execute(self, steps, inputs, outputs):
        super().execute(steps, inputs, outputs)
        outputs[:] = self.__dict__.setdefault("first", list(outputs))


class FixedSize(ToyBackend):
    def execute(self, steps, inputs, outputs):
        rows = self.__dict__.setdefault("rows", len(inputs[0]))
        super().execute(steps, [x[:rows] for x in inputs], outputs)


class Leaky(ToyBackend):
    kept = []

    def execute(self, steps, inputs, outputs):
        self.kept.append(object())
        super().execute(steps, inputs, outputs)


class LeaksFiles(ToyBackend):
    opened = []

    def init(self, *arguments):
        self.opened.append(os.open(os.devnull, os.O_RDONLY))
        return super().init(*arguments)


class Caching(ToyBackend):
    """No fault: its cache stops growing."""

    cache = []

    def execute(self, steps, inputs, outputs):
        if len(self.cache) < 70:
            self.cache.append(np.ones(10_000))
        super().execute(steps, inputs, outputs)


class SharedScratch(ToyBackend):
    keeps_arrays = True

    def execute(self, steps, inputs, outputs):
        SharedScratch.scratch = inputs
        time.sleep(1e-4)
        super().execute(steps, SharedScratch.scratch, outputs)


class GlobalWeights(ToyBackend):
    def init(self, *arguments):
        GlobalWeights.steps = super().init(*arguments)

    def execute(self, steps, inputs, outputs):
        super().execute(GlobalWeights.steps, inputs, outputs)


class AnyOption(ToyBackend):
    def __init__(self, options):
        pass


class Unplugged(ToyBackend):
    @classmethod
    def is_available(cls):
        raise OSError("there is no device")


class Remembering(ToyPreprocess):
    """Leaves something in the process, without which FromMemory cannot run."""

    known = set()

    def preprocess(self, exported_program, compile_specs):
        result = super().preprocess(exported_program, compile_specs)
        self.known.add(result.blob)
        return result


class FromMemory(ToyBackend):
    def init(self, blob, compile_specs, context):
        assert blob in Remembering.known
        return super().init(blob, compile_specs, context)


class IgnoresDamage(ToyBackend):
    def init(self, blob, compile_specs, context):
        try:
            IgnoresDamage.steps = super().init(blob, compile_specs, context)
        except Exception:
            return IgnoresDamage.steps
        return IgnoresDamage.steps


class Stamped(ToyPreprocess):
    def stamp(self):
        return uuid.uuid4().bytes

    def preprocess(self, exported_program, compile_specs):
        result = super().preprocess(exported_program, compile_specs)
        stamp = self.stamp()
        return dataclasses.replace(result, named_data={**result.named_data, stamp.hex(): stamp})


class HashOrdered(Stamped):
    def stamp(self):
        return json.dumps(list(set("abcdefghijklmnop"))).encode()


class Rejecting(ToyPreprocess):
    def preprocess(self, exported_program, compile_specs):
        if "relu" in str(exported_program.graph):
            raise Unsupported("no activations today")
        return super().preprocess(exported_program, compile_specs)


class OnlyAlone(ToyPreprocess):
    """Gives every partition of a file the first one's blob."""

    def preprocess_all(self, exported_programs, compile_specs):
        results = super().preprocess_all(exported_programs, compile_specs)
        first = next(iter(results.values()))[0]
        return {method: [first] * len(own) for method, own in results.items()}


class Throwing(ToyPreprocess):
    def preprocess(self, exported_program, compile_specs):
        raise KeyError("opcode")


class Garbling(ToyPreprocess):
    def preprocess(self, exported_program, compile_specs):
        return PreprocessResult(b"junk")


class Tagging(ToyPartitioner):
    def partition(self, exported_program):
        for node in exported_program.graph.nodes:
            node.meta["mine"] = True
        return super().partition(exported_program)


class Editing(ToyPartitioner):
    def partition(self, exported_program):
        for node in operators(exported_program.graph):
            node.args = node.args[::-1]
        return super().partition(exported_program)


class WritesWeights(ToyPartitioner):
    def partition(self, exported_program):
        for weight in map(constant_of, exported_program.graph.nodes):
            if weight is not None:
                weight.numpy()[...] *= 0.5
        return super().partition(exported_program)


class DeclinesAll(ToyPartitioner):
    def supports(self, node):
        return Declined("not today", offer_pieces=False)


class Int8Only(ToyPartitioner):
    """No fault. As an NPU does, it takes no floats, and so leaves the conversions at its edges."""

    def supports(self, node):
        def converts(node):
            return "quantize" in str(node.target)

        if not any(map(converts, node.users)) and node.target is aten.linear.default:
            return Declined("it has only int8", offer_pieces=False)
        if node.target is not aten.linear.default and not converts(node):
            return Declined("it has only linear", offer_pieces=False)
        if all(user.op == "output" for user in node.users) or node.args[0].name == "x":
            return Declined("it takes and gives only int8", offer_pieces=False)
        return super().supports(node)


class InHalf(ToyPartitioner):
    fp16 = True


class AnnotatesNothing(ToyQuantizer):
    def annotate(self, model):
        return model


class StateBuilder(BlobBuilder):
    def state(self, operand):
        return self.emit("state", name=operand.state.name, initial=operand.state.initial.tolist())

    def write_state(self, buffer, new):
        self.emit("write", new, name=buffer.state.name)


state_rules = RuleTable(StateBuilder)
state_rules._rules = rules._rules


class StatePartitioner(ToyPartitioner):
    rules, holds_state = state_rules, True


class StatePreprocess(ToyPreprocess):
    rules = state_rules


class HoldsState(ToyBackend):
    """No fault."""

    def __init__(self, options):
        super().__init__(options)
        self.own = {}

    def buffers(self, steps):
        return self.own

    def execute(self, steps, inputs, outputs):
        held = self.buffers(steps)
        interpret(
            steps,
            inputs,
            outputs,
            state=lambda name, initial: held.get(name, np.float32(initial)),
            write=lambda value, name: held.update({name: value}),
        )

    def reset(self, steps):
        self.buffers(steps).clear()


class NeverResets(HoldsState):
    def reset(self, steps):
        pass


class StatePerPartition(HoldsState):
    def buffers(self, steps):
        return self.own.setdefault(id(steps), {})


class StatePerProcess(HoldsState):
    shared = {}

    def buffers(self, steps):
        return self.shared
