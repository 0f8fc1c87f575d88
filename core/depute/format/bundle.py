"""The schema of test cases bundled in a .pte file. `depute-run --verify` reads it in C++ too."""

from dataclasses import dataclass, field

from depute.format.flatbuffer import f64

KEY = "depute.tests"
IDENTIFIER = b"DT01"


@dataclass
class Limit:
    """An alternative reference and tolerance for an output. NaN and infinity must match exactly."""

    # The reference, as the bytes of a .npy file.
    npy: bytes
    # Either no element differs from the reference by more than `absolute`, or the sum of the
    # squared differences is at most `noise`.
    absolute: f64 = 0.0
    noise: f64 = 0.0


@dataclass
class Item:
    # The bytes of a .npy file. A number has rank 0; for a string or None, this is empty.
    npy: bytes
    # An output element may differ from the expected by `absolute + relative * abs(expected)`.
    relative: f64 = 0.0
    absolute: f64 = 0.0
    limits: list[Limit] = field(default_factory=list)


@dataclass
class Case:
    method: str
    inputs: list[Item]
    outputs: list[Item]


@dataclass
class Bundle:
    """The cases run in order on a freshly loaded module, so state carries over between them."""

    cases: list[Case]
