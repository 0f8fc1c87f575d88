"""Reads the timing events of an ExecuTorch ETDump (ED00).

Each dataclass is a FlatBuffers table, so its fields must stay in the schema's order.
"""

from dataclasses import dataclass

from depute.devtools.attribution import Event, Run
from depute.devtools.method_info import MethodInfo
from depute.format import flatbuffer
from depute.format.flatbuffer import i32, u32, u64


@dataclass(kw_only=True)
class _Span:
    name: str
    chain: i32
    instruction: i32 = -1
    # An event from inside a delegate is identified by one of these two fields.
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


def is_etdump(data: bytes) -> bool:
    return b"ED00" in (data[4:8], data[8:12])


def read(data: bytes, method: MethodInfo) -> tuple[list[Run], dict[str, float]]:
    """Return the runs and the load times. Raises ValueError or LookupError for damaged data."""
    has_length = data[8:12] == b"ED00"
    dump = flatbuffer.decode(_Dump, data[4:] if has_length else data)
    names, runs, events, load_ms = method.instruction_names, [], [], {}
    # Spans are in order of completion, so a run's span follows the events within it.
    for span in (entry.span for block in dump.blocks for entry in block.entries if entry.span):
        if span.name in _INSTRUCTIONS:
            index, is_delegate = span.instruction, span.name == "DELEGATE_CALL"
            fits = index < len(names) and (index in method.delegate_ids) == is_delegate
            events.append(Event(names[index] if fits else "", index, span.start, span.end))
        elif span.backend_text or span.backend_number >= 0:
            name = span.backend_text or span.name or f"step {span.backend_number}"
            events.append(Event(name, span.backend_number, span.start, span.end))
        elif span.name == _RUN:
            runs.append(Run(span.start, span.end, events))
            events = []
        elif span.name in _PHASES:
            load_ms[_PHASES[span.name]] = (span.end - span.start) / 1e6
    return runs, load_ms
