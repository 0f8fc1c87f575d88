"""The metadata that depute stores in a .pte file's named data, which ExecuTorch ignores."""

import enum
from dataclasses import dataclass, field

from depute.format.flatbuffer import i64

KEY = "depute.metadata"
IDENTIFIER = b"DM01"
# This entry is a JSON list of export reports, one for each program given to `depute.combine`.
REPORT_KEY = "depute.report"
# The key of a compile spec that each delegate has. Its value is a uint32: how many of the delegate
# call's arguments are outputs.
OUTPUT_COUNT_KEY = "depute.output_count"
# A file from `depute.combine` holds several alternative programs. This mark joins a method's name
# to its program's index: "forward#1" is the method "forward" of the second program.
ALTERNATIVE_MARK = "#"
MAX_ALTERNATIVES = 100


class Opcode(enum.IntEnum):
    """The opcodes of the stack machine that evaluates a `Condition`.

    Opcodes 0 to 2 push a value. The rest pop two values and push one.
    """

    CONSTANT = 0
    SIZE = 1  # pushes the size of dim `operand % 16` of input `operand // 16`
    NUMBER = 2  # pushes the integer input whose index is the operand
    ADD = 3
    MUL = 4
    FLOOR_DIV = 5
    MIN = 6
    MAX = 7
    EQUAL = 8
    LESS = 9


@dataclass
class Condition:
    """A guard: a relation between the inputs' sizes that the runtime checks on every run."""

    text: str
    # The stack machine's program, as a flat list of (Opcode, operand) pairs.
    code: list[i64]
    # The guard in words, such as "x.shape[1] must be a multiple of 4". It may be absent.
    requirement: str = ""
    # The user's source line at which tracing assumed the guard, if that is known.
    source: str = ""


@dataclass
class Input:
    name: str
    min_sizes: list[i64] = field(default_factory=list)
    written: bool = False
    # Whether this is an integer input that may differ from its value at export.
    varies: bool = False
    # The input's dims in memory order, outermost first. This is set only if the model's result
    # depends on the input's strides.
    dim_order: list[i64] = field(default_factory=list)


@dataclass
class Method:
    name: str
    inputs: list[Input]
    conditions: list[Condition]
    # For each instruction, the user's source line.
    origins: list[str]
    # The pytree structure of the inputs and outputs, as JSON. depute.runtime.nesting parses it.
    nesting: str
    # The outputs, with only `min_sizes` set. A file may lack this field.
    outputs: list[Input] = field(default_factory=list)


@dataclass
class Metadata:
    writer: str
    methods: list[Method]
