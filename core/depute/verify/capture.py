"""The capture check: compares the compiler's rewritten graph with the user's eager model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from torch.export import ExportedProgram

from depute.compiler.capture.functional import functionalize
from depute.compiler.ir.interpreter import mutated_inputs
from depute.compiler.ir.method import Method
from depute.compiler.passes.constant_folding import fold_constants
from depute.compiler.passes.normalize import import_programs
from depute.graph.nodes import user_outputs
from depute.verify.failure import REMEDY, failure
from depute.verify.reference import Answer, Reference
from depute.verify.replays import Replays
from depute.verify.results import Result
from depute.verify.tolerance import FP32, Difference, form_problem
from depute.verify.trials import Kind, Trial

# Yields the name of each stage of export, in order, with the programs or methods that it produces.
Stages = Callable[[], Iterable[tuple[str, Mapping[str, ExportedProgram] | Mapping[str, Method]]]]

_SIZE_ONE = (
    "This run had dynamic sizes of 1, for which the model may take a path that tracing did not "
    'see. Rule them out with Dim("name", min=2, max=...).\n'
)


def with_mutated_inputs(answer: Answer, method: Method) -> list[Any]:
    """The outputs followed by the mutated inputs, as `Interpreter.run` orders them."""
    return [*answer, *(answer.inputs[position] for position in mutated_inputs(method.graph))]


def tracing_stages(reference: Reference) -> Iterator[tuple[str, Mapping[str, ExportedProgram]]]:
    yield "torch.export", reference.programs
    yield "functionalizing", {name: functionalize(p) for name, p in reference.programs.items()}


def rewriting_stages(programs: Mapping[str, ExportedProgram]) -> Iterator[tuple[str, Any]]:
    methods = import_programs(programs)
    yield "normalizing", methods
    for method in methods.values():
        fold_constants(method.graph)
    yield "constant folding", methods


def random_difference(got: Any, want: Any, result: Result) -> Difference:
    """Compare a random output by dtype and shape only. Skip even that if its shape may vary."""
    return Difference(0.0, "" if result.selected else form_problem(got, want))


class CaptureCheck:
    def __init__(
        self,
        reference: Reference,
        replays: Replays,
        results: Mapping[str, list[Result]],
        stages: Stages,
    ) -> None:
        self.reference, self.replays, self.results = reference, replays, results
        self.stages = stages

    def check(self, trial: Trial, answer: Answer) -> float:
        """Returns the largest error, or raises AccuracyError."""
        method = self.replays.methods()[trial.method]
        if len(answer) != len(user_outputs(method.graph)):
            raise failure(
                "capture",
                "torch.export",
                f"{trial.method} has {len(user_outputs(method.graph))} outputs, but the model "
                f"gives {len(answer)} on {trial}. {REMEDY}",
            )
        expected = with_mutated_inputs(answer, method)
        try:
            ours = self.replays.answer(trial)
        except (RuntimeError, IndexError, AssertionError) as error:
            raise GraphFails(f"{type(error).__name__}: {error}") from error
        errors = [0.0]
        for index, result in enumerate(self.results[trial.method]):
            difference = self._difference(ours, expected, trial, index)
            if difference.problem:
                stage = self._first_wrong_stage(expected, trial, index)
                raise failure(
                    "capture",
                    stage,
                    f"{trial.method}: {result.name} is wrong in run "
                    f"{self.replays.trials.index(trial) + 1}, on {trial}: {difference.problem}.\n"
                    f"{_advice(stage, trial)}; {REMEDY}.",
                )
            errors.append(difference.error)
        return max(errors)

    def _difference(self, ours: Any, expected: Any, trial: Trial, index: int) -> Difference:
        result = self.results[trial.method][index]
        if result.random:
            return random_difference(ours[index], expected[index], result)
        return self.replays.judge(ours[index], expected[index], trial, index, result, FP32)

    def _first_wrong_stage(self, expected: list[Any], trial: Trial, index: int) -> str:
        history, method = self.replays.history(trial), self.replays.methods()[trial.method]
        for name, outcome in self.stages():
            graphs: Any = outcome
            if isinstance(graphs[trial.method], ExportedProgram):
                answers = Reference(graphs, graphs, self.reference.initial).answers(history, [])
                if trial not in answers:
                    return name
                ours = with_mutated_inputs(answers[trial], method)
            else:
                ours = Replays(graphs.copy, history).answer(trial)
            if self._difference(ours, expected, trial, index).problem:
                break
        return name


class GraphFails(Exception):
    """The graph raises on inputs that the model runs."""


def _advice(stage: str, trial: Trial) -> str:
    if stage != "torch.export":
        return "The graph was right before that stage of depute's. Please report it"
    return _SIZE_ONE * (trial.kind is Kind.SIZE_ONE) + (
        "Tracing recorded something other than the model does. Look for a branch on a size or on "
        "`torch.compiler.is_exporting()`, a value from NumPy or `random`, or state in a Python "
        "attribute"
    )
