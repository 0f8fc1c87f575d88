"""An exported program (the bytes of a .pte file and its report), and combining several."""

import contextlib
import dataclasses
import json
import mmap
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from depute._files import kind_of, replace_files
from depute.errors import ExportError, LoadError
from depute.format import bundle, debug, metadata, pte, schema
from depute.report import Loss, MeasuredNote, Report, report_from_dict
from depute.runtime.nesting import leaf_names

# A larger program is kept in a memory-mapped temporary file instead of in memory.
_MAX_IN_MEMORY = 256 << 20
# The SNRs that a file stores are capped at this many dB. Above it, the only noise is float
# rounding, which differs from run to run.
_EXACT_DB = 100

# What to use in place of the members of ExecuTorch's ExecutorchProgramManager.
_EQUIVALENTS = {
    "write_tensor_data_to_file": "save(path, weights=...)",
    "get_etrecord": "save(path, debug=...), or just the file, which holds its debug information",
    "exported_program": "EdgeProgramManager.exported_program",
    "dump_executorch_program": "`depute inspect`",
}


class Program:
    """A .pte file in memory, with its own copy of the weights. `depute.export` returns it."""

    def __init__(self, contents: pte.Pte, reports: list[Report], lowered: list[Any]) -> None:
        self._reports = reports
        # The lowered graphs, which `depute.compare` needs. There is one entry, or after `combine`
        # one for each combined program. Pickling drops the graphs.
        self._lowered = lowered
        self._write(contents)

    def _write(self, contents: pte.Pte) -> None:
        self._stored = [_saved_form(report) for report in self._reports]
        _store_reports(contents, self._stored)
        self._bytes = _concatenate(pte.serialize(contents))

    def _final(self) -> bytes | mmap.mmap:
        """Return the file's bytes, rewritten if the accuracy checks have since changed a report."""
        if self._stored != [_saved_form(report) for report in self._reports]:
            self._write(pte.parse(view_of(self)))
        return self._bytes

    def __getstate__(self) -> dict[str, Any]:
        # A large program's bytes are in an mmap, which cannot be pickled.
        return {**vars(self), "_bytes": self._bytes[:], "_lowered": [{} for _ in self._lowered]}

    def __getattr__(self, name: str) -> Any:
        advice = f". Use {_EQUIVALENTS[name]}" if name in _EQUIVALENTS else ""
        raise AttributeError(f"a Program has no attribute {name!r}{advice}")

    @property
    def report(self) -> Report:
        """Where each op runs, and the checks' results. After `combine`, the first program's."""
        return self._reports[0]

    @property
    def buffer(self) -> bytes:
        """The bytes of the .pte file, which `depute.load` accepts."""
        return self._final()[:]

    def write_to_file(self, file: BinaryIO) -> None:
        """Write the bytes of the .pte file to `file`, which must be open in binary mode."""
        file.write(self._final())

    def with_test(
        self,
        inputs: Any,
        expected: Any,
        *,
        method: str = "forward",
        rtol: float = 0.0,
        atol: float | None = None,
    ) -> "Program":
        """Return a copy with a bundled test case, which `depute run --verify` runs.

        The case runs `method` on `inputs`, flattened as for `Module.run`. Each output element may
        differ from `expected` by `atol + rtol * abs(expected)`. `atol` defaults to 1e-4 of that
        output's largest magnitude, outliers aside. Raises ExportError if the case does not fit the
        method.
        """
        from depute.devtools.bundled import add_test

        contents = pte.parse(view_of(self))
        add_test(contents, method, inputs, expected, rtol, atol)
        return Program(contents, self._reports, self._lowered)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        weights: str | os.PathLike[str] | None = None,
        debug: str | os.PathLike[str] | None = None,
    ) -> None:
        """Write the .pte file to `path` atomically, or raise ExportError.

        `weights` names a separate .ptd file for the weights, which `depute.load` then needs too.
        `debug` names a separate file for module names and source lines, which only profiling needs.
        """
        if weights is None and debug is None:
            return replace_files({Path(path): _in_blocks(self._final())}, ExportError)
        save_apart(pte.parse(memoryview(self._final())), path, weights, debug)


def save_apart(contents: pte.Pte, path: Any, weights: Any, debug_path: Any) -> None:
    """Save a program with its weights or debug information in separate files. Edits `contents`."""
    for what, other in (("weights", weights), ("debug information", debug_path)):
        if other is not None and Path(other).resolve() == Path(path).resolve():
            raise ExportError(f"the program and its {what} need two files, but both are {path}")
    if weights and debug_path and Path(weights).resolve() == Path(debug_path).resolve():
        raise ExportError(f"weights and debug information need two files, but both are {weights}")
    for other, name, suffix in ((weights, "weights", ".ptd"), (debug_path, "debug", ".debug")):
        if other and kind_of(other) not in (None, suffix):
            raise ExportError(
                f"{other} is not a {suffix} file, and saving would replace it. "
                f"`{name}` names a file to write. Give another name, or delete that file"
            )
    files: dict[Path, pte.Chunks] = {}
    if debug_path is not None:
        files[Path(debug_path)] = [_strip(contents)]
    if weights is None:
        files[Path(path)] = pte.serialize(contents)
    else:
        files[Path(path)], files[Path(weights)] = pte.serialize_apart(contents)
    # Replace the program last, so that it never refers to files that are not there yet.
    files[Path(path)] = files.pop(Path(path))
    replace_files(files, ExportError)


def _strip(contents: pte.Pte) -> memoryview:
    """Remove the ops' module names and source lines, and return the debug information."""
    data, own = contents.named_data.pop(debug.KEY, None), pte.read_metadata(contents)
    if data is None or own is None:
        raise ExportError("the file has no debug information to strip")
    contents.named_data[debug.DIGEST_KEY] = memoryview(debug.digest(data))
    pte.write_metadata(contents, [dataclasses.replace(m, origins=[]) for m in own.methods])
    reports: list[Any] = [
        dataclasses.asdict(report) | {"layers": []} for report in reports_of(contents)
    ]
    for fallback in (fallback for report in reports for fallback in report["fallbacks"]):
        fallback.update(module="", source="")
    _store_reports(contents, reports)
    return data


def _store_reports(contents: pte.Pte, reports: list[dict[str, Any]]) -> None:
    text = json.dumps(reports, separators=(",", ":"))
    contents.named_data[metadata.REPORT_KEY] = memoryview(text.encode())


def reports_of(contents: pte.Pte) -> list[Report]:
    """Return the report of each program in the file. Files from other exporters have none."""
    try:
        saved = json.loads(bytes(contents.named_data.get(metadata.REPORT_KEY, b"[]")))
        reports = [report_from_dict(one) for one in saved]
        # Formatting a report touches every field, so a field of the wrong type raises here.
        for report in reports:
            str(report), str(report_from_dict(report.to_dict()))
    except (ValueError, LookupError, AttributeError, TypeError, ArithmeticError, RecursionError):
        raise LoadError("the file's report is damaged. Copy or export it again") from None
    return reports


def view_of(program: Program) -> memoryview:
    return memoryview(program._bytes)


def _whole_db(snr_db: float) -> int:
    return round(max(-1000, min(snr_db, _EXACT_DB)))


def _saved_form(report: Report) -> dict[str, Any]:
    """Drop paths and measurements from a report, and round SNRs, to keep files reproducible."""
    replace = dataclasses.replace
    rounded = [
        Loss(x.method, x.output, x.inputs, x.reference, top1_agreement=x.top1_agreement)
        if x.snr_db is None
        else Loss(x.method, x.output, x.inputs, x.reference, _whole_db(x.snr_db))
        for x in report.loss
    ]
    saved = replace(
        report,
        fallbacks=[replace(x, source=short_source(x.source)) for x in report.fallbacks],
        notes=[note for note in report.notes if not isinstance(note, MeasuredNote)],
        error=None,
        unchecked={
            k: "was skipped" if os.sep in why else why for k, why in report.unchecked.items()
        },
        capture=[replace(x, error=None) for x in report.capture],
        lowering=[replace(x, error=None) for x in report.lowering],
        loss=rounded,
        layers=[replace(x, snr_db=_whole_db(x.snr_db)) for x in report.layers],
    )
    return dataclasses.asdict(saved)


def short_source(source: str) -> str:
    """Shorten "/path/model.py:12: code" to "model.py:12"."""
    return re.split(r"(?<=\d): ", source, maxsplit=1)[0].rpartition(os.sep)[2]


def _concatenate(chunks: pte.Chunks) -> bytes | mmap.mmap:
    if sum(map(len, chunks)) > _MAX_IN_MEMORY:
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
            for chunk in chunks:
                file.write(chunk)
                pte.release_pages(chunk)
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return b"".join(chunks)


def _in_blocks(data: bytes | mmap.mmap) -> Iterator[memoryview]:
    """Yield the data in blocks, releasing mapped pages so that saving does not load them all."""
    for start in range(0, len(data), _MAX_IN_MEMORY):
        yield (block := memoryview(data)[start : start + _MAX_IN_MEMORY])
        pte.release_pages(block)


def combine(programs: Iterable[Program]) -> Program:
    """Return one Program that holds the `programs` as alternatives, in order of preference.

    `depute.load` picks the first alternative whose backends can run on its machine. Identical
    weights are stored once. The bundled tests come from the first program that has any. Raises
    ExportError unless all the programs have the same methods, inputs and outputs.
    """
    combined = pte.Pte()
    methods: list[metadata.Method] = []
    reports: list[Report] = []
    lowered: list[Any] = []
    described: dict[str, debug.Method] = {}
    expected = None
    orders: dict[Any, list[str]] = {}
    for program in [programs] if isinstance(programs, Program) else programs:
        if not isinstance(program, Program):
            raise ExportError(f"combine takes what export returns, not {type(program).__name__}")
        part = pte.parse(view_of(program))
        found = {plan.name: _signature(plan) for plan in part.plans if _is_first(plan)}
        if (expected := expected or found) != found:
            raise ExportError(
                f"alternatives must have the same methods, inputs and outputs, but the first has "
                f"{expected} and another {found}. Export them from one model and one example"
            )
        own = pte.read_metadata(part)
        for name, names in (pair for x in (own.methods if own else ()) for pair in _orders(x)):
            if (first := orders.setdefault((name, frozenset(names)), names)) != names:
                raise ExportError(
                    f"{name} are in the order {first} in one alternative, and {names} in another. "
                    "Export them from one model and one example"
                )
        for named in (*part.plans, *(own.methods if own else ())):
            named.name = _renamed(named.name, len(reports))
        methods += own.methods if own else ()
        for name, method in debug.decode(part.named_data[debug.KEY]).items():
            described[_renamed(name, len(reports))] = method
        reports += program._reports
        lowered += program._lowered
        _append(combined, part)
    if not 0 < len(reports) <= metadata.MAX_ALTERNATIVES:
        most = metadata.MAX_ALTERNATIVES
        raise ExportError(f"combine takes from 1 to {most} programs, but got {len(reports)}")
    pte.write_metadata(combined, methods)
    combined.named_data[debug.KEY] = memoryview(debug.encode(described))
    return Program(combined, reports, lowered)


def split_name(name: str) -> tuple[str, int]:
    """Split a plan's name into its method and alternative: "forward#1" -> ("forward", 1)."""
    method, mark, number = name.rpartition(metadata.ALTERNATIVE_MARK)
    # The C++ runtime parses names by the same rule.
    is_number = len(number) <= 2 and number.isascii() and number.isdecimal()
    return (method, int(number)) if mark and is_number else (name, 0)


def _is_first(plan: schema.Plan) -> bool:
    return split_name(plan.name)[1] == 0


def _renamed(name: str, before: int) -> str:
    method, number = split_name(name)
    return f"{method}{metadata.ALTERNATIVE_MARK}{number + before}" if number + before else method


def _signature(plan: schema.Plan) -> str:
    def show(indices: list[int]) -> str:
        values = [plan.values[index].of for index in indices]
        return ", ".join(
            f"{schema.DTYPE_NAMES[v.dtype]}{v.sizes}"
            if isinstance(v, schema.Tensor)
            else type(v).__name__
            for v in values
        )

    return f"({show(plan.inputs)}) -> ({show(plan.outputs)})"


def _orders(method: metadata.Method) -> Iterator[tuple[str, list[str]]]:
    """Yield the names of a method's inputs, and of its outputs, in their flattened order."""
    if call := json.loads(method.nesting or "null"):
        name = split_name(method.name)[0]
        inputs = {"keys": call["names"], "children": call["inputs"]}
        yield f"the inputs of {name}", leaf_names(inputs)
        yield f"the outputs of {name}", leaf_names(call["outputs"])


def _append(combined: pte.Pte, part: pte.Pte) -> None:
    for plan in part.plans:
        for tensor in pte.tensors(plan):
            if tensor.data:
                before = combined.initial_values if tensor.allocation else combined.constants
                tensor.data += len(before)
        for delegate in plan.delegates:
            delegate.blob.index += len(combined.blobs)
    combined.plans += part.plans
    combined.constants += part.constants
    combined.initial_values += part.initial_values
    combined.blobs += part.blobs
    for key, data in part.named_data.items():
        if key == bundle.KEY:
            combined.named_data.setdefault(key, data)
        elif key not in (metadata.KEY, metadata.REPORT_KEY, debug.KEY):
            add_named_data(combined, key, data)


def add_named_data(contents: pte.Pte, key: str, data: memoryview) -> None:
    known = contents.named_data.setdefault(key, data)
    if known is not data and not pte.same_bytes(known, data):
        raise ExportError(
            f'the named data "{key}" has two different contents. A backend must give each its own '
            "key, such as a digest of the bytes"
        )
