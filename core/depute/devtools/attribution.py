"""Attributes the profiling events of runs to the graph nodes that they timed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from depute.devtools.method_info import MethodInfo
from depute.errors import LoadError

BETWEEN = "(between ops)"
_MAX_SAMPLES = 50_000_000


class Event(NamedTuple):
    name: str
    # An instruction's index or, in an event that a backend reports, the backend's own handle.
    handle: int
    # Both times are in nanoseconds.
    start: int
    end: int


@dataclass
class Run:
    """One run's events in order of completion, so a delegate call follows the events within it."""

    start: int
    end: int
    events: list[Event]


@dataclass(eq=False)
class TimedUnit:
    """Nodes that are timed together: a kernel call, a backend's event, or a whole delegate call."""

    instruction: int
    nodes: list[int]
    # The nanoseconds spent in each run.
    times: list[int]
    kernels: list[str] = field(default_factory=list)


class Attribution:
    def __init__(self, method: MethodInfo, runs: Sequence[Run]) -> None:
        self._method, self._run_count = method, len(runs)
        self._event_nodes = {(i, handle): nodes for i, handle, *nodes in method.graph.events}
        self._instruction_nodes: dict[int, list[int]] = defaultdict(list)
        for index, node in enumerate(method.graph.nodes):
            self._instruction_nodes[node.instruction].append(index)
        self._units: dict[object, TimedUnit] = {}
        # For each run, a list of (event, its unit or None, whether it is within a delegate call).
        self.spans = [list(self._spans(number, run)) for number, run in enumerate(runs)]
        self.units = list(self._units.values())
        self._assign_owners()
        self._assign_unreported_nodes()

    def _spans(self, number: int, run: Run) -> Iterator[tuple[Event, TimedUnit | None, bool]]:
        names, inner = self._method.instruction_names, []
        for event in run.events:
            index = event.handle
            if not (0 <= index < len(names) and event.name == names[index]):
                inner.append(event)
                continue
            remaining, reached = event.end - event.start, None
            for nested in inner:
                # A backend's events may overlap, as when several counters span the whole call.
                start = nested.start if reached is None else max(nested.start, reached)
                if reached is not None and nested.end <= reached:
                    continue
                nodes = self._event_nodes.get((index, nested.handle))
                # If this event covers no nodes, and all the backend's events have the same start
                # and end, ignore them and time the delegate call as a whole.
                if not nodes and all(other[2:] == nested[2:] for other in inner):
                    break
                time = nested.end - start
                unit = self._add(number, index, nodes or [], nested.name, time, nested.handle)
                yield nested, unit, True
                remaining, reached = remaining - time, nested.end
            if reached is None:
                nodes = self._instruction_nodes[index]
                yield event, self._add(number, index, nodes, event.name, remaining), False
            else:
                self._add(number, index, [], BETWEEN, max(remaining, 0))
                yield event, None, False
            inner = []

    def _add(
        self, run: int, instruction: int, nodes: list[int], kernel: str, time: int, handle: int = -1
    ) -> TimedUnit:
        key = (instruction, tuple(nodes) or (kernel, handle))
        if key not in self._units:
            if len(self._units) * self._run_count > _MAX_SAMPLES:
                raise LoadError(
                    f"the profile has more than {_MAX_SAMPLES} samples, one for each op in each "
                    f"of its {self._run_count} runs. Record fewer runs"
                )
            self._units[key] = TimedUnit(instruction, list(nodes), [0] * self._run_count)
        unit = self._units[key]
        unit.times[run] += time
        if kernel not in unit.kernels:
            unit.kernels.append(kernel)
        return unit

    def _assign_owners(self) -> None:
        """Assign each node to the slowest TimedUnit that covers it, so its FLOPs count once."""
        self.owners: dict[int, TimedUnit] = {}
        for unit in sorted(self.units, key=lambda unit: sum(unit.times)):
            self.owners.update(dict.fromkeys(unit.nodes, unit))

    def _assign_unreported_nodes(self) -> None:
        """Add each delegated node that no event covers to the unit of the node that feeds it.

        Such a node has no event because the backend fused the two when it loaded the file.
        """
        order = {unit: position for position, unit in enumerate(self.units)}
        nodes = self._method.graph.nodes
        for index, node in enumerate(nodes):
            if index in self.owners or not node.backend:
                continue
            before = [self.owners[i] for i in node.inputs if i in self.owners]
            if same_call := [unit for unit in before if unit.instruction == node.instruction]:
                self.owners[index] = unit = max(same_call, key=order.__getitem__)
                unit.nodes.append(index)


def shifted(runs: Sequence[Run], start: int) -> list[Run]:
    """Return the runs shifted in time, so that the first begins at `start`."""
    by = start - runs[0].start

    def shift(event: Event) -> Event:
        return event._replace(start=event.start + by, end=event.end + by)

    return [Run(run.start + by, run.end + by, list(map(shift, run.events))) for run in runs]
