"""ExecuTorch's ETDump (ED00): the tables that hold times, field for field in wire order."""

from dataclasses import dataclass

from depute.devtools.attribution import Event, Run
from depute.devtools.subject import Subject
from depute.format import flatbuffer
from depute.format.flatbuffer import i32, u32, u64


@dataclass(kw_only=True)
class _Span:
    name: str
    chain: i32
    instruction: i32 = -1
    # A backend's own event has one of these two.
    backend_number: i32 = -1
    backend_text: str
    backend_data: bytes
    start: u64
    end: u64


@dataclass
class _Entry:
    span: _Span | None = None


@dataclass
class _Allocator:
    name: str


@dataclass
class _Block:
    name: str
    bundled_input: i32
    allocators: list[_Allocator]
    entries: list[_Entry]


@dataclass
class _Dump:
    version: u32
    blocks: list[_Block]


_INSTRUCTIONS = ("OPERATOR_CALL", "DELEGATE_CALL")
_RUN = "Method::execute"
_PHASES = {"Program::load": "open the file", "Program::load_method": "prepare methods"}


def is_one(data: bytes) -> bool:
    return b"ED00" in (data[4:8], data[8:12])


def read(data: bytes, subject: Subject) -> tuple[list[Run], dict[str, float]]:
    """The runs, and the phases of loading. Raises ValueError or LookupError if it is damaged."""
    has_length = data[8:12] == b"ED00"
    dump = flatbuffer.decode(_Dump, data[4:] if has_length else data)
    runs, events, load_ms = [], [], {}
    # Spans are listed as they end.
    for span in (entry.span for block in dump.blocks for entry in block.entries if entry.span):
        if span.name in _INSTRUCTIONS:
            index = span.instruction
            fits = index < len(subject.names) and (index in subject.calls) == (span.name[0] == "D")
            events.append(Event(subject.names[index] if fits else "", index, span.start, span.end))
        elif span.backend_text or span.backend_number >= 0:
            name = span.backend_text or span.name or f"step {span.backend_number}"
            events.append(Event(name, span.backend_number, span.start, span.end))
        elif span.name == _RUN:
            runs.append(Run(span.start, span.end, events))
            events = []
        elif span.name in _PHASES:
            load_ms[_PHASES[span.name]] = (span.end - span.start) / 1e6
    return runs, load_ms
