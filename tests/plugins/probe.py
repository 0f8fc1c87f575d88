"""The export half of probe.c, and the same run-time half in Python."""

import logging
import os
from pathlib import Path

import numpy as np
import torch

import depute
from depute.graph import constant_of, operators, state_of
from depute.plugins import (
    Backend,
    BackendInfo,
    CompileSpec,
    Partitioner,
    Preprocess,
    PreprocessResult,
)

SOURCE = Path(__file__).with_name("probe.c")
aten = torch.ops.aten
COMMANDS = {
    aten.mul.Tensor: "scale",
    aten.repeat.default: "twice",
    aten.add.Tensor: "peek",
    # These are not computed: each only stands for something that a backend may do.
    aten.sin.default: "burn",
    aten.cos.default: "overflow",
    aten.tan.default: "meet",
    aten.exp.default: "hoard",
    aten.log.default: "mute",
}


@torch.library.custom_op("probe::multiple", mutates_args=())
def multiple(x: torch.Tensor, times: int) -> torch.Tensor:
    return x * times


multiple.register_fake(lambda x, times: torch.empty_like(x))


class ProbePartitioner(Partitioner):
    backend_id = "ProbeBackend"
    compile_specs = (CompileSpec("chip", b"p1"),)
    holds_state = True

    def supports(self, node):
        return node.target in COMMANDS


class ProbePreprocess(Preprocess):
    def preprocess(self, exported_program, compile_specs):
        (node,) = operators(exported_program.graph)
        command, named = COMMANDS[node.target], {}
        if exported_program.graph_signature.buffers_to_mutate:
            command = "accumulate"
        for used in node.all_input_nodes:
            if state := state_of(used):
                named[state.name] = state.initial
            elif (weight := constant_of(used)) is not None:
                named["probe.weight"] = weight
        blob = " ".join([command, *named]).encode()
        return PreprocessResult(blob, named, {7: [node.meta["debug_handle"]]})


class ProbeBackend(Backend):
    kernels = {"probe::multiple.out": (lambda x, times: x * times, 2, 1)}

    def __init__(self, options):
        if set(options) - {"gain"}:
            raise depute.InputError("its only option is gain")
        self.gain, self.held, self.context = np.float32(options.get("gain", 1)), {}, None

    @classmethod
    def is_available(cls):
        if "PROBE_UNPLUGGED" in os.environ:
            raise depute.BackendError("the probe is unplugged")
        return True

    def init(self, blob, compile_specs, context):
        if not self.context:
            context.log(f"open with {context.threads} threads", logging.WARNING)
        self.context = context
        command, _, key = blob.decode().partition(" ")
        (spec,) = compile_specs
        context.log(f"init {command} in {context.method} for {spec.key}={spec.value.decode()}")
        return command, key, np.frombuffer(context.named_data(key), np.float32) if key else None

    def execute(self, handle, inputs, outputs):
        (command, key, data), (x,) = handle, inputs
        if command == "scale":
            with self.context.event("scaling", 7):
                outputs[0][...] = x * data * self.gain
        elif command in ("twice", "overflow"):
            outputs[0] = np.tile(x, 2 if command == "twice" else 1000)
        elif command in ("peek", "accumulate"):
            outputs[0] = self.held.get(key, data) + x
            if command == "accumulate":
                self.held[key] = outputs[0]
        else:
            raise RuntimeError("the device caught fire")

    def reset(self, handle):
        self.held.pop(handle[1], None)

    def destroy(self, handle):
        self.context.log("destroy")


INFO = BackendInfo(
    name="probe",
    version="1.0",
    ids=["ProbeBackend"],
    partitioner=ProbePartitioner,
    preprocess=ProbePreprocess,
    kernels=["probe::multiple.out"],
)
