"""Conformance on a device with no Python: saves cases in a folder, runs them, and reads results.

The folder holds a .pte file for each case that exported, and `cases.json`, which describes every
case. `depute-run --verify` adds `results.txt`, with a line for each file: its name, a verdict and a
message, with tabs between them.
"""

import dataclasses
import json
import os
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depute._files import write_text
from depute.errors import BackendError, InputError
from depute.plugins.conformance.results import Outcome, Result, Results
from depute.plugins.options import from_command_line

_INDEX, _RESULTS = "cases.json", "results.txt"
# Unpacks its standard input in a temporary folder, runs the cases there, and prints the results.
_REMOTE_SCRIPT = (
    'd=$(mktemp -d) && cd "$d" || exit; tar xf - && PATH="$d:$PATH" '
    'DEPUTE_PLUGIN_PATH="$d:$DEPUTE_PLUGIN_PATH" '
    'LD_LIBRARY_PATH="$d${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}" '
    "depute-run --verify . --timeout {timeout}{options} >/dev/null; cat results.txt; status=$?; "
    'cd / && rm -rf "$d"; exit $status'
)


@dataclass(frozen=True)
class SavedCase:
    file: bytes
    # The outcome and its reason if the file's tests pass.
    if_right: tuple[Outcome, str]
    # `refused` names the values in this case that the backend may refuse, such as "NaN".
    # `deviation` is a hardware limit, declared by the backend, that excuses a wrong answer. Each
    # may be "".
    refused: str
    deviation: str


def _file_name(case_name: str) -> str:
    return f"{case_name.replace('/', '-')}.pte"


class FolderWriter:
    def __init__(self, folder: str | os.PathLike[str], backend: str, timeout: float) -> None:
        self.folder = Path(folder)
        self.index: dict[str, Any] = {"backend": backend, "timeout": timeout, "cases": []}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            is_empty = not any(self.folder.iterdir())
        except OSError as error:
            raise InputError(f"cannot save the cases: {error}") from None
        if not is_empty:
            raise InputError(f"{self.folder} is not empty. Save the cases in a new folder")

    def add(self, result: Result, saved: SavedCase | None) -> None:
        entry = {"result": dataclasses.asdict(result), "has_file": saved is not None}
        if saved:
            entry |= {"refused": saved.refused, "deviation": saved.deviation}
            try:
                (self.folder / _file_name(result.name)).write_bytes(saved.file)
            except OSError as error:
                raise InputError(f"cannot save the cases: {error}") from None
        self.index["cases"].append(entry)

    def finish(self) -> int:
        write_text(self.folder / _INDEX, json.dumps(self.index, indent=1))
        return sum(entry["has_file"] for entry in self.index["cases"])


def _text_of(path: Path, remedy: str) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. {remedy}") from None


def _index_of(folder: Path) -> Any:
    remedy = "Write the folder with `depute conformance NAME --save FOLDER`"
    try:
        return json.loads(_text_of(folder / _INDEX, remedy))
    except json.JSONDecodeError as error:
        raise InputError(f"{folder / _INDEX} is damaged: {error}. {remedy}") from None


def read(folder: str | os.PathLike[str]) -> Results:
    """Return the Results of a folder that `save` wrote and `depute-run --verify` has run."""
    index = _index_of(folder := Path(folder))
    text = _text_of(folder / _RESULTS, "Run `depute-run --verify` on the folder, and copy it back")
    rows = (line.split("\t", 2) for line in text.splitlines())
    verdicts = {row[0]: row[1:] for row in rows if len(row) == 3}
    results = Results(index["backend"], "depute-run")
    if verdicts and all(verdict == "absent" for verdict, _ in verdicts.values()):
        results.absent = next(iter(verdicts.values()))[1]
        return results
    for entry in index["cases"]:
        result = Result(**entry["result"])
        if entry["has_file"]:
            missing = "error", "depute-run stopped before it had a result"
            result = _judged(result, entry, *verdicts.get(_file_name(result.name), missing))
        results.cases.append(result)
    return results


def _judged(result: Result, entry: Any, verdict: str, message: str) -> Result:
    outcome: Outcome = "failed"
    if verdict == "passed":
        outcome, message = result.outcome, result.reason
    elif verdict == "refused" and entry["refused"]:
        outcome, message = "refused", f"it refuses {entry['refused']}: {message}"
    elif verdict == "absent":
        outcome, message = "declined", f"this device cannot run it: {message}"
    elif verdict == "wrong" and entry["deviation"]:
        outcome, message = "deviated", entry["deviation"]
    script = result.script if outcome == "failed" else ""
    return dataclasses.replace(result, outcome=outcome, reason=message, script=script)


def run_on_device(
    folder: str | os.PathLike[str],
    *,
    ssh: str | None = None,
    push: Sequence[str | os.PathLike[str]] = (),
) -> Results:
    """Run a folder that `save` wrote on the host `ssh`, or else on the device that adb sees.

    `push` lists files to copy beside the cases: `depute-run` built for the device, unless it is on
    the device's PATH, and any plugins and libraries. Nothing stays on the device afterwards.
    """
    folder = Path(folder)
    options = "".join(
        f" --option {shlex.quote(f'{backend}.{key}={value}')}"
        for backend, given in from_command_line("run").items()
        for key, value in given.items()
    )
    script = _REMOTE_SCRIPT.format(timeout=float(_index_of(folder)["timeout"]), options=options)
    # Both tools hand their last argument to the device's login shell, which need not be sh.
    remote = f"sh -c {shlex.quote(script)}"
    command = ["adb", "shell", "-T", remote] if ssh is None else ["ssh", "-T", "--", ssh, remote]
    with tempfile.TemporaryFile() as archive:
        try:
            with tarfile.open(None, "w", archive, dereference=True) as tar:
                for path in (*sorted(folder.glob("*.pte")), *map(Path, push)):
                    tar.add(path, path.name)
            archive.seek(0)
            done = subprocess.run(command, stdin=archive, capture_output=True, check=False)
        except OSError as error:
            raise InputError(f"cannot send the cases: {error}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-500:]
        raise BackendError(
            f"{command[0]} did not run the cases, and said: {said}\nCheck that the device answers, "
            "and that a depute-run for it is on its PATH or among the pushed files"
        )
    write_text(folder / _RESULTS, done.stdout.decode(errors="replace"))
    return read(folder)
