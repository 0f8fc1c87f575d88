"""The export report: where each op runs, why any fell back, and what the accuracy checks found."""

import dataclasses
import html
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

# Values of `Agreement.reference`. The second applies if export was given no nn.Module.
EAGER_MODEL, EXPORTED_PROGRAM = "the model", "the ExportedProgram"
TUNED_KERNELS = "tuned kernels"


class MeasuredNote(str):
    """A note with measured figures, which may differ at each export, so it is not saved."""


@dataclass(frozen=True)
class Partition:
    """A group of ops that runs as one call to a backend. `flops` is an estimate of its work."""

    backend: str
    ops: list[str]
    method: str
    # How the backend ran on the exporting machine: "native", "emulated" (on the vendor's emulator)
    # or "stand-in" (another engine ran its compiled code).
    level: str
    flops: int
    # The chip that the partition was compiled for, if it matters.
    chip: str = ""


@dataclass(frozen=True)
class Fallback:
    """An op that no backend took, so one of the runtime's own portable kernels runs it.

    `reason` says why each backend declined the op. `module` and `source` locate it in the model.
    """

    op: str
    reason: str
    module: str
    source: str
    method: str
    flops: int


@dataclass(frozen=True)
class TunedOp:
    """An op, such as attention, that runs on the runtime's optimized kernel, not a CPU backend."""

    op: str
    method: str
    flops: int


@dataclass(frozen=True)
class Agreement:
    """An accuracy check that passed.

    It compared either the captured graph with the model, or the exported file with that graph.
    """

    method: str
    # What the method was compared with, such as "the model".
    reference: str
    # The largest error, as a fraction of the expected value's scale. A file does not store it.
    error: float | None
    runs: int

    def __str__(self) -> str:
        runs = f"{self.runs} run{'s' * (self.runs != 1)}"
        error = "" if self.error is None else f"error {self.error:.1e} "
        return f"{self.method} matches {self.reference} ({error}in {runs})"


@dataclass(frozen=True)
class Loss:
    """The accuracy that one output loses to lower precision. Metrics that do not apply are None."""

    method: str
    output: str
    # The inputs that were used, such as "the example" or "8 calibration samples".
    inputs: str
    # What the output was compared with, such as "against the float model".
    reference: str
    snr_db: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    perplexity: float | None = None
    float_perplexity: float | None = None

    def __str__(self) -> str:
        forms = {
            "snr_db": "{snr_db} dB" if isinstance(self.snr_db, int) else "{snr_db:.1f} dB",
            "cosine": "cosine {cosine:.4f}",
            "top1_agreement": "top-1 agreement {top1_agreement:.0%}",
            "perplexity": "perplexity {perplexity:.2f} for {float_perplexity:.2f}",
        }
        figures = [
            f.format(**vars(self)) for name, f in forms.items() if vars(self)[name] is not None
        ]
        figures += ["with NaN, infinity or a wrong shape"] * (self.snr_db == -math.inf)
        where = f"{self.method}, {self.output}, on {self.inputs}"
        return f"{where}: {', '.join([*figures, self.reference])}"


@dataclass(frozen=True)
class LayerLoss:
    """The SNR of one layer's result against the float model's, earlier layers' noise included."""

    method: str
    module: str
    snr_db: float
    is_quantized: bool = True


@dataclass
class Report:
    """Where each op runs, and the results of the accuracy checks. `print` shows it as a table."""

    # The calls to backends.
    partitions: list[Partition] = field(default_factory=list)
    # The ops that fell back to the portable kernels.
    fallbacks: list[Fallback] = field(default_factory=list)
    # The ops on the runtime's own optimized kernels. They are neither delegated nor fallbacks.
    tuned: list[TunedOp] = field(default_factory=list)
    # The bytes planned for all methods' tensors and for the mutable buffers.
    arena_bytes: int = 0
    # The largest error in `lowering` below, or None if that check did not run.
    error: float | None = None
    # Each check, method or backend that was not verified, with the reason.
    unchecked: dict[str, str] = field(default_factory=dict)
    # Remarks from partitioners, backends' compilers and quantization.
    notes: list[str] = field(default_factory=list)
    # The capture check compares the captured graph with the user's model.
    capture: list[Agreement] = field(default_factory=list)
    # The lowering check compares the file with the captured graph.
    lowering: list[Agreement] = field(default_factory=list)
    # The loss check compares the file with the float model, for outputs of lowered precision.
    loss: list[Loss] = field(default_factory=list)
    # The layers that depute quantized, in the model's order. The HTML page lists them.
    layers: list[LayerLoss] = field(default_factory=list)

    @property
    def delegated_fraction(self) -> float:
        """The fraction of the estimated FLOPs that runs on backends, from 0 to 1."""
        delegated = _flops(self.partitions)
        total = delegated + _flops(self.tuned) + _flops(self.fallbacks)
        return delegated / total if total else float(bool(self.partitions))

    def to_dict(self) -> dict[str, Any]:
        """Return all the fields and `delegated_fraction` as a JSON-serializable dict."""
        fields = dataclasses.asdict(self, dict_factory=finite_items)
        return {**fields, "delegated_fraction": self.delegated_fraction}

    def __str__(self) -> str:
        sections = [table(self._totals())]
        if self.fallbacks:
            rows = self._reasons()
            shown = rows if self.partitions else rows[:9]
            more = len(rows) - len(shown)
            sections.append(table(shown) + f"\n... and {more} more kinds" * bool(more))
        return "\n\n".join([*sections, "\n".join(map(printable, self._remarks()))])

    def _repr_html_(self) -> str:
        remarks = [[line] for line in ("", *self._remarks())]
        tables = [self._totals(), *([self._reasons()] if self.fallbacks else []), remarks]
        return "".join(map(html_table, tables))

    def _remarks(self) -> list[str]:
        lines = [f"Planned memory, besides backends' own: {readable_size(self.arena_bytes)}"]
        lines += self.verification()
        return lines + self.notes

    def verification(self) -> list[str]:
        """Return one line for each result of the accuracy checks, and for each skipped check."""
        lines = [f"Capture: {found}" for found in self.capture]
        if any(found.reference == EXPORTED_PROGRAM for found in self.capture):
            lines.append("Capture: its tracing is unchecked, as depute was not given the module")
        lines += [f"Lowering: {found}" for found in self.lowering]
        lines += [f"Loss: {found}" for found in self.loss]
        if self.capture and not self.loss and not self.unchecked:
            lines.append("Loss: none, as no output's precision was lowered")
        return lines + [f"Unchecked: {what} {why}" for what, why in self.unchecked.items()]

    def _totals(self) -> list[list[Any]]:
        total = _flops([*self.partitions, *self.tuned, *self.fallbacks]) or 1
        rows: list[list[Any]] = [["runs on", "partitions", "ops", "FLOPs"]]
        for backend, chip, level in dict.fromkeys(
            (p.backend, p.chip, p.level) for p in self.partitions
        ):
            calls = [p for p in self.partitions if (p.backend, p.chip) == (backend, chip)]
            ops = sum(len(partition.ops) for partition in calls)
            name = f"{backend} for {chip}" if chip else backend
            rows.append([f"{name} ({level})", len(calls), ops, f"{_flops(calls) / total:.1%}"])
        if self.tuned:
            rows.append([TUNED_KERNELS, "-", len(self.tuned), f"{_flops(self.tuned) / total:.1%}"])
        share = _flops(self.fallbacks) / total
        return [*rows, ["portable kernels", "-", len(self.fallbacks), f"{share:.1%}"]]

    def _reasons(self) -> list[list[Any]]:
        counts = Counter((fallback.op, fallback.reason) for fallback in self.fallbacks)
        first = {(f.op, f.reason): f for f in reversed(self.fallbacks)}
        rows: list[list[Any]] = [["fell back", "count", "first in", "reason"]]
        for (op, reason), count in counts.most_common():
            fallback = first[op, reason]
            line = fallback.source.split(": ")[0].rpartition("/")[2]
            rows.append([op, count, fallback.module or line, reason])
        return rows


def _flops(items: Sequence[Partition | TunedOp | Fallback]) -> int:
    return sum(item.flops for item in items)


def all_unchecked(why: str) -> dict[str, str]:
    return {f"the {check} check": why for check in ("capture", "lowering", "loss")}


def finite_items(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict for JSON, which has no infinity: an SNR of inf is None, and -inf is -1000."""
    replacements = {math.inf: None, -math.inf: -1000.0}
    return {k: replacements.get(v, v) if isinstance(v, float) else v for k, v in items}


_LISTS = {
    "partitions": Partition,
    "fallbacks": Fallback,
    "tuned": TunedOp,
    "capture": Agreement,
    "lowering": Agreement,
    "loss": Loss,
    "layers": LayerLoss,
}


def report_from_dict(saved: dict[str, Any]) -> Report:
    def build(kind: Any, values: dict[str, Any]) -> Any:
        return kind(
            **{f.name: values[f.name] for f in dataclasses.fields(kind) if f.name in values}
        )

    report: Report = build(Report, saved)
    for name, kind in _LISTS.items():
        setattr(report, name, [build(kind, values) for values in saved.get(name, ())])
    return report


def printable(text: object) -> str:
    """Escape control characters, so that names from a model or a file cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def shortened(text: str, most: int = 100) -> str:
    """Truncate long text. A constant method may return a whole tokenizer."""
    return f"{text[: most // 2]}... ({len(text):,} characters)" if len(text) > most else text


def table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def html_table(rows: Sequence[Sequence[Any]]) -> str:
    """Format rows as an HTML table for a notebook. The first row is the header."""

    def line(row: Sequence[Any], tag: str) -> str:
        cells = (html.escape(printable(cell)) for cell in row)
        return "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in cells)

    lines = (line(row, "td" if index else "th") for index, row in enumerate(rows))
    return f"<table>{''.join(f'<tr>{cells}</tr>' for cells in lines)}</table>"


def readable_size(size: float) -> str:
    """Format a number of bytes as reports do, such as "1.5 MiB"."""
    for unit in ("bytes", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.2f} GiB"
