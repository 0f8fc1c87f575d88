"""The results of a conformance run, and their text and Markdown tables."""

import dataclasses
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from depute.report import table

Outcome = Literal["passed", "declined", "refused", "deviated", "failed"]
_OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
_MAX_REASONS = 10


@dataclass(frozen=True)
class Result:
    """The outcome of one case: "passed", "declined", "refused", "deviated" or "failed"."""

    # Such as "add/2/fp16", "model/mlp", "graph/7" or "rule/no-leak".
    name: str
    outcome: Outcome
    # Why the backend declined the case, or what went wrong.
    reason: str = ""
    # The op under test, such as "aten.add". It is empty for a model, a random graph, a rule of the
    # plugin contract, and a case that is repeated on another chip or precision.
    op: str = ""
    description: str = ""
    # For a failure, a Python script that reproduces it.
    script: str = ""


@dataclass
class Results:
    """What `conformance.run` returns. `print` shows a summary table."""

    backend: str
    level: str
    cases: list[Result] = field(default_factory=list, repr=False)
    # Why the backend cannot run on this machine, or None if it can. If it cannot, `cases` is empty.
    absent: str | None = None

    @property
    def passed(self) -> list[Result]:
        """The cases that the backend ran entirely, with correct results."""
        return [case for case in self.cases if case.outcome == "passed"]

    @property
    def declined(self) -> list[Result]:
        """The cases of which the backend declined some or all ops."""
        return [case for case in self.cases if case.outcome == "declined"]

    @property
    def refused(self) -> list[Result]:
        """The cases that raised InputError for a value the hardware cannot hold, such as NaN."""
        return [case for case in self.cases if case.outcome == "refused"]

    @property
    def deviated(self) -> list[Result]:
        """The cases that differ from PyTorch due to a hardware limit that the backend declares."""
        return [case for case in self.cases if case.outcome == "deviated"]

    @property
    def failed(self) -> list[Result]:
        """The cases with a wrong result, an error, a crash or a hang."""
        return [case for case in self.cases if case.outcome == "failed"]

    @property
    def ok(self) -> bool:
        """Whether no case failed and at least one passed."""
        return bool(self.passed) and not self.failed

    @property
    def ops(self) -> list[str]:
        """The ATen ops that have a passing case and no failing case."""
        return sorted({c.op for c in self.passed if c.op} - {c.op for c in self.failed})

    def to_dict(self) -> dict[str, Any]:
        """Return the results as a dict for JSON, with a count of each outcome."""
        totals = {str(outcome): len(getattr(self, outcome)) for outcome in _OUTCOMES}
        return {"ok": self.ok, **totals, "ops": self.ops, **dataclasses.asdict(self)}

    def op_table(self) -> str:
        """Return a Markdown table of the supported `ops`, for a backend's documentation."""
        by_op = defaultdict(list)
        for case in self.cases:
            by_op[case.op].append(case)
        deviates = any(case.op for case in self.refused + self.deviated)
        heads = ["Op", "Cases passed", "Forms", "Declined because", *["Deviations"] * deviates]
        lines = [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
        for op in self.ops:
            cases = by_op[op]
            passed = [case for case in cases if case.outcome == "passed"]
            forms = dict.fromkeys(_form(case) or "static" for case in passed)
            # Omit the reasons of a form (such as fp16) that never passed: the row does not list it.
            reasons = dict.fromkeys(
                _without_op(case.reason)
                for case in cases
                if case.outcome == "declined" and (_form(case) or "static") in forms
            )
            limits = " ".join("; ".join(reasons).replace("|", "\\|").split())
            count = f"{len(passed)} of {len(cases)}"
            deviations = dict.fromkeys(
                case.reason.partition(":")[0]
                for case in cases
                if case.outcome in ("refused", "deviated")
            )
            cells = [f"`{op}`", count, ", ".join(forms), limits, "; ".join(deviations)]
            lines.append(f"| {' | '.join(cells[: len(heads)])} |")
        return "\n".join(lines)

    def __str__(self) -> str:
        if self.absent is not None:
            return f"{self.backend} is absent, so nothing was checked: {self.absent}"
        counts = Counter((_group(case), case.outcome) for case in self.cases)
        groups = dict.fromkeys(group for group, _ in counts)
        shown = [x for x in _OUTCOMES if x not in ("refused", "deviated") or getattr(self, x)]
        rows = [[group, *(counts[group, outcome] for outcome in shown)] for group in groups]
        sections = [table([[f"{self.backend} ({self.level})", *shown], *rows])]
        if self.declined:
            reasons = Counter(_without_op(case.reason) for case in self.declined)
            first = {_without_op(case.reason): case.name for case in reversed(self.declined)}
            common = [[n, first[why], why] for why, n in reasons.most_common(_MAX_REASONS)]
            sections.append(table([["declined", "first", "commonest reasons"], *common]))
        if self.failed:
            failures = [[case.name, " ".join(case.reason.split())] for case in self.failed]
            sections.append(table([["failed", "reason"], *failures]))
        totals = ", ".join(f"{len(getattr(self, outcome))} {outcome}" for outcome in shown)
        verdict = "" if self.passed else " Nothing passed, so the backend does not conform."
        return "\n\n".join([*sections, f"{totals}; {len(self.ops)} ATen ops.{verdict}"])


def _form(case: Result) -> str:
    """Return "dynamic", "fp16", "quantized", or "" for the plain form of a case."""
    return "".join(case.name.split("/")[2:])


def _group(case: Result) -> str:
    if not case.op:
        return case.name.partition("/")[0] + "s"
    return f"ops, {_form(case) or 'static'}"


def _without_op(reason: str) -> str:
    op, colon, rest = reason.partition(": ")
    return rest if colon and " " not in op else reason
