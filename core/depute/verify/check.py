"""Runs the three accuracy checks on a program, and writes the results in its report.

The capture check compares the compiler's graph with the user's model. The lowering check compares
the exported file with that graph. The loss check compares a quantized or fp16 file with the float
model. A trial is one call of a method, on the example inputs or on a variation of them.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from depute.compiler.ir.delegate import all_nodes
from depute.compiler.ir.interpreter import Interpreter, copies, mutated_inputs
from depute.compiler.ir.method import Method
from depute.errors import Error, ExportError, InputError, Unavailable
from depute.graph.nodes import all_graphs, state_of
from depute.graph.passes import fold_batch_norm
from depute.program import Program
from depute.report import EAGER_MODEL, EXPORTED_PROGRAM, Agreement
from depute.runtime.module import Module
from depute.verify import loss
from depute.verify.branches import check_bodies
from depute.verify.capture import (
    CaptureCheck,
    GraphFails,
    rewriting_stages,
    tracing_stages,
    with_mutated_inputs,
)
from depute.verify.fp16 import ops_needing_fp32
from depute.verify.loss import Baseline, Samples
from depute.verify.lowering import LoweringCheck, backends_of, load_without, why_unchecked
from depute.verify.reference import Answer, Reference, seeded
from depute.verify.replays import Replays
from depute.verify.results import results_of
from depute.verify.rounding import Fp16, Precise
from depute.verify.tolerance import FP32, compare
from depute.verify.trials import Kind, Trial, flatten_example, plan_trials

_QUANTIZATION_REMEDY = (
    "Either the calibration data is unlike these inputs, or the model needs a finer scheme. "
    "`depute.quantize` finds the layers to keep in floating point"
)
_FP16_REMEDY = (
    "Export a float32 model with the backend's fp32 setting, or keep layers from the backend with "
    "`Restrict`"
)


def initial_state(methods: Mapping[str, Method]) -> dict[Any, torch.Tensor]:
    """Each mutable buffer's initial value, keyed by the identity of the model's tensor."""
    states = (state_of(node) for method in methods.values() for node in all_nodes(method.graph))
    return {state.identity: state.initial for state in states if state}


def with_batch_norms_folded(methods: Mapping[str, Method]) -> dict[str, Method]:
    """Copies of the methods with batch norms folded, as they are when the file is written."""
    folded = {name: method.copy() for name, method in methods.items()}
    for method in folded.values():
        for graph in all_graphs(method.graph):
            fold_batch_norm(graph)
    return folded


def describe_model(model: Any) -> str:
    return EXPORTED_PROGRAM if isinstance(model, ExportedProgram) else EAGER_MODEL


class Verification:
    """One program's checks.

    `methods` are the partitioned graphs. `examples` has each method's (args, kwargs), or None if
    the method has no example and so cannot be checked.
    """

    def __init__(
        self,
        program: Program,
        methods: Mapping[str, Method],
        models: Mapping[str, Any],
        programs: Mapping[str, ExportedProgram],
        examples: Mapping[str, Any],
        floor_db: float | None = None,
    ) -> None:
        self.program, self.report, self.methods = program, program.report, methods
        self.reference = Reference(models, programs, initial_state(methods))
        self.floor_db = floor_db
        self.examples = {
            name: flatten_example(name, methods[name].in_spec, example)
            for name, example in examples.items()
            if example is not None
        }
        self.results = results_of(methods)
        self.report.unchecked = {
            f"the method {name}": "has no example inputs"
            for name in examples.keys() - self.examples
        }
        self.folded = functools.cache(lambda: with_batch_norms_folded(methods))
        self.replays = Replays(self.folded, [])
        self.module: Module | None = None

    def run(self) -> None:
        """Raises AccuracyError at the first check that fails."""
        planned = plan_trials(self.examples, self.methods, bool(self.reference.initial))
        expected = self.reference.answers(planned, self.report.notes)
        self.replays.trials = list(expected)
        absent = self._load({trial.method for trial in expected})
        runnable = [trial for trial in expected if trial.method not in absent]
        actual = self._run_file(runnable)
        # The file skips the methods that cannot run here, and so their writes to shared buffers.
        # Its reference must skip them too.
        lowered = self.replays if not absent else Replays(self.folded, list(actual))
        capture = CaptureCheck(self.reference, self.replays, self.results, self._stages)
        lowering = LoweringCheck(self.program, lowered, self.results)
        errors: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        through_graph = set()
        for trial, answer in expected.items():
            if trial in runnable and trial not in actual:
                continue
            captured, ran = errors[trial.method]
            if (
                trial in actual
                and (error := self._direct(trial, actual[trial], answer)) is not None
            ):
                captured.append(error)
                ran.append(error)
                continue
            through_graph.add(trial.method)
            try:
                captured.append(capture.check(trial, answer))
            except GraphFails as why:
                self._refused(trial, why)
                break
            if trial in actual:
                ran.append(lowering.check(trial, actual[trial]))
        for name, (captured, ran) in errors.items():
            self._record(name, captured, ran, name in through_graph)
        for trial, answer in expected.items():
            if trial.kind is Kind.EXAMPLE:
                self._note_useless_outputs(trial, answer)
                self._check_loss(trial, answer, actual.get(trial))
            elif trial.kind is Kind.SIZE_ONE:
                name = trial.method
                check_bodies(self.reference.models[name], self.reference.programs[name], trial)

    def ops_needing_fp32(self) -> frozenset[int]:
        """After a failed check, return the debug handles of the ops that need fp32, if any."""
        if not any(result.fp16 for results in self.results.values() for result in results):
            return frozenset()
        floor_db = loss.DEFAULT_FLOOR_DB if self.floor_db is None else self.floor_db
        return ops_needing_fp32(self.replays, self.results, floor_db)

    def _stages(self) -> Iterator[tuple[str, Any]]:
        """Repeat export stage by stage, to find the stage at which the graph went wrong."""
        yield from tracing_stages(self.reference)
        yield from rewriting_stages(self.reference.programs)
        yield "decomposition", self.methods
        yield "batch-norm folding", self.folded()

    def _load(self, wanted: set[str]) -> set[str]:
        """Load the methods that can run here as `self.module`, and return the others."""
        absent = self._methods_that_cannot_run()
        try:
            self.module = load_without(self.program, absent) if wanted - absent else None
        except Unavailable:
            # Some partition was compiled for a device that this machine lacks. Load each method
            # alone, to find the methods that have such a partition.
            for name in sorted(self.methods.keys() - absent):
                try:
                    load_without(self.program, self.methods.keys() - {name})
                except Unavailable as why:
                    absent.add(name)
                    self.report.unchecked[f"the lowering of {name}"] = f"cannot run here ({why})"
            self.module = load_without(self.program, absent) if wanted - absent else None
        return absent

    def _methods_that_cannot_run(self) -> set[str]:
        used = {name: backends_of(method) for name, method in self.methods.items()}
        absent = set()
        for backend, info in {k: v for found in used.values() for k, v in found.items()}.items():
            if why := why_unchecked(info):
                names = [name for name in used if backend in used[name]]
                absent.update(names)
                consequence = f"so the lowering of {', '.join(names)} was not compared"
                self.report.unchecked[backend] = f"{why}, {consequence}"
        return absent

    def _run_file(self, trials: list[Trial]) -> dict[Trial, list[Any]]:
        found = {}
        for trial in trials:
            try:
                found[trial] = self._call_file(trial)
            except Error as error:
                self._refused(trial, error)
                if self.reference.initial:
                    break  # the buffers may be half updated
        return found

    def _call_file(self, trial: Trial) -> list[Any]:
        assert self.module is not None
        inputs = copies(trial.inputs)
        outputs = self.module.run(*inputs, method=trial.method)
        return outputs + [inputs[i] for i in mutated_inputs(self.methods[trial.method].graph)]

    def _refused(self, trial: Trial, error: Exception) -> None:
        """Raise for a failed run, or only add a note if the trial set dynamic sizes to 1.

        An error at size 1 is tolerated because it is not a silently wrong answer.
        """
        message = f"the exported program fails on {trial}: {error}"
        if trial.kind is not Kind.SIZE_ONE:
            is_own = isinstance(error, Error) and not isinstance(error, InputError)
            raise (type(error) if is_own else ExportError)(message) from error
        self.report.notes.append(f"At a size of 1, {message.splitlines()[0]}")

    def _direct(self, trial: Trial, ours: list[Any], answer: Answer) -> float | None:
        """The file's error against the eager model, or None if that exceeds the fp32 tolerance.

        Agreement here passes both the capture and the lowering check, without running the graph.
        """
        theirs = with_mutated_inputs(answer, self.methods[trial.method])
        if len(ours) != len(theirs):
            return None
        found = [compare(*pair, FP32, local=True) for pair in zip(ours, theirs, strict=True)]
        return None if any(x.problem for x in found) else max((x.error for x in found), default=0.0)

    def _record(self, name: str, captured: list[float], ran: list[float], used_graph: bool) -> None:
        report, model = self.report, self.reference.models[name]
        if baseline := Baseline.of(model):
            report.capture.append(dataclasses.replace(baseline.capture, method=name))
            report.notes += baseline.notes
            report.layers += [dataclasses.replace(x, method=name) for x in baseline.layers]
        reference = "the result of depute.quantize" if baseline else describe_model(model)
        if captured:
            report.capture.append(Agreement(name, reference, max(captured), len(captured)))
        if ran:
            report.lowering.append(
                Agreement(name, "its graph" if used_graph else reference, max(ran), len(ran))
            )
            report.error = max(report.error or 0.0, *ran)
        for result in self.results[name]:
            if result.random:
                report.unchecked[f"{result.name} of {name}"] = (
                    "is random, so only its dtype and shape were compared"
                )

    def _note_useless_outputs(self, trial: Trial, answer: Answer) -> None:
        """Report an all-NaN output as unchecked, since any graph that gives NaN would match it."""
        for result, value in zip(self.results[trial.method], answer, strict=False):
            if torch.is_tensor(value) and value.numel() and value.isnan().all():
                self.report.unchecked[f"{result.name} of {trial.method}"] = (
                    "is all NaN in the model itself, on the example. Give typical inputs"
                )

    def _check_loss(self, trial: Trial, answer: Answer, ours: list[Any] | None) -> None:
        name, results = trial.method, self.results[trial.method]
        if not any(result.epsilon or result.dequantized for result in results):
            return
        model, how = self.reference.models[name], "against the float model"
        floor_db = loss.DEFAULT_FLOOR_DB if self.floor_db is None else self.floor_db
        is_quantized = any(result.dequantized for result in results)
        if baseline := Baseline.of(model):
            sets = [(x, self._run_samples(name, x, ours is None)) for x in baseline.samples]
            floor_db = baseline.floor_db if self.floor_db is None else floor_db
        else:
            if is_quantized:
                self.report.unchecked[f"{loss.WEIGHTS_LOSS} of {name}"] = (
                    "needs the float model, which export has only in a result of depute.quantize"
                )
                if not any(result.epsilon for result in results):
                    return
                answer, how = self.replays.answer(trial, Precise), "against its graph in fp32"
            outputs = self.replays.answer(trial, Fp16, True) if ours is None else ours
            sets = [(Samples("the example", [trial.inputs], [answer]), [outputs])]
        how += ", simulated in PyTorch" * (ours is None)
        for samples, outputs in sets:
            for result, measured in loss.measure(name, results, samples, outputs, how):
                self.report.loss.append(measured)
                # Do not judge integer labels again: `depute.quantize` has already checked the
                # scores that they were computed from.
                is_judged = baseline and measured.snr_db is None
                if not is_judged and loss.is_under(floor_db, result, measured, samples):
                    stage = "quantization" if result.dequantized else "fp16"
                    remedy = _QUANTIZATION_REMEDY if result.dequantized else _FP16_REMEDY
                    raise loss.under_the_floor(measured, floor_db, stage, remedy)

    def _run_samples(self, name: str, samples: Samples, simulated: bool) -> list[list[Any]]:
        """Run each sample from the initial buffer values, as the float model did."""
        outputs = []
        for inputs in samples.inputs:
            if simulated:
                interpreter: Interpreter = Fp16(overflow=True)
                with seeded():
                    outputs.append(interpreter.run(self.folded()[name].graph, inputs))
                continue
            assert self.module is not None
            self.module.reset()
            try:
                outputs.append(self._call_file(Trial(name, inputs)))
            except InputError as error:
                raise ExportError(
                    f"the exported program refuses {samples.name}: {error}"
                ) from error
        return outputs
