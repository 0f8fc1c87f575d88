"""From the events of runs to the nodes whose time they are."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from depute.devtools.subject import Subject
from depute.errors import LoadError

BETWEEN = "(between ops)"
_MOST_TIMES = 50_000_000


class Event(NamedTuple):
    name: str
    handle: int
    # In nanoseconds.
    start: int
    end: int


@dataclass
class Run:
    """A backend's events come before that of the instruction that called it."""

    start: int
    end: int
    events: list[Event]


@dataclass(eq=False)
class Work:
    """What is timed as one: a kernel, a backend's step, or a call that reports no steps."""

    instruction: int
    nodes: list[int]
    # For each run.
    times: list[int]
    kernels: list[str] = field(default_factory=list)


class Attribution:
    def __init__(self, subject: Subject, runs: Sequence[Run]) -> None:
        self.subject, self._count = subject, len(runs)
        self._behind = {(i, handle): nodes for i, handle, *nodes in subject.info.events}
        self._members: dict[int, list[int]] = defaultdict(list)
        for index, node in enumerate(subject.info.nodes):
            self._members[node.instruction].append(index)
        self._works: dict[object, Work] = {}
        # For each run: each event, its work, and whether it is inside a call.
        self.spans = [list(self._spans(number, run)) for number, run in enumerate(runs)]
        self.works = list(self._works.values())
        self._settle_shared_nodes()
        self._adopt_silent_nodes()

    def _spans(self, number: int, run: Run) -> Iterator[tuple[Event, Work | None, bool]]:
        names, inner = self.subject.names, []
        for event in run.events:
            index = event.handle
            if not (0 <= index < len(names) and event.name == names[index]):
                inner.append(event)
                continue
            left, reached = event.end - event.start, None
            for step in inner:
                # Steps may overlap, as when each of several counters spans the whole call.
                start = step.start if reached is None else max(step.start, reached)
                if reached is not None and step.end <= reached:
                    continue
                nodes = self._behind.get((index, step.handle))
                # A lone step with no handle says no more than the call does.
                if not nodes and all(other[2:] == step[2:] for other in inner):
                    break
                work = self._add(
                    number, index, nodes or [], step.name, step.end - start, step.handle
                )
                yield step, work, True
                left, reached = left - (step.end - start), step.end
            if reached is None:
                yield event, self._add(number, index, self._members[index], event.name, left), False
            else:
                self._add(number, index, [], BETWEEN, max(left, 0))
                yield event, None, False
            inner = []

    def _add(
        self, run: int, instruction: int, nodes: list[int], kernel: str, time: int, handle: int = -1
    ) -> Work:
        key = (instruction, tuple(nodes) or (kernel, handle))
        if key not in self._works:
            if len(self._works) * self._count > _MOST_TIMES:
                raise LoadError(
                    f"the profile has more than {_MOST_TIMES} times, one for each op in each of "
                    f"its {self._count} runs. Record fewer runs"
                )
            self._works[key] = Work(instruction, list(nodes), [0] * self._count)
        work = self._works[key]
        work.times[run] += time
        if kernel not in work.kernels:
            work.kernels.append(kernel)
        return work

    def _settle_shared_nodes(self) -> None:
        """A node's FLOPs count once, for the slowest of the steps that name it."""
        self.owners: dict[int, Work] = {}
        for work in sorted(self.works, key=lambda work: sum(work.times)):
            self.owners.update(dict.fromkeys(work.nodes, work))

    def _adopt_silent_nodes(self) -> None:
        """A backend that merges nodes as it loads reports only the first of them."""
        order = {work: position for position, work in enumerate(self.works)}
        nodes = self.subject.info.nodes
        for index, node in enumerate(nodes):
            if index in self.owners or not node.backend:
                continue
            before = [self.owners[i] for i in node.inputs if i in self.owners]
            if same_call := [work for work in before if work.instruction == node.instruction]:
                self.owners[index] = work = max(same_call, key=order.__getitem__)
                work.nodes.append(index)


def shifted(runs: Sequence[Run], start: int) -> list[Run]:
    """The same runs, with the first beginning at `start`."""
    by = start - runs[0].start
    return [
        dataclasses.replace(
            run,
            start=run.start + by,
            end=run.end + by,
            events=[e._replace(start=e.start + by, end=e.end + by) for e in run.events],
        )
        for run in runs
    ]
