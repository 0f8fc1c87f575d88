"""`Profile`: the time of each op in a method, as tables, CSV, a Chrome trace or a page."""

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
from depute.devtools.attribution import BETWEEN, Attribution, Run, TimedUnit, shifted
from depute.devtools.method_info import MethodInfo
from depute.errors import InputError
from depute.report import printable, table

GROUPINGS = ("op", "module", "backend")
_SUFFIXES = (".csv", ".json", ".trace", ".html")


@dataclass(frozen=True)
class Op:
    """The timing of one op, or of several fused ops. In a loop, it covers all iterations."""

    op: str
    # The other ops whose time is included.
    fused: list[str]
    module: str
    source: str
    backend: str
    # The names that the runtime or the backend gives to the code that ran.
    kernels: list[str]
    mean_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    # Estimated FLOPs, and bytes read and written, for one execution at the sizes' upper bounds.
    flops: int
    bytes: int
    # The throughput at the median time.
    gflops_per_second: float
    gigabytes_per_second: float


def percentiles(milliseconds: Any) -> dict[str, float]:
    found = np.percentile(milliseconds, (50, 90, 99)).tolist()
    names = ("mean_ms", "p50_ms", "p90_ms", "p99_ms")
    return dict(zip(names, (float(np.mean(milliseconds)), *found), strict=True))


class Profile:
    """The time of each op, from `Module.profile`. It prints as a table, or as HTML in notebooks."""

    def __init__(
        self, info: MethodInfo, runs: Sequence[Run], load_ms: dict[str, float], alternative: int
    ) -> None:
        self._info, self._alternative = info, alternative
        self._runs = shifted(runs, round(1e6 * sum(load_ms.values())))
        self._attribution = Attribution(info, self._runs)
        self._backends = {node.instruction: node.backend for node in info.graph.nodes}
        self.method = info.name
        # The milliseconds that each run took.
        self.run_ms = [(run.end - run.start) / 1e6 for run in runs]
        # The milliseconds of each phase from opening the file to the end of the first run.
        self.load_ms = load_ms
        # The ops, in execution order.
        self.ops = [self._op(unit) for unit in self._attribution.units]

    def _op(self, unit: TimedUnit) -> Op:
        graph = self._info.graph.nodes
        owned = [index for index in unit.nodes if self._attribution.owners[index] is unit]
        nodes = [graph[index] for index in unit.nodes]
        read = {i for index in owned for i in graph[index].inputs}
        moved = sum(graph[index].reads for index in owned)
        moved += sum(graph[index].writes for index in read.symmetric_difference(owned))
        flops = sum(graph[index].flops for index in owned)
        delegate_id = self._info.delegate_ids.get(unit.instruction)
        backend = self._backends.get(unit.instruction) or delegate_id
        op, module, source, fused = unit.kernels[0], "", "", []
        if nodes and backend and op == delegate_id and len(nodes) > 1:
            # The backend reports no events, so only the time of its whole call is known.
            op, fused = f"(partition of {len(nodes)} ops)", [node.op for node in nodes]
            levels = zip(*(node.module.split(".") for node in nodes), strict=False)
            module = ".".join(x[0] for x in itertools.takewhile(lambda x: len({*x}) == 1, levels))
        elif nodes:
            lead = max(nodes, key=lambda node: ("quantize" not in node.op, node.flops))
            op, module, source = lead.op, lead.module, lead.source
            fused = [node.op for node in nodes if node is not lead and node.flops] + lead.folded
        times: dict[str, Any] = percentiles(np.array(unit.times) / 1e6)
        per_second = 1e-6 / times["p50_ms"] if times["p50_ms"] else 0.0
        return Op(
            *(op, fused, module, source, backend or "portable", unit.kernels),
            **times,
            flops=flops,
            bytes=moved,
            gflops_per_second=flops * per_second,
            gigabytes_per_second=moved * per_second,
        )

    def totals(self, by: str, *, depth: int | None = None) -> dict[str, float]:
        """Return the mean milliseconds grouped `by` "op", "module" or "backend", largest first.

        `depth` cuts module names to that many components, so submodules count toward their parent.
        """
        if by not in GROUPINGS:
            raise InputError(f"totals are by one of {', '.join(GROUPINGS)}, not by {by!r}")
        sums: dict[str, float] = defaultdict(float)
        for op in self.ops:
            name = getattr(op, by)
            sums[".".join(name.split(".")[:depth]) if by == "module" else name] += op.mean_ms
        return dict(sorted(sums.items(), key=lambda item: -item[1]))

    def to_dict(self) -> dict[str, Any]:
        """Return the run times, the load times, the ops and the totals as a dict for JSON."""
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
        """Return a pandas DataFrame with one row for each of `ops`. This needs pandas."""
        try:
            import pandas
        except ModuleNotFoundError:
            raise ModuleNotFoundError("to_dataframe needs pandas: pip install pandas") from None
        return pandas.DataFrame(self._rows(), columns=list(Op.__annotations__))

    def to_csv(self) -> str:
        """Return `ops` as CSV. Text that looks like a formula gets a leading apostrophe."""
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(Op.__annotations__)
        writer.writerows([_escape_formula(cell) for cell in row.values()] for row in self._rows())
        return text.getvalue()

    def to_trace(self) -> dict[str, Any]:
        """Return a Chrome trace as a dict for JSON. Perfetto and `read_profile` can read it."""
        entries: list[dict[str, Any]] = []

        def add(category: str, name: str, start: float, end: float, **args: Any) -> None:
            span = {"ts": start / 1e3, "dur": (end - start) / 1e3, "args": args}
            entries.append({"ph": "X", "pid": 1, "tid": 1, "cat": category, "name": name, **span})

        ends = np.cumsum([0, *self.load_ms.values()]).tolist()
        for phase, start, end in zip(self.load_ms, ends, ends[1:], strict=False):
            add("load", phase, round(1e6 * start), round(1e6 * end))
        ops = dict(zip(self._attribution.units, self.ops, strict=True))
        for run, spans in zip(self._runs, self._attribution.spans, strict=True):
            for event, unit, _ in spans:
                where = {k: getattr(ops[unit], k) for k in ("op", "module", "source") if unit}
                add("event", event.name, event.start, event.end, handle=event.handle, **where)
            add("run", self.method, run.start, run.end)
        about = {"depute": 1, "alternative": self._alternative}
        return {"otherData": about, "traceEvents": entries}

    def to_html(self) -> str:
        """Return a self-contained page with the graph, a timeline and the memory plan."""
        typical = int(np.argsort(self.run_ms)[(len(self.run_ms) - 1) // 2])
        start = self._runs[typical].start
        index = {unit: i for i, unit in enumerate(self._attribution.units)}
        spans = [
            [e.name, (e.start - start) / 1e6, (e.end - start) / 1e6, index[w] if w else -1, inside]
            for e, w, inside in self._attribution.spans[typical]
        ]
        nodes = [unit.nodes for unit in self._attribution.units]
        timing = {**self.to_dict(), "spans": spans, "nodes": nodes}
        return page.render([self._info], {**timing, "span_ms": self.run_ms[typical]})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write to `path` in the format of its suffix: .csv, .json, .html, .trace, .trace.json."""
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
        """Return text tables of at most `most` rows. Module names are cut to `depth` components."""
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
        if not self._info.graph.nodes and self._info.instruction_names:
            second = "the file has no debug information, so they have no modules"
        first = f"{printable(self.method)}, {len(self.run_ms)} runs: {times}"
        return f"{first}\nOps take {inside:.1%} of that; {second}."

    def __str__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return page.framed(self.to_html())


def _escape_formula(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
