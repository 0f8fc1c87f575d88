"""What runs where, and why."""

import dataclasses
import html
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

# Marks a note that holds times. Those differ at each export, so the file leaves it out.
MEASURED = "measured with crossings"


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


@dataclass
class Report:
    """It prints as a table."""

    partitions: list[Partition] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    # All the memory planned for the methods' tensors and the mutable buffers.
    arena_bytes: int = 0
    # The largest error that the check saw, over the largest output; None if it did not run.
    error: float | None = None
    # Why each of these backends kept the check from running.
    unchecked: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def delegated_fraction(self) -> float:
        """The backends' share of the estimated floating-point operations."""
        delegated = sum(partition.flops for partition in self.partitions)
        total = delegated + sum(fallback.flops for fallback in self.fallbacks)
        return delegated / total if total else float(bool(self.partitions))

    def to_dict(self) -> dict[str, Any]:
        """The same, ready for JSON."""
        return {**dataclasses.asdict(self), "delegated_fraction": self.delegated_fraction}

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
        if self.error is not None:
            lines.append(f"Checked against PyTorch: error {self.error:.1e} of the largest output")
        lines += [f"Unchecked: {backend} {why}" for backend, why in self.unchecked.items()]
        return lines + self.notes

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


def report_from_dict(saved: dict[str, Any]) -> Report:
    def build(kind: Any, values: dict[str, Any]) -> Any:
        return kind(
            **{f.name: values[f.name] for f in dataclasses.fields(kind) if f.name in values}
        )

    report: Report = build(Report, saved)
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
