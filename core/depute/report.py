"""What runs where, and why."""

import dataclasses
import html
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

# Marks a note that holds times. Those differ at each export, so the file leaves it out.
MEASURED = "measured with crossings"
# The fields that a file holds. The checks run after it is written, so their results are not in it.
SAVED = ("partitions", "fallbacks", "arena_bytes", "notes")
# The reference of a capture check that had no module to run.
EXPORTED_PROGRAM = "the ExportedProgram"


@dataclass(frozen=True)
class Partition:
    """One call of a backend."""

    backend: str
    ops: list[str]
    method: str
    # "native", "emulated" or "stand-in", on the machine that exported.
    level: str
    flops: int


@dataclass(frozen=True)
class Fallback:
    """An op that no backend took, and that the portable kernels run."""

    op: str
    reason: str
    module: str
    source: str
    method: str
    flops: int


@dataclass(frozen=True)
class Agreement:
    """A method passed the capture check or the lowering check."""

    method: str
    # What it was compared with, such as "the model".
    reference: str
    # The largest error, as a fraction of the expected value's scale.
    error: float
    runs: int

    def __str__(self) -> str:
        runs = f"{self.runs} run{'s' * (self.runs != 1)}"
        return f"{self.method} matches {self.reference} (error {self.error:.1e} in {runs})"


@dataclass(frozen=True)
class Loss:
    """What lower precision costs at one output. A figure that does not suit the output is None."""

    method: str
    output: str
    # Such as "the example" or "8 calibration samples".
    inputs: str
    # Such as "against the float model".
    reference: str
    snr_db: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    perplexity: float | None = None
    float_perplexity: float | None = None

    def __str__(self) -> str:
        forms = {
            "snr_db": "{snr_db:.1f} dB",
            "cosine": "cosine {cosine:.4f}",
            "top1_agreement": "top-1 agreement {top1_agreement:.0%}",
            "perplexity": "perplexity {perplexity:.2f} for {float_perplexity:.2f}",
        }
        figures = [
            f.format(**vars(self)) for name, f in forms.items() if vars(self)[name] is not None
        ]
        figures += ["with NaN, infinity or a wrong shape"] * (self.snr_db == -math.inf)
        where = f"{self.method}, {self.output}, on {self.inputs}"
        return f"{where}: {', '.join(figures)}, {self.reference}"


@dataclass
class Report:
    """It prints as a table."""

    partitions: list[Partition] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    # All the memory planned for the methods' tensors and the mutable buffers.
    arena_bytes: int = 0
    # The largest error of the lowering check, or None if that did not run.
    error: float | None = None
    # For whatever was not compared, the reason. A backend that cannot run here goes by its name.
    unchecked: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The graph against the user's model.
    capture: list[Agreement] = field(default_factory=list)
    # The file against the graph.
    lowering: list[Agreement] = field(default_factory=list)
    # The file against the float model, wherever precision was lowered.
    loss: list[Loss] = field(default_factory=list)

    @property
    def delegated_fraction(self) -> float:
        """The backends' share of the estimated floating-point operations."""
        delegated = sum(partition.flops for partition in self.partitions)
        total = delegated + sum(fallback.flops for fallback in self.fallbacks)
        return delegated / total if total else float(bool(self.partitions))

    def to_dict(self) -> dict[str, Any]:
        """The same, ready for JSON."""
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
        """A line for each result of the three checks, and for whatever was not compared."""
        lines = [f"Capture: {found}" for found in self.capture]
        if any(found.reference == EXPORTED_PROGRAM for found in self.capture):
            lines.append("Capture: its tracing is unchecked, as depute was not given the module")
        lines += [f"Lowering: {found}" for found in self.lowering]
        lines += [f"Loss: {found}" for found in self.loss]
        if self.capture and not self.loss and not self.unchecked:
            lines.append("Loss: none, as no output's precision was lowered")
        return lines + [f"Unchecked: {what} {why}" for what, why in self.unchecked.items()]

    def _totals(self) -> list[list[Any]]:
        total = sum(p.flops for p in self.partitions) + sum(f.flops for f in self.fallbacks) or 1
        rows: list[list[Any]] = [["runs on", "partitions", "ops", "FLOPs"]]
        for backend, level in dict.fromkeys((p.backend, p.level) for p in self.partitions):
            own = [partition for partition in self.partitions if partition.backend == backend]
            share = sum(partition.flops for partition in own) / total
            ops = sum(len(partition.ops) for partition in own)
            rows.append([f"{backend} ({level})", len(own), ops, f"{share:.1%}"])
        share = sum(fallback.flops for fallback in self.fallbacks) / total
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


def all_unchecked(why: str) -> dict[str, str]:
    return {f"the {check} check": why for check in ("capture", "lowering", "loss")}


def finite_items(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no infinity. A ratio with no noise becomes None, and one with no signal -1000."""
    replacements = {math.inf: None, -math.inf: -1000.0}
    return {k: replacements.get(v, v) if isinstance(v, float) else v for k, v in items}


def report_from_dict(saved: dict[str, Any]) -> Report:
    def build(kind: Any, values: dict[str, Any]) -> Any:
        return kind(
            **{f.name: values[f.name] for f in dataclasses.fields(kind) if f.name in values}
        )

    report: Report = build(Report, {key: saved[key] for key in SAVED if key in saved})
    report.partitions = [build(Partition, values) for values in saved["partitions"]]
    report.fallbacks = [build(Fallback, values) for values in saved["fallbacks"]]
    return report


def printable(text: object) -> str:
    """Names come from models and files, and must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def html_table(rows: Sequence[Sequence[Any]]) -> str:
    """For a notebook. The first row is the head."""

    def line(row: Sequence[Any], tag: str) -> str:
        cells = (html.escape(printable(cell)) for cell in row)
        return "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in cells)

    lines = (line(row, "td" if index else "th") for index, row in enumerate(rows))
    return f"<table>{''.join(f'<tr>{cells}</tr>' for cells in lines)}</table>"


def readable_size(size: float) -> str:
    """A number of bytes, as reports write it."""
    for unit in ("bytes", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.2f} GiB"
