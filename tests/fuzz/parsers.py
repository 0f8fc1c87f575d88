"""Seeded mutations for the parsers in Python: `python -m tests.fuzz.parsers SEEDS SECONDS [FIRST]`.

Whatever they are given, they must return or raise depute.Error.
"""

import argparse
import contextlib
import io
import itertools
import json
import random
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

import depute
from depute.cli import inspect, strip
from depute.devtools import bundled, etdump, read_profile
from depute.format import bundle, debug, flatbuffer, metadata, pte

LIMITS = depute.Limits(memory=1 << 24, iterations=100)
ODD = [None, True, 0, -1, 2, 2**31, 2**64, 10**400, 0.5, float("nan"), float("inf"), "", "x\ud800"]
ODD += [[], {}, [None], [[1]], {"kind": "dict"}, ["a", "a"]]
EDGES = [b"\0", b"\1", b"\xff", b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", bytes(4), b"\4\0\0\0"]


def other_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 5])):
        at = draw.randrange(len(data))
        patch = draw.choice([*EDGES, *[bytes([data[at] ^ 1 << draw.randrange(8)])] * 7])
        data[at : at + len(patch)] = patch
    return bytes(data[: draw.randrange(len(data))] if draw.random() < 0.03 else data)


def other_json(draw, value):
    """With one part replaced or dropped."""
    if not value or not isinstance(value, (list, dict)) or draw.random() < 0.08:
        return draw.choice(ODD)
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    value[key] = other_json(draw, value[key])
    if draw.random() < 0.08:
        del value[key]
    return value


def other_text(draw, text):
    deep = draw.random() < 0.02
    return "[" * 10_000 if deep else json.dumps(other_json(draw, json.loads(text)))


def other_program(draw, file):
    if (way := draw.randrange(6)) < 2:
        end = int.from_bytes(file[16:24], "little")
        return other_bytes(draw, file[:end]) + file[end:]
    contents = pte.parse(memoryview(file))
    data = {key: bytes(value) for key, value in contents.named_data.items()}
    if way == 2:
        key = bundle.KEY if bundle.KEY in data else draw.choice([metadata.KEY] * 5 + list(data))
        changed = other_bytes(draw, data[key])
    elif way == 3:
        key = metadata.REPORT_KEY
        changed = other_text(draw, data[key]).encode()
    elif way == 4:
        key, text = debug.KEY, other_text(draw, zlib.decompress(data[debug.KEY][4:]))
        changed = debug.IDENTIFIER + zlib.compress(text.encode())
    else:
        key, own = metadata.KEY, pte.read_metadata(contents)
        own.methods[0].nesting = other_text(draw, own.methods[0].nesting or "null")
        changed = flatbuffer.encode(own, metadata.IDENTIFIER)
    contents.named_data[key] = memoryview(changed)
    return b"".join(pte.serialize(contents))


def ones(module):
    inputs = module.meta().inputs
    if not all(x.shape and 0 < np.prod(x.shape, dtype=float) < 1e5 for x in inputs):
        raise depute.InputError("only small tensors are worth making")
    return [np.ones(x.shape, x.dtype.replace("bfloat16", "float32")) for x in inputs]


def command(module, *words):
    module.add_arguments(parser := argparse.ArgumentParser())
    with contextlib.redirect_stdout(io.StringIO()):
        module.run(parser.parse_args(list(map(str, words))))


def show(profile):
    return profile.table(), profile.to_csv(), profile.to_trace(), profile.to_html()


def uses_of_program(path):
    def load():
        return depute.load(path, threads=1, limits=LIMITS, verify=False)

    yield lambda: command(inspect, path)
    yield lambda: command(inspect, path, "--json", "--html", path.with_suffix(".html"))
    yield lambda: command(strip, path, "-o", path.with_name("stripped.pte"))
    yield lambda: (module := load())(*ones(module))
    yield lambda: bundled.verify(load(), None, None)
    yield lambda: show((module := load()).profile(*ones(module), runs=1))


def traces_of(path):
    """A Chrome trace of a real run, and an ETDump with the same events."""
    module = depute.load(path)
    trace = module.profile(*ones(module), runs=2).to_trace()
    entries = []
    for event in trace["traceEvents"]:
        name = {"load": "Program::load", "run": "Method::execute"}.get(
            event["cat"], "OPERATOR_CALL"
        )
        start, end = round(1e3 * event["ts"]), round(1e3 * (event["ts"] + event["dur"]))
        rest = {"chain": 0, "backend_text": "", "backend_data": b"", "start": start, "end": end}
        span = etdump._Span(name=name, instruction=event["args"].get("handle", -1), **rest)
        entries.append(etdump._Entry(span))
    dump = etdump._Dump(0, [etdump._Block("", 0, [], entries)])
    return json.dumps(trace), flatbuffer.encode(dump, b"ED00")


class Trials:
    def __init__(self, seeds, folder):
        self.files = [path.read_bytes() for path in sorted(seeds.iterdir())]
        self.traced, self.path = seeds / "loop", folder / "mutant.pte"
        self.chrome, self.etdump = traces_of(self.traced)
        self.accepted = self.refused = 0

    def run(self, number):
        draw = random.Random(number)
        uses = [lambda: show(read_profile(self.path, self.traced))]
        if number % 4 == 0:
            data = other_text(draw, self.chrome).encode()
        elif number % 4 == 1:
            data = other_bytes(draw, self.etdump)
        else:
            data, uses = other_program(draw, draw.choice(self.files)), uses_of_program(self.path)
        # A new file, as the last may still be mapped.
        self.path.unlink(missing_ok=True)
        self.path.write_bytes(data)
        for use in uses:
            start = time.process_time()
            try:
                use()
                self.accepted += 1
            except depute.Error:
                self.refused += 1
            assert time.process_time() - start < 10


def main(seeds, seconds, first=0):
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Path(seeds), Path(folder))
        for number in itertools.count(int(first)):
            if time.process_time() > float(seconds):
                return print(f"up to {number}: {trials.accepted} taken, {trials.refused} refused")
            try:
                trials.run(number)
            except Exception as error:
                raise AssertionError(f"trial {number} failed") from error


if __name__ == "__main__":
    main(*sys.argv[1:])
