"""Computes the reference outputs, by running the user's own model eagerly."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Graph
from torch.overrides import TorchFunctionMode

from depute._torch import is_fake, pytree
from depute.compiler.capture.assignments import with_exact_assignments
from depute.compiler.capture.buffers import identity
from depute.compiler.capture.program_inputs import graph_inputs, weights_of
from depute.compiler.capture.snapshot import Snapshot, preserved
from depute.compiler.diagnostics import show
from depute.compiler.ir.interpreter import copies
from depute.errors import AccuracyError, ExportError
from depute.verify import side_effects
from depute.verify.failure import REMEDY
from depute.verify.hidden_state import refuse_hidden_state
from depute.verify.trials import Kind, Trial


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
        changed: dict[str, Any] = {}
        generators = side_effects.generator_states()
        with preserved(self.models.values(), self._written) as snapshot:
            for trial in trials:
                try:
                    found[trial] = self._call(trial)
                    changed |= snapshot.changes()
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
                self._refuse_reshaped_buffers(trial, snapshot)
            if any(isinstance(model, torch.nn.Module) for model in self.models.values()):
                examples = {t: answer for t, answer in found.items() if t.kind is Kind.EXAMPLE}
                has_drawn = generators != side_effects.generator_states()
                for index, trial in enumerate(examples):
                    try:
                        notes += self._check_side_effects(trial, snapshot, has_drawn)
                    except Exception as error:
                        # A later method may fail because it needs an earlier one to run first.
                        if not index or isinstance(error, AccuracyError):
                            raise
                refuse_hidden_state(self._call, examples, snapshot, list(changed))
        return found

    def _check_side_effects(self, trial: Trial, snapshot: Snapshot, has_drawn: bool) -> list[str]:
        model, program = self.models[trial.method], self.programs[trial.method]
        if isinstance(model, ExportedProgram):
            return []

        def call(arguments: Any) -> list[Any]:
            snapshot.restore()
            with as_captured(program.graph):
                return pytree.tree_leaves(model(*arguments[0], **arguments[1]))

        side_effects.refuse_caught_error(trial.method, program)
        if has_drawn:
            side_effects.refuse_python_randomness(call, trial, program.call_spec.in_spec)
        return side_effects.check_assigned_inputs(call, trial, program.call_spec.in_spec)

    def _refuse_reshaped_buffers(self, trial: Trial, snapshot: Snapshot) -> None:
        for (old, _), new in zip(self._written, snapshot.written_values(), strict=True):
            if new is None or (new.dtype, new.shape) != (old.dtype, old.shape):
                raise ExportError(
                    f"{trial.method} replaces the mutable buffer {show(old)} with {show(new)}. A "
                    "buffer must keep its dtype and shape, so register it at its largest size"
                )

    def separate_answers(self, trials: Sequence[Trial]) -> Iterator[Answer]:
        """Run the trials independently: each starts from the model's current state."""
        with preserved(self.models.values(), self._written) as snapshot:
            for trial in trials:
                yield self._call(trial)
                snapshot.restore()

    def _call(self, trial: Trial, observe: Callable[[Any], None] = lambda _: None) -> Answer:
        model, program = self.models[trial.method], self.programs[trial.method]
        observe(inputs := copies(trial.inputs))
        with as_captured(program.graph):
            if isinstance(model, ExportedProgram):
                results = _run_program(with_exact_assignments(model), inputs)
            else:
                args, kwargs = pytree.tree_unflatten(inputs, program.call_spec.in_spec)
                results = pytree.tree_leaves(model(*args, **kwargs))
        if any(map(is_fake, results)):
            raise RuntimeError(
                "tracing left a tensor with no values in a cache outside the model, such as an "
                "lru_cache. Clear that cache, and call the model once before you export it"
            )
        answer = Answer(copies(results))
        answer.inputs = inputs
        return answer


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
    signature, given = program.graph_signature, graph_inputs(program, flat)
    inputs = dict(zip((x.target or x.arg.name for x in signature.input_specs), given, strict=True))
    values = list(program.graph_module(*given))
    kinds = [spec.kind for spec in signature.output_specs]
    if set(kinds) != {OutputKind.USER_OUTPUT}:
        values = copies(values)  # a result may be a view of a buffer that is about to change
    for spec, value in zip(signature.output_specs, values, strict=True):
        if spec.kind != OutputKind.USER_OUTPUT:
            inputs[spec.target or ""].copy_(value)
    return [x for kind, x in zip(kinds, values, strict=True) if kind == OutputKind.USER_OUTPUT]
