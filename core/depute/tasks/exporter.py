"""`depute.tasks.export`: exports a model with its pre- and postprocessing, and checks them."""

import json
import logging
import os
from collections.abc import Iterable
from typing import Any

import torch

from depute import plugins
from depute.compiler import api
from depute.compiler.locking import exclusive
from depute.errors import ExportError
from depute.llm import text
from depute.llm.checkpoints import quietly
from depute.partitioners.lists import flat_list
from depute.program import Program, view_of
from depute.quantizers.flow import calibrate
from depute.runtime.module import load
from depute.runtime.pipeline import Pipeline
from depute.tasks.base import Bounds, Method, Shapes, Tensors
from depute.tasks.comparison import differences
from depute.tasks.encoder_decoder import for_decode
from depute.tasks.registry import load_checkpoint, task_of
from depute.verify.failure import failure

_log = logging.getLogger("depute")

Examples = dict[str, tuple[torch.Tensor, ...]]


@exclusive
def export(
    model: Any,
    *,
    partitioners: Any = None,
    quantizer: Any = None,
    calibration: Iterable[Any] = (),
    batch: int | Bounds = 1,
    length: int | Bounds | None = None,
    image_size: int | tuple[int, int] | None = None,
    check: bool = True,
    min_snr_db: float | None = None,
) -> Program:
    """Export a Hugging Face model for its whole task, as a Program for `depute.pipeline`.

    `model` is a name or a folder. `partitioners` lists backends in order of preference. `quantizer`
    is as for `depute.quantize`, and `calibration` has its raw inputs: texts, Pillow images, or
    arrays of samples at the model's rate. `batch` and `length`, in tokens or in seconds, are each a
    number or a pair of bounds. `image_size` is a side, or a height and a width.

    `check` compares the whole task with transformers, and raises AccuracyError if they differ.
    Raises ExportError for a model that has no task here.
    """
    _log.info("loading %s", source := os.fspath(model))
    shapes: Any = {"batch": batch, "length": length, "image_size": image_size}
    shapes = {name: (n, n) if isinstance(n, int) else n for name, n in shapes.items()}
    whole = TaskExport(load_checkpoint(source), source, partitioners, **shapes)
    if quantizer:
        whole.quantize(quantizer, calibration, min_snr_db)
    return whole.program(check, None if quantizer else min_snr_db)


class TaskExport:
    """The steps of `export`. It holds the task's methods, and example inputs for each."""

    def __init__(self, model: Any, source: str, partitioners: Any, **shapes: Any) -> None:
        self._backends = flat_list(partitioners)
        used = (plugins.find(each.backend_id) for each in self._backends if each.backend_id)
        static = not all(backend.dynamic_shapes for backend in used)
        self._outputs: dict[str, list[str]] = {}
        self._quantized: dict[str, Any] = {}
        with quietly():
            self.task = task_of(model)(model, source, Shapes(**shapes, static=static))
            self._methods = self.task.methods()
            self._examples = self._examples_for(self.task.samples()[0])

    def _examples_for(self, sample: Any) -> Examples:
        """Run the methods in turn on one raw input, as the runtime will. Return their inputs."""
        values: Tensors = self.task.tensors(sample)
        examples = {}
        for name, method in self._methods.items():
            values = for_decode(values) if name == "decode" else values
            inputs = [values[key] for key in method.names]
            try:
                results = method.module(*inputs)
            except (RuntimeError, ValueError, IndexError) as error:
                sizes = [list(x.shape) for x in inputs]
                raise ExportError(f"the model fails on inputs of sizes {sizes}: {error}") from error
            examples[name] = tuple(torch.cat([x] * method.batch) for x in inputs)
            self._outputs[name], values = list(results), values | results
        return examples

    def quantize(
        self, quantizer: Any, samples: Iterable[Any], min_snr_db: float | None
    ) -> list[Any]:
        """Quantize the methods that run the model itself, and return a `Calibrated` for each."""
        _log.info("quantizing")
        with quietly():
            data = list(map(self._examples_for, samples))
        # Use a calibration sample as the example, since a synthetic one could lie outside the
        # calibrated ranges.
        self._examples = data[0] if data else self._examples
        models = {name: method for name, method in self._methods.items() if method.is_model}
        calibrated = [
            calibrate(
                method.module,
                self._examples[name],
                quantizer=quantizer,
                calibration=[each[name] for each in data] or None,
                dynamic_shapes=_dynamic_shapes(method),
            )
            for name, method in models.items()
        ]
        for name, each in zip(models, calibrated, strict=True):
            if min_snr_db is not None:
                each.meet(min_snr_db)
            self._quantized[name] = each.exported_program()
        return calibrated

    def program(self, check: bool, min_snr_db: float | None) -> Program:
        program = self._export(self._quantized, self._backends, check=check, min_snr_db=min_snr_db)
        if check:
            _log.info("comparing the task with transformers")
            self._check(program)
        return program

    def _export(self, quantized: dict[str, Any], backends: list[Any], **settings: Any) -> Program:
        task, methods = self.task, self._methods
        described = {"version": 1, "task": task.name, "driver": task.driver, "input": task.input}
        described |= task.settings() | {"outputs": self._outputs}
        constants: dict[str, str] = {}
        if task.tokenizer is not None:
            described["tidies_spaces"] = _tidies_spaces(task.tokenizer)
            # A CTC model is decoded from its labels alone, so its tokenizer is not stored.
            constants = {} if task.driver == "ctc" else text.describe(task.tokenizer, chat=False)
        # Pre- and postprocessing stay in fp32, on those of the user's backends that run on the CPU.
        on_cpu = [each for each in backends if each.runs_on_cpu and not each.fp16]
        return api.export(
            {name: quantized.get(name, method.module) for name, method in methods.items()},
            self._examples,
            partitioners={name: backends if x.is_model else on_cpu for name, x in methods.items()},
            dynamic_shapes={
                name: _dynamic_shapes(x) for name, x in methods.items() if name not in quantized
            },
            constant_methods=constants | {"get_task": json.dumps(described)},
            **settings,
        )

    def _check(self, program: Program) -> None:
        """Compare the exported task's answers with transformers'.

        If the program has lower precision, or could not be fully checked here, a plain fp32 export
        is compared in its place.
        """
        report, task = program.report, self.task
        is_exact = not report.loss and not report.unchecked
        checked = program if is_exact else self._export({}, flat_list(None), check=False)
        ours = Pipeline(load(view_of(checked), verify=False))
        for sample in task.samples():
            with quietly():
                problem = next(differences(*task.answers(sample, ours)), None)
            if problem:
                raise failure(
                    "capture",
                    "task",
                    f"The file does not do {task.name} as transformers does: {problem}. depute may "
                    "lack a step of its processor. Export a plain forward pass with --no-task",
                )
        how = "" if is_exact else ", when its methods run in fp32 on the CPU"
        report.notes.append(f"The task {task.name} gives transformers' answer from raw input{how}")


def _dynamic_shapes(method: Method) -> Any:
    sizes = (method.sizes.get(name, {}) for name in method.names)
    return tuple({axis: size for axis, size in own.items() if size is not None} for own in sizes)


def _tidies_spaces(tokenizer: Any) -> bool:
    """Whether transformers removes the spaces before punctuation. It never does after BPE."""
    model = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    return bool(tokenizer.clean_up_tokenization_spaces) and type(model).__name__ != "BPE"
