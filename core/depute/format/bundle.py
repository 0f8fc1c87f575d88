"""Tests that travel in a file. core/runtime/cli/verify.cpp reads them too."""

from dataclasses import dataclass

from depute.format.flatbuffer import f64

KEY = "depute.tests"
IDENTIFIER = b"DT01"


@dataclass
class Item:
    # A .npy file, with no dims for a number. It is empty for a string or a None.
    npy: bytes
    # An output may be off by `absolute + relative * abs(expected)`.
    relative: f64 = 0.0
    absolute: f64 = 0.0


@dataclass
class Case:
    method: str
    inputs: list[Item]
    outputs: list[Item]


@dataclass
class Bundle:
    """The cases run in order, on a module that has just been loaded."""

    cases: list[Case]
