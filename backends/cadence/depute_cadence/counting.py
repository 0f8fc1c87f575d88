"""Counts the Xtensa instructions that a blob executes, from QEMU's execution trace."""

import itertools
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from depute import BackendError, plugins
from depute_cadence.instructions import Instruction

# QEMU lists the instructions of a basic block once, when it translates the block (`_LISTED`). It
# then logs one line each time the block runs (`_RUN`).
_LISTED = re.compile(rb"0x([0-9a-f]{8}): ")
_RUN = re.compile(rb"Trace \d+: \w+ \[\w+/0*([0-9a-f]{8})/")
_MARK = b" between_steps\n"


def describe_instructions(blob: bytes, instructions: Sequence[Instruction], input_size: int) -> str:
    by_kind: Counter[str] = Counter()
    counts = count_instructions(blob + random.Random(0).randbytes(input_size))
    for op, count in zip(instructions, counts, strict=True):
        by_kind[op.kind] += count
    shares = ", ".join(f"{kind} {count:,}" for kind, count in by_kind.most_common())
    return f"cadence: {by_kind.total():,} instructions on qemu-xtensa, with no HiFi ({shares})"


def count_instructions(blob_and_inputs: bytes, *qemu_options: str) -> list[int]:
    """Return the number of Xtensa instructions that each kernel call of the blob executes."""
    program = Path(plugins.find("cadence").library_path()).with_name("kernels.xtensa")
    if not program.exists() or not shutil.which("qemu-xtensa"):
        raise BackendError(
            "count_instructions needs Linux, qemu-user and gcc-xtensa-lx106. Install them, then "
            "build depute-cadence again"
        )
    command = ["qemu-xtensa", "-cpu", "dc233c", "-d", "in_asm,exec,nochain", *qemu_options]
    with tempfile.TemporaryFile() as given:
        given.write(blob_and_inputs)
        given.seek(0)
        with subprocess.Popen(
            [*command, program], stdin=given, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as emulator:
            counts = _read_trace(emulator.stderr or ())
    if emulator.returncode or not any(counts):
        raise BackendError(f"qemu-xtensa gave no trace to count (status {emulator.returncode})")
    return counts


def _read_trace(lines: Iterable[bytes]) -> list[int]:
    lengths: dict[bytes, int] = {}
    # There are millions of lines but few different ones, so each is parsed once.
    costs: dict[bytes, int] = {}
    marks, total, block = [], 0, b""
    for line in lines:
        if cost := costs.get(line):
            total += cost
        elif line.endswith(_MARK) and line.startswith(b"Trace"):
            marks.append(total)
        elif run := _RUN.match(line):
            total += costs.setdefault(line, lengths[run[1]])
        elif listed := _LISTED.match(line):
            if not block:
                lengths[block := listed[1]] = 0
            lengths[block] += 1
        elif line.startswith(b"IN:"):
            block = b""
    return [end - start for start, end in itertools.pairwise(marks)]
