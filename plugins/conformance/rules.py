"""The rules of the plugin contract. Each is checked on a few models that the backend fully runs.

The first line of a rule's docstring is its description in the results.
"""

import contextlib
import dataclasses
import random
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any

import numpy as np
import torch

import depute
from depute.errors import Unsupported
from depute.format import pte
from depute.graph import constant_of
from depute.plugins.conformance import leaks
from depute.plugins.conformance.cases import Case, all_cases
from depute.plugins.conformance.processes import in_fresh_process
from depute.plugins.conformance.target import Failure, Target, unpack
from depute.plugins.conformance.trial import Trial, arrays, first_fallback, prepare
from depute.verify.tolerance import compare

# The rules use one case from each of these groups: the first that the backend runs in full. Each
# suffix in _FORMS is tried in turn.
_MODELS = (("model/mlp", "linear/1"), ("model/inverted-residual", "conv2d/1"), ("add/1",))
_FORMS = ("", "/quantized", "/fp16")


class RuleModels:
    """The models that rules are checked on, exported once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        found = [self._first(names) for names in _MODELS]
        if not any(found):
            found = [self._first([name for name in all_cases() if name.endswith("/1")])]
        self.cases = dict(filter(None, found))
        self.trials = list(self.cases.values())

    def _first(self, names: Sequence[str]) -> tuple[Case, Trial] | None:
        for case in filter(None, (all_cases().get(n + form) for form in _FORMS for n in names)):
            with contextlib.suppress(Unsupported):
                if not (trial := _export(self.target, case)).fallback:
                    return case, trial
        return None

    def repeats(self, usual: int) -> int:
        return max(usual // 10, 2) if self.target.info.slow else usual


RULES: dict[str, Callable[[RuleModels], None]] = {}


def rule(function: Callable[[RuleModels], None]) -> Callable[[RuleModels], None]:
    RULES["rule/" + function.__name__.replace("_", "-")] = function
    return function


def apply(name: str, models: RuleModels) -> None:
    if not models.trials:
        raise Unsupported("the backend takes no model whole to check it on")
    RULES[name](models)


def _export(target: Target, case: Case, seed: int = 0) -> Trial:
    model, runs, settings = case.build(seed)
    return prepare(target, model, runs, **settings)


def _outputs(trial: Trial, module: depute.Module | None = None, run: int = 0) -> list[Any]:
    return (module or depute.load(trial.buffer)).run(*arrays(trial.runs[run]))


def _require_same(trial: Trial, got: list[Any], want: list[Any], when: str) -> None:
    """Require two of the backend's own answers to agree.

    PyTorch is not the reference here, so that a wrong op does not also fail this rule.
    """
    for ours, theirs in zip(got, want, strict=True):
        if compare(ours, torch.as_tensor(theirs), trial.target.tolerance).problem:
            raise Failure(f"the answer changes {when}")


@rule
def light_entry_point(models: RuleModels) -> None:
    """The entry point does not import torch, as every process that loads a file imports it."""
    entries = metadata.entry_points(group="depute", name=models.target.info.name)
    if not entries:
        raise Unsupported("no entry point has the plugin's name")
    (module,) = {entry.module for entry in entries}
    code = f"import sys; sys.path[:] = {sys.path}; import {module} as plugin; "
    code += "plugin.depute_backend(); sys.exit('torch' in sys.modules)"
    if subprocess.run([sys.executable, "-c", code], check=False).returncode:
        raise Failure(f"importing {module} imports torch. Name the parts as 'module:attribute'")


@rule
def graph_untouched(models: RuleModels) -> None:
    """Partitioning changes no node, metadata or weight."""

    def snapshot(graph: torch.fx.Graph) -> Any:
        weights = [w.clone() for w in map(constant_of, graph.nodes) if w is not None]
        return str(graph), [sorted(node.meta) for node in graph.nodes], weights

    for trial in models.trials:
        program = depute.to_edge(trial.captured).exported_program()
        *before, old = snapshot(program.graph)
        models.target.partitioner().partition(program)
        *after, new = snapshot(program.graph)
        if before != after or not all(map(torch.equal, old, new)):
            raise Failure("partition changed the graph's nodes, their `meta` or its weights")


@rule
def accepted_compiles(models: RuleModels) -> None:
    """What the partitioner accepts compiles, and runs, also as several methods of one file."""
    trials = {f"method{number}": trial for number, trial in enumerate(models.trials * 2)}
    edge = depute.to_edge({name: trial.captured for name, trial in trials.items()})
    lowered = edge.to_backend([models.target.partitioner()])
    module = depute.load(lowered.to_executorch().buffer)
    for name, trial in trials.items():
        first_fallback(lowered.exported_program(name).graph)
        answer = module.run(*arrays(trial.runs[0]), method=name)
        _require_same(trial, answer, _outputs(trial), "when the file has other methods too")


@rule
def reproducible(models: RuleModels) -> None:
    """Exporting again gives the same bytes, also in a process with another hash seed."""
    packed, cases = models.target.pack(), list(models.cases)
    first = [_backend_data(trial.buffer) for trial in models.trials]
    if _export_all(packed, cases) != first:
        raise Failure("a second export of the same model gave other blobs or named data")
    if in_fresh_process(_export_all, packed, cases) != first:
        raise Failure(
            "another process gave other blobs or named data for the same model. Look for the order "
            "of a set, an address or a path"
        )


def _backend_data(buffer: bytes) -> Any:
    contents = pte.parse(memoryview(buffer))
    named = {k: bytes(v) for k, v in contents.named_data.items() if not k.startswith("depute.")}
    return list(map(bytes, contents.blobs)), named


def _export_all(packed: bytes, cases: list[Case]) -> list[Any]:
    return [_backend_data(_export(unpack(packed), case).buffer) for case in cases]


@rule
def file_stands_alone(models: RuleModels) -> None:
    """The file runs in a process that never saw the model."""
    files = [(trial.buffer, arrays(trial.runs[0])) for trial in models.trials]
    answers = in_fresh_process(_run_all, models.target.pack(), files)
    for trial, answer in zip(models.trials, answers, strict=True):
        _require_same(trial, answer, _outputs(trial), "in a process that did not export the file")


def _run_all(packed: bytes, files: list[tuple[bytes, list[np.ndarray]]]) -> list[Any]:
    unpack(packed)
    return [depute.load(buffer).run(*inputs) for buffer, inputs in files]


@rule
def inputs_untouched(models: RuleModels) -> None:
    """A run writes neither to its inputs nor to the file."""
    for trial in models.trials:
        inputs, file = arrays(trial.runs[0]), bytes(bytearray(trial.buffer))
        depute.load(file).run(*inputs)
        if not all(map(np.array_equal, inputs, arrays(trial.runs[0]))) or file != trial.buffer:
            raise Failure("the backend wrote to an input, its blob or its named data")


@rule
def unknown_option(models: RuleModels) -> None:
    """A misspelt run-time option is refused."""
    with contextlib.suppress(depute.Error):
        options = {models.target.info.name: {"no_such_option": "1"}}
        depute.load(models.trials[0].buffer, options=options)
        raise Failure('the backend took the option "no_such_option"')


@rule
def modules_independent(models: RuleModels) -> None:
    """Loading, running and freeing a module, with other weights, does not disturb another."""
    for case, trial in models.cases.items():
        twin = _export(models.target, case, seed=1)
        module = depute.load(trial.buffer)
        alone = _outputs(trial, module)
        other = depute.load(twin.buffer)
        twin_answer = _outputs(twin, other)
        _require_same(trial, _outputs(trial, module), alone, "once another module is loaded")
        del module
        _require_same(twin, _outputs(twin, other), twin_answer, "once another module is freed")
        twin.verify()


@rule
def threads(models: RuleModels) -> None:
    """Modules run at once on separate threads, and threads share one, with the same answers."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for trial in models.trials:
            _race(trial, models.repeats(100))
    finally:
        sys.setswitchinterval(interval)


def _race(trial: Trial, repeats: int) -> None:
    shared, count = depute.load(trial.buffer, threads=2), 4
    alone = [_outputs(trial, shared, run) for run in (0, 1)]
    start = threading.Barrier(count)

    def work(index: int) -> list[list[Any]]:
        inputs = arrays(trial.runs[index % 2])
        start.wait()
        module = shared if index < 2 else depute.load(trial.buffer, threads=2)
        return [module.run(*inputs) for _ in range(repeats)]

    with ThreadPoolExecutor(count) as pool:
        for index, answers in enumerate(pool.map(work, range(count))):
            for answer in answers:
                _require_same(trial, answer, alone[index % 2], "while other threads run")


@rule
def state_resets(models: RuleModels) -> None:
    """A buffer that the backend holds is shared by methods, kept apart by modules, and reset."""
    trials = []
    for name in ("accumulator", "kv-cache", "accumulator/fp16", "kv-cache/fp16"):
        with contextlib.suppress(Unsupported):
            trials.append(_export(models.target, all_cases()[f"model/{name}"]))
    trial = next((trial for trial in trials if trial.holds_state), None)
    if trial is None:
        raise Unsupported("the backend holds no state")
    trial.verify()
    edge = depute.to_edge({"forward": trial.captured, "again": trial.captured})
    lowered = edge.to_backend([models.target.partitioner()])
    buffer = lowered.to_executorch().buffer
    single, module = depute.load(trial.buffer), depute.load(buffer)
    first, second = _outputs(trial, single), _outputs(trial, single, run=1)
    for _ in range(2):
        _require_same(trial, _outputs(trial, module), first, "after a reset")
        _require_same(trial, _outputs(trial), first, "in a new module, after another has run")
        again = module.run(*arrays(trial.runs[1]), method="again")
        _require_same(trial, again, second, "when a second method uses the buffer")
        module.reset()


@rule
def no_leak(models: RuleModels) -> None:
    """Neither runs nor modules that come and go use more and more memory, files or threads."""
    trial = models.trials[0]
    module, inputs = depute.load(trial.buffer), arrays(trial.runs[0])
    actions = {
        "run": (lambda: module.run(*inputs), 50),
        "module that is loaded and freed": (lambda: depute.load(trial.buffer).run(*inputs), 20),
    }
    for what, (action, repeats) in actions.items():
        if growth := leaks.steady_growth(action, models.repeats(repeats)):
            raise Failure(f"each {what} leaves behind {growth}")


@rule
def damaged_blob(models: RuleModels) -> None:
    """A damaged blob gives an error, never a crash or a hang.

    An empty or random blob must be refused. A truncated blob may instead give the right answer, as
    it may have lost only padding. A blob with one changed byte may be valid, with any answer.
    """
    blobs = [bytes(pte.parse(memoryview(trial.buffer)).blobs[0]) for trial in models.trials]
    for trial, blob in zip(models.trials, blobs, strict=True):
        right, noise = _outputs(trial), random.Random(0)
        for what, foreign in (("empty", b""), ("random bytes", noise.randbytes(len(blob)))):
            if foreign != blob and _run_with(trial, foreign, what) is not None:
                raise Failure(f"it ran with a blob that was {what}")
        for size in sorted({1, 8, len(blob) // 4, len(blob) // 2, len(blob) - 1}):
            what = f"cut from {len(blob)} to {size} bytes"
            if (answer := _run_with(trial, blob[:size], what)) is not None:
                _require_same(trial, answer, right, f"with no error when the blob is {what}")
        for other in blobs:
            _run_with(trial, other, "that of another model")
        for at, mask in _corruptions(len(blob), models.repeats(100), noise):
            changed = blob[:at] + bytes([blob[at] ^ mask]) + blob[at + 1 :]
            _run_with(trial, changed, f"changed at byte {at} by xor with {mask}")


def _corruptions(size: int, count: int, noise: random.Random) -> Iterator[tuple[int, int]]:
    """Yield (offset, xor mask) pairs. Half are near the start, where headers tend to be."""
    for number in range(count if size else 0):
        at = noise.randrange(size if number % 2 else min(size, 256))
        yield at, noise.choice([1 << noise.randrange(8), 0xFF])


def _run_with(trial: Trial, blob: bytes, what: str) -> list[Any] | None:
    # If the worker crashes, its last printed line goes into the report.
    print(f"trying a blob that is {what}", file=sys.stderr, flush=True)
    contents = pte.parse(memoryview(trial.buffer))
    contents.blobs[0] = memoryview(blob)
    with contextlib.suppress(depute.Error):
        return _outputs(dataclasses.replace(trial, buffer=b"".join(pte.serialize(contents))))
    return None
