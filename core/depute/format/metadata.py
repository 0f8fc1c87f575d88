"""What depute adds to a file. It is all named data, which stock ExecuTorch ignores."""

import enum
from dataclasses import dataclass, field

from depute.format.flatbuffer import i64

KEY = "depute.metadata"
IDENTIFIER = b"DM01"
# JSON: the export report of each alternative.
REPORT_KEY = "depute.report"
# A compile spec on each delegate: how many of its call's values are outputs, as a uint32.
OUTPUT_COUNT_KEY = "depute.output_count"
# "forward#1" is the method "forward" of the second alternative.
ALTERNATIVE_MARK = "#"
MAX_ALTERNATIVES = 100


class Opcode(enum.IntEnum):
    """The first three push their operand's value; the others replace two values with one."""

    CONSTANT = 0
    SIZE = 1  # of dim `operand % 16` of input `operand // 16`
    NUMBER = 2  # the input with that index
    ADD = 3
    MUL = 4
    FLOOR_DIV = 5
    MIN = 6
    MAX = 7
    EQUAL = 8
    LESS = 9


@dataclass
class Condition:
    """A relation between the inputs' sizes, which is checked on every run."""

    text: str
    # For a stack machine: pairs of an opcode and an operand.
    code: list[i64]
    # The same in words, such as "x.shape[1] must be a multiple of 4". Older files have none.
    requirement: str = ""
    # The user's source line that made tracing assume it, if that is known.
    source: str = ""


@dataclass
class Input:
    name: str
    min_sizes: list[i64] = field(default_factory=list)
    written: bool = False
    # An integer that need not have the value that it was exported with.
    varies: bool = False


@dataclass
class Method:
    name: str
    inputs: list[Input]
    conditions: list[Condition]
    # For each instruction, the user's source line.
    origins: list[str]
    # JSON, which depute.runtime.nesting reads.
    nesting: str


@dataclass
class Metadata:
    writer: str
    methods: list[Method]
