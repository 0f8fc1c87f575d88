"""Computes the reference outputs, by running the user's own model eagerly."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph
from torch.overrides import TorchFunctionMode

from depute._torch import pytree
from depute.compiler.capture.assignments import with_exact_assignments
from depute.compiler.capture.programs import identity, weights_of
from depute.compiler.capture.snapshot import Snapshot, preserved
from depute.compiler.ir.interpreter import copies
from depute.errors import ExportError
from depute.verify.failure import REMEDY, failure
from depute.verify.tolerance import FP32, compare
from depute.verify.trials import Kind, Trial, with_other_values

# How many times a model is called again to detect state in its Python attributes.
_REPEATS = 4
# If a call changes an integer attribute of the model, the attribute is also advanced by this much.
# That exposes a counter that affects the result only rarely. The number is prime, so that it is not
# a multiple of any likely period.
_LEAP = 1_000_003


class Answer(list[Any]):
    """A call's flattened outputs. `inputs` holds the inputs after any mutation by the call."""

    inputs: list[Any]


class Reference:
    """Runs each method's nn.Module or ExportedProgram, and then restores its state.

    `programs` are what torch.export captured. `initial` has the starting value of each tensor that
    they mutate, keyed by the tensor's `identity`.
    """

    def __init__(
        self,
        models: Mapping[str, Any],
        programs: Mapping[str, ExportedProgram],
        initial: Mapping[Any, Tensor],
    ) -> None:
        self.models, self.programs, self.initial = models, programs, initial
        weights = (w for program in programs.values() for w in weights_of(program).values())
        plain = (w for w in weights if initial and type(w) in (Tensor, torch.nn.Parameter))
        self._written = [(w, initial[identity(w)]) for w in plain if identity(w) in initial]

    def answers(self, trials: Sequence[Trial], notes: list[str]) -> dict[Trial, Answer]:
        """Run the trials in order. If the model fails on a generated input, only add a note."""
        found: dict[Trial, Answer] = {}
        with preserved(self.models.values(), self._written) as snapshot:
            for trial in trials:
                try:
                    found[trial] = self._call(trial)
                except Exception as error:
                    if trial.kind is Kind.EXAMPLE:
                        raise ExportError(
                            f"{trial.method}: PyTorch fails on the example inputs with "
                            f"{type(error).__name__}: {error}. Give inputs that the model can run; "
                            f"{REMEDY}"
                        ) from error
                    notes.append(f"Not compared on {trial}, where PyTorch fails: {error!r:.200}")
                    if self._written:
                        break  # the buffers may be half updated
            if any(isinstance(model, torch.nn.Module) for model in self.models.values()):
                examples = {t: answer for t, answer in found.items() if t.kind is Kind.EXAMPLE}
                self._refuse_hidden_state(examples, snapshot)
        return found

    def separate_answers(self, trials: Sequence[Trial]) -> Iterator[Answer]:
        """Run the trials independently: each starts from the model's current state."""
        with preserved(self.models.values(), self._written) as snapshot:
            for trial in trials:
                yield self._call(trial)
                snapshot.restore()

    def _call(self, trial: Trial) -> Answer:
        model, program = self.models[trial.method], self.programs[trial.method]
        inputs = copies(trial.inputs)
        with as_captured(program.graph):
            if isinstance(model, ExportedProgram):
                results = _run_program(with_exact_assignments(model), inputs)
            else:
                args, kwargs = pytree.tree_unflatten(inputs, program.call_spec.in_spec)
                results = pytree.tree_leaves(model(*args, **kwargs))
        answer = Answer(copies(results))
        answer.inputs = inputs
        return answer

    def _refuse_hidden_state(self, first: dict[Trial, Answer], snapshot: Snapshot) -> None:
        """Raise AccuracyError if a call gives another result with the same inputs and buffers."""
        changed = snapshot.changes()

        def repeat() -> None:
            snapshot.restore_buffers()
            for trial, answer in first.items():
                for got, want in zip(self._call(trial), answer, strict=False):
                    if problem := compare(got, want, FP32, local=True).problem:
                        raise _hidden_state(trial.method, list(changed), problem)

        if not changed:
            return repeat()
        snapshot.restore()
        for seed in range(_REPEATS):
            # Call with other values in between, in case an attribute caches an input.
            with contextlib.suppress(Exception):
                for trial in first:
                    self._call(Trial(trial.method, with_other_values(trial.inputs, seed)))
            repeat()
        for holder, key, old in snapshot.changes().values():
            if type(old) is int and type(holder[key]) is int:
                holder[key] += _LEAP * (1 if holder[key] > old else -1)
        with contextlib.suppress(LookupError):  # the advanced integer may be an index into a list
            repeat()


def _hidden_state(method: str, attributes: list[str], problem: str) -> Exception:
    names = ", ".join(f'"{name}"' for name in attributes[:5])
    where = f"the plain Python attribute {names}" if names else "a closure or a global"
    return failure(
        "capture",
        "torch.export",
        f"{method} gives another answer when it is called again with the same inputs "
        f"({problem.replace('PyTorch gives', 'the first call gave')}). It keeps state in {where}, "
        "which tracing takes to be a constant. Keep that state in a tensor, register it with "
        f"`register_buffer`, and update it in place. To export the first call alone, {REMEDY}",
    )


@contextlib.contextmanager
def as_captured(graph: Graph) -> Iterator[None]:
    """Makes an eager call repeatable, and keeps it on the path that tracing took."""
    has_empty = any(_makes_empty(node.meta.get("origin", node.target)) for node in graph.nodes)
    # Turn off the fast path of nn.TransformerEncoder. It zeroes padded positions, but the path that
    # tracing records does not.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with seeded(), torch.no_grad(), _ZeroEmpty() if has_empty else contextlib.nullcontext():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


@contextlib.contextmanager
def seeded() -> Iterator[None]:
    """Every such block draws the same random numbers, and the user's sequence is not disturbed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


class _ZeroEmpty(TorchFunctionMode):
    """Exported programs fill `torch.empty` tensors with zeros, so this makes PyTorch do so too."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return result.zero_() if _makes_empty(func) else result


def _makes_empty(function: Any) -> bool:
    return getattr(function, "__name__", "").startswith(("empty", "new_empty"))


def _run_program(program: ExportedProgram, flat: list[Any]) -> list[Any]:
    """Like `program.module()(...)`, which would take longer to build than to run."""
    signature, weights, given = program.graph_signature, weights_of(program), iter(flat)
    positions = itertools.count()
    inputs = {
        spec.target or spec.arg.name or str(next(positions)): (
            next(given) if spec.kind == InputKind.USER_INPUT else weights[spec.target or ""]
        )
        for spec in signature.input_specs
    }
    values = list(program.graph_module(*inputs.values()))
    kinds = [spec.kind for spec in signature.output_specs]
    if set(kinds) != {OutputKind.USER_OUTPUT}:
        values = copies(values)  # a result may be a view of a buffer that is about to change
    for spec, value in zip(signature.output_specs, values, strict=True):
        if spec.kind != OutputKind.USER_OUTPUT:
            inputs[spec.target or ""].copy_(value)
    return [x for kind, x in zip(kinds, values, strict=True) if kind == OutputKind.USER_OUTPUT]
