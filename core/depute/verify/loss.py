"""The loss check: compares a quantized or fp16 file with the user's float model.

The measure is each output's signal-to-noise ratio (SNR), which must be above a floor in dB.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram

from depute.report import Agreement, LayerLoss, Loss
from depute.verify import metrics
from depute.verify.failure import failure
from depute.verify.results import Result
from depute.verify.tolerance import as_real, is_numeric
from depute.verify.trials import is_placeholder

DEFAULT_FLOOR_DB = 10.0
# An exported file may be this much noisier than its graph in PyTorch and still pass. So a search
# for a target SNR aims this much higher.
LOWERING_ALLOWANCE_DB = 3.0
# An output of integer labels has no SNR, so at least this fraction of them must be unchanged.
_LEAST_AGREEMENT = 0.5
_MOST_NAMED = 8
# The report lists this as unchecked if the model was not quantized by depute, since there is then
# no float model to compare with.
WEIGHTS_LOSS = "the loss from the quantized weights"


@dataclass
class Samples:
    """The flattened inputs of some calls, and the float model's outputs for each call."""

    # The samples' name in the report, such as "the example".
    name: str
    inputs: list[list[Any]]
    expected: list[list[Any]]

    @property
    def are_typical(self) -> bool:
        """False for inputs such as all zeros, whose SNR is reported but need not meet the floor."""
        return not all(map(is_placeholder, self.inputs))


@dataclass
class Baseline:
    """The float model's results. `depute.quantize` attaches them to its output, for export."""

    samples: list[Samples]
    floor_db: float
    # How the float graph compared with the user's model, before it was quantized.
    capture: Agreement
    notes: list[str]
    layers: list[LayerLoss]

    def attach(self, program: ExportedProgram) -> None:
        program._depute_baseline = self

    @staticmethod
    def of(model: Any) -> "Baseline | None":
        return getattr(model, "_depute_baseline", None)


def measure(
    method: str,
    results: Sequence[Result],
    samples: Samples,
    outputs: Sequence[Sequence[Any]],
    how: str,
) -> Iterator[tuple[Result, Loss]]:
    """The loss of each output that depends on lower precision. `outputs` has a list per sample."""
    for index, result in enumerate(results):
        is_lowered = result.epsilon or result.dequantized
        if not result.is_output or result.random or not is_lowered:
            continue
        pairs = [
            (got[index], want[index]) for got, want in zip(outputs, samples.expected, strict=True)
        ]
        if not is_numeric(first := pairs[0][1]):
            continue
        figures: dict[str, Any] = {}
        is_number = as_real(first).is_floating_point() or (result.rounded and not result.selected)
        if not is_number:
            figures["top1_agreement"] = metrics.agreement(pairs)
        else:
            figures.update(snr_db=metrics.snr_db(pairs), cosine=metrics.cosine(pairs))
            if (axis := metrics.class_axis(result.name, first)) is not None:
                figures["top1_agreement"] = metrics.top1_agreement(pairs, axis)
        yield result, Loss(method, result.name, samples.name, how, **figures)


def is_under(floor_db: float, result: Result, loss: Loss, samples: Samples) -> bool:
    if loss.snr_db is None:
        agrees = (loss.top1_agreement or 0) >= _LEAST_AGREEMENT
        return floor_db > 0 and samples.are_typical and not agrees
    # If topk picks the rows, a harmless swap of two near-equal rows looks like noise. So such an
    # output, like any output on atypical inputs, fails only on an infinite error.
    if result.selected or not samples.are_typical:
        return loss.snr_db == -math.inf < floor_db and not result.selected
    return loss.snr_db < floor_db


def kept_note(names: Sequence[str], kept: int, total: int) -> list[str]:
    """The report's line on the layers that stay in floating point, if there are any."""
    listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
    line = f"Kept in floating point to meet the floor: {kept} of {total} layers ({listed})"
    return [line] if kept else []


def under_the_floor(loss: Loss, floor_db: float, stage: str, remedy: str) -> Exception:
    return failure(
        "loss",
        stage,
        f"{loss}. That is under the floor of {floor_db:g} dB. {remedy}; or lower the floor with "
        "min_snr_db (--min-snr).",
    )
