"""Where the time of a method goes."""

import csv
import dataclasses
import io
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from depute._files import write_text
from depute.devtools import page
from depute.devtools.attribution import BETWEEN, Attribution, Run, Work, shifted
from depute.devtools.subject import Subject
from depute.errors import InputError
from depute.report import printable, table

GROUPINGS = ("op", "module", "backend")
_SUFFIXES = (".csv", ".json", ".trace", ".html")


@dataclass(frozen=True)
class Op:
    """One operator, or several that run as one. In a loop, its times are of all the turns."""

    op: str
    # The other ops that its time includes.
    fused: list[str]
    module: str
    source: str
    backend: str
    # What the runtime or the backend calls the code that ran.
    kernels: list[str]
    mean_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    # Estimates for one execution at the largest input sizes. The bytes are read or written.
    flops: int
    bytes: int
    # At the median time.
    gflops_per_second: float
    gigabytes_per_second: float


def percentiles(milliseconds: Any) -> dict[str, float]:
    found = np.percentile(milliseconds, (50, 90, 99)).tolist()
    names = ("mean_ms", "p50_ms", "p90_ms", "p99_ms")
    return dict(zip(names, (float(np.mean(milliseconds)), *found), strict=True))


class Profile:
    """What `Module.profile` returns. It prints as a table, and is a page in a notebook."""

    def __init__(
        self, subject: Subject, runs: Sequence[Run], load_ms: dict[str, float], alternative: int
    ) -> None:
        self._subject, self._alternative = subject, alternative
        self._runs = shifted(runs, round(1e6 * sum(load_ms.values())))
        self._found = Attribution(subject, self._runs)
        self._backends = {node.instruction: node.backend for node in subject.info.nodes}
        self.method = subject.method
        # The time of each run, and of each phase from opening the file to the end of the first run.
        self.run_ms = [(run.end - run.start) / 1e6 for run in runs]
        self.load_ms = load_ms
        # In the order in which they ran.
        self.ops = [self._op(work) for work in self._found.works]

    def _op(self, work: Work) -> Op:
        every = self._subject.info.nodes
        own = [index for index in work.nodes if self._found.owners[index] is work]
        nodes = [every[index] for index in work.nodes]
        read = {i for index in own for i in every[index].inputs}
        moved = sum(every[index].reads for index in own)
        moved += sum(every[index].writes for index in read.symmetric_difference(own))
        flops = sum(every[index].flops for index in own)
        backend = self._backends.get(work.instruction) or self._subject.calls.get(work.instruction)
        op, module, source, fused = work.kernels[0], "", "", []
        if nodes and backend and op == self._subject.calls.get(work.instruction) and len(nodes) > 1:
            # The backend does not say where the time goes inside its call.
            op, fused = f"(partition of {len(nodes)} ops)", [node.op for node in nodes]
            levels = zip(*(node.module.split(".") for node in nodes), strict=False)
            module = ".".join(x[0] for x in itertools.takewhile(lambda x: len({*x}) == 1, levels))
        elif nodes:
            lead = max(nodes, key=lambda node: ("quantize" not in node.op, node.flops))
            op, module, source = lead.op, lead.module, lead.source
            fused = [node.op for node in nodes if node is not lead and node.flops] + lead.folded
        times: dict[str, Any] = percentiles(np.array(work.times) / 1e6)
        per_second = 1e-6 / times["p50_ms"] if times["p50_ms"] else 0.0
        return Op(
            *(op, fused, module, source, backend or "portable", work.kernels),
            **times,
            flops=flops,
            bytes=moved,
            gflops_per_second=flops * per_second,
            gigabytes_per_second=moved * per_second,
        )

    def totals(self, by: str, *, depth: int | None = None) -> dict[str, float]:
        """Mean milliseconds for each "op", "module" or "backend", the largest first.

        With `depth`, a module counts as its ancestor whose name has that many parts.
        """
        if by not in GROUPINGS:
            raise InputError(f"totals are by one of {', '.join(GROUPINGS)}, not by {by!r}")
        sums: dict[str, float] = defaultdict(float)
        for op in self.ops:
            name = getattr(op, by)
            sums[".".join(name.split(".")[:depth]) if by == "module" else name] += op.mean_ms
        return dict(sorted(sums.items(), key=lambda item: -item[1]))

    def to_dict(self) -> dict[str, Any]:
        """All of it, ready for JSON."""
        return {
            "method": self.method,
            "runs": len(self.run_ms),
            **percentiles(self.run_ms),
            "load_ms": self.load_ms,
            "ops": [dataclasses.asdict(op) for op in self.ops],
            "totals_ms": {by: self.totals(by) for by in GROUPINGS},
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {**vars(op), "fused": " ".join(op.fused), "kernels": " ".join(op.kernels)}
            for op in self.ops
        ]

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each of `ops`."""
        try:
            import pandas
        except ModuleNotFoundError:
            raise ModuleNotFoundError("to_dataframe needs pandas: pip install pandas") from None
        return pandas.DataFrame(self._rows(), columns=list(Op.__annotations__))

    def to_csv(self) -> str:
        """The same rows. Text that a spreadsheet would compute has an apostrophe before it."""
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(Op.__annotations__)
        writer.writerows([_inert(cell) for cell in row.values()] for row in self._rows())
        return text.getvalue()

    def to_trace(self) -> dict[str, Any]:
        """A Chrome trace, for Perfetto. `read_profile` reads it back."""
        entries: list[dict[str, Any]] = []

        def add(category: str, name: str, start: float, end: float, **args: Any) -> None:
            span = {"ts": start / 1e3, "dur": (end - start) / 1e3, "args": args}
            entries.append({"ph": "X", "pid": 1, "tid": 1, "cat": category, "name": name, **span})

        ends = np.cumsum([0, *self.load_ms.values()]).tolist()
        for phase, start, end in zip(self.load_ms, ends, ends[1:], strict=False):
            add("load", phase, round(1e6 * start), round(1e6 * end))
        ops = dict(zip(self._found.works, self.ops, strict=True))
        for run, spans in zip(self._runs, self._found.spans, strict=True):
            for event, work, _ in spans:
                where = {k: getattr(ops[work], k) for k in ("op", "module", "source") if work}
                add("event", event.name, event.start, event.end, handle=event.handle, **where)
            add("run", self.method, run.start, run.end)
        about = {"depute": 1, "alternative": self._alternative}
        return {"otherData": about, "traceEvents": entries}

    def to_html(self) -> str:
        """One page that needs nothing else: the graph, a timeline, memory and the file's parts."""
        typical = int(np.argsort(self.run_ms)[(len(self.run_ms) - 1) // 2])
        start = self._runs[typical].start
        index = {work: i for i, work in enumerate(self._found.works)}
        spans = [
            [e.name, (e.start - start) / 1e6, (e.end - start) / 1e6, index[w] if w else -1, inside]
            for e, w, inside in self._found.spans[typical]
        ]
        nodes = [work.nodes for work in self._found.works]
        timing = {**self.to_dict(), "spans": spans, "nodes": nodes}
        return page.render([self._subject], {**timing, "span_ms": self.run_ms[typical]})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what the name ends in: .csv, .json, .html, or .trace or .trace.json for a trace."""
        name = os.fspath(path)
        if name.endswith((".trace", ".trace.json")):
            text = json.dumps(self.to_trace())
        elif name.endswith(".json"):
            text = json.dumps(self.to_dict(), indent=2)
        elif name.endswith((".csv", ".html")):
            text = self.to_csv() if name.endswith(".csv") else self.to_html()
        else:
            raise InputError(f"the name {name} must end in one of {', '.join(_SUFFIXES)}")
        write_text(path, text)

    def table(self, most: int = 20, *, depth: int | None = None) -> str:
        """As text, with the `most` slowest of each kind."""
        run = percentiles(self.run_ms)
        whole = run["mean_ms"] or 1.0

        def limited(head: list[str], rows: list[list[str]]) -> str:
            more = f"\n... and {len(rows) - most} more" * (len(rows) > most)
            return table([head, *rows[:most]]) + more

        head = ["share", "p50 ms", "p90 ms", "GFLOP/s", "GB/s", "op", "backend", "module", "source"]
        rows = [
            [
                *(f"{op.mean_ms / whole:.1%}", f"{op.p50_ms:.3f}", f"{op.p90_ms:.3f}"),
                *(f"{x:.1f}" if x else "" for x in (op.gflops_per_second, op.gigabytes_per_second)),
                op.op + f" +{len(op.fused)}" * bool(op.fused and op.source),
                *(op.backend, op.module, op.source),
            ]
            for op in sorted(self.ops, key=lambda op: -op.mean_ms)
        ]
        sections = [self._summary(run, whole), limited(head, rows)]
        for by in GROUPINGS:
            totals = self.totals(by, depth=depth).items()
            rows = [[f"{ms / whole:.1%}", f"{ms:.3f}", name or "-"] for name, ms in totals]
            sections.append(limited(["share", "mean ms", by], rows))
        if self.load_ms:
            rows = [[f"{ms:.3f}", phase] for phase, ms in self.load_ms.items()]
            sections.append(table([["ms", "loading"], *rows]))
        return "\n\n".join(sections)

    def _summary(self, run: dict[str, float], whole: float) -> str:
        times = ", ".join(f"{name[:-3]} {ms:.3f} ms" for name, ms in run.items())
        inside = sum(op.mean_ms for op in self.ops if op.op != BETWEEN) / whole
        traced = sum(op.mean_ms for op in self.ops if op.module or op.source) / whole
        second = f"{traced:.1%} is traced to the model's code"
        if not self._subject.info.nodes and self._subject.names:
            second = "the file has no debug information, so they have no modules"
        first = f"{printable(self.method)}, {len(self.run_ms)} runs: {times}"
        return f"{first}\nOps take {inside:.1%} of that; {second}."

    def __str__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return page.framed(self.to_html())


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
