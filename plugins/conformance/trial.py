"""Takes one model through a backend: quantize, export, run, and compare with PyTorch."""

import contextlib
import copy
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

import depute
from depute._torch import without_noise
from depute.compiler.capture.torch_export import trace
from depute.errors import Unsupported
from depute.graph import op_name, operators
from depute.graph.nodes import failed_to_compile, writes
from depute.plugins.conformance.bounds import Bound, Expected, is_quantization
from depute.plugins.conformance.splitting import split_at_random
from depute.plugins.conformance.target import Deviated, Failure, Refused, Target
from depute.plugins.hookspecs import DEVIATIONS
from depute.verify.tolerance import compare

Runs = Sequence[Sequence[Any]]


@dataclass
class Trial:
    """An exported model of which the backend runs at least a part."""

    target: Target
    model: torch.nn.Module
    runs: Runs
    captured: ExportedProgram
    # PyTorch's quantized graph if the case is quantized, or else None.
    quantized: torch.fx.GraphModule | None
    buffer: bytes
    # The first op that the backend declined, with the reason, or "" if it took every op.
    fallback: str
    holds_state: bool
    # Whether the backend computes fp32 ops in fp16.
    fp16: bool

    @property
    def is_coarse(self) -> bool:
        return "coarse-rounding" in self.target.info.deviations

    def bound(self) -> Bound:
        graph = self.quantized or self.captured.module(check_guards=False)
        precision = self.target.tolerance, self.fp16, self.target.partitioner().unfused
        return Bound(self.model, graph, bool(self.quantized), *precision)

    def verify(self) -> None:
        """Raise Failure unless every run is correct. With state, also rerun after a reset."""
        try:
            module, deviation = depute.load(self.buffer), ""
        except depute.Unavailable as why:
            raise Unsupported(f"this device cannot run it: {why}") from None
        for runs in (self.runs, self.runs[:1]) if self.holds_state else (self.runs,):
            bound = self.bound()
            for number, inputs in enumerate(runs, 1):
                given = [_misaligned(x, offset=1 - number % 2) for x in inputs]
                expected = bound.expected(inputs)
                excuse = excuse_for(self.target, inputs, expected)
                try:
                    results = module.run(*given)
                except depute.InputError as why:
                    if excuse.refused:
                        raise Refused(f"it refuses {excuse.refused}: {why}") from None
                    raise
                if problem := _problem(expected, inputs, results, given):
                    relaxed = [x.relaxed() for x in expected] if self.is_coarse else expected
                    if not excuse.deviation and _problem(relaxed, inputs, results, given):
                        when = f"run {number}" if runs is self.runs else "the run after a reset"
                        raise Failure(f"in {when}, {problem}")
                    deviation = excuse.deviation or DEVIATIONS["coarse-rounding"]
            module.reset()
        if deviation:
            raise Deviated(deviation)


def _problem(
    expected: list[Expected], inputs: Sequence[Any], results: list[Any], after: list[Any]
) -> str:
    """Describe what is wrong with a run, or return "". `after` holds the inputs after the run."""
    count = len(expected) - len(inputs)
    if len(results) != count:
        return f"there are {len(results)} outputs, but PyTorch gives {count}"
    for i, (got, want) in enumerate(zip([*results, *after], expected, strict=True)):
        if i >= count and not compare(inputs[i - count], want.value, 0).problem:
            if compare(got, want.value, 0).problem:
                return f"input {i - count} was written to"
        elif problem := want.problem(got):
            what = f"output {i}" if i < count else f"the mutated input {i - count}"
            return f"{what} is wrong: {problem}"
    return ""


@dataclass(frozen=True)
class Excuse:
    # The kind of value in a run that the backend may refuse with InputError, or "".
    refused: str = ""
    # A hardware limit, declared by the backend, that excuses a wrong answer in this run, or "".
    deviation: str = ""


def excuse_for(target: Target, inputs: Sequence[Any], expected: list[Expected]) -> Excuse:
    """Return the reasons for which the backend may refuse this run or answer it differently.

    Any backend may refuse NaN. Any other excuse needs a hardware limit that the backend declares,
    and that this run's values exceed.
    """
    given = [x for x in inputs if torch.is_tensor(x)]
    outputs = [x.value for x in expected[: len(expected) - len(inputs)] if torch.is_tensor(x.value)]
    has_nan = any(x.isnan().any() for x in given)
    declared = target.info.deviations
    if "no-nan" in declared and (has_nan or not all(x.isfinite().all() for x in outputs)):
        return Excuse("NaN or infinity")
    wide = (x for x in (*given, *outputs) if x.dtype == torch.int64)
    if "int32" in declared and any((x != x.int()).any() for x in wide):
        return Excuse("integers over 32 bits", DEVIATIONS["int32"])
    return Excuse("NaN" if has_nan else "")


def _misaligned(value: Any, offset: int) -> Any:
    """Copy a tensor to `offset` elements past an aligned address, to test unaligned inputs."""
    if not isinstance(value, torch.Tensor):
        return value
    memory = torch.empty(value.numel() + offset, dtype=value.dtype)
    return memory[offset:].view(value.shape).copy_(value)


def prepare(
    target: Target,
    model: torch.nn.Module,
    runs: Runs,
    dynamic_shapes: Any = None,
    quantized: bool = False,
    calibration: Runs | None = None,
    scheme: str = "",
    variant: str = "",
    split: int = 0,
) -> Trial:
    """Export a model. Raises Unsupported if the backend takes none of it."""
    samples, partitioner = calibration or runs, target.partitioner(variant)
    converted = _quantize(target, model, samples, dynamic_shapes, scheme) if quantized else None
    captured = trace(converted or model, tuple(runs[0]), None, dynamic_shapes)
    edge = depute.to_edge(captured, None, depute.EdgeCompileConfig(allow_training_mode=True))
    lowered = edge.to_backend(split_at_random(partitioner, split) if split else [partitioner])
    graph = lowered.exported_program().graph
    fallback = first_fallback(graph)
    if not any(op_name(node) == "call_delegate" for node in graph.nodes):
        raise Unsupported(fallback or "the core leaves no op to delegate")
    try:
        buffer = lowered.to_executorch().buffer
    except depute.ExportError:
        if fallback:  # The portable kernels lack an op, which is not the backend's fault.
            raise Unsupported(fallback) from None
        raise
    holds_state = len(writes(graph)) < len(writes(edge.exported_program().graph))
    fields = captured, converted, buffer, fallback, holds_state, partitioner.fp16
    return Trial(target, model, runs, *fields)


def first_fallback(graph: Graph) -> str:
    """Describe the first op that was not delegated. Raises Failure if one failed to compile."""
    if refusal := graph.output_node().meta.get("compiler_refusal"):
        raise Failure(refusal)
    own = (node for node in operators(graph) if "narrows_mask" not in node.meta)
    reasons = {node: "; ".join(node.meta.get("declined", {}).values()) for node in own}
    for node, reason in reasons.items():
        if failed_to_compile(node):
            raise Failure(f"the partitioner accepted {op_name(node)}, but {reason}")
    # Sort quantize and dequantize ops last, since the op between them is more informative.
    for node in sorted(reasons, key=is_quantization):
        if not _converts_at_the_edge(node):
            return f"{op_name(node)}: {reasons[node] or 'it was not offered'}"
    return ""


def _converts_at_the_edge(node: Node) -> bool:
    """Whether the op quantizes an input or dequantizes an output, which may be left to the CPU."""
    if not is_quantization(node):
        return False
    if ".dequantize" in op_name(node):
        return all(user.op == "output" for user in node.users)
    return all(used.op == "placeholder" for used in node.all_input_nodes)


def _quantize(
    target: Target, model: torch.nn.Module, runs: Runs, dynamic_shapes: Any, scheme: str
) -> torch.fx.GraphModule:
    if target.quantizer is None and target.info.quantizer is None:
        raise Unsupported("the backend has no quantizer")
    if importlib.util.find_spec("torchao") is None:
        raise Unsupported("quantizing needs torchao, which is not installed")
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = target.quantizer or target.info.load("quantizer")(*filter(None, [scheme]))
    captured = trace(copy.deepcopy(model), tuple(runs[0]), None, dynamic_shapes)
    observed = prepare_pt2e(captured.module(check_guards=False), quantizer)
    if not any(node.op == "call_module" for node in observed.graph.nodes):
        raise Unsupported("the backend's quantizer leaves it in floating point")
    with torch.no_grad():
        for inputs in runs:
            observed(*copy.deepcopy(inputs))
    converted: torch.fx.GraphModule = convert_pt2e(observed)
    return converted


def arrays(inputs: Sequence[torch.Tensor]) -> list[np.ndarray]:
    return [tensor.numpy().copy() for tensor in inputs]


@contextlib.contextmanager
def failing_on_error() -> Iterator[None]:
    """Turn any unexpected exception into a Failure, since the model is valid."""
    try:
        with without_noise():
            yield
    except (Failure, Unsupported):
        raise
    except Exception as error:
        raise Failure(f"{type(error).__name__}: {error}") from error
