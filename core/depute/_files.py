"""File access. Writes are atomic, so a full disk or a kill leaves the old file intact."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from depute import _native
from depute.errors import Error, LoadError

# How each of depute's kinds of file starts, as a regular expression.
_HEADS = {".pte": rb"....ET12", ".ptd": rb"....FT01", ".debug": rb"DD01"}


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}") from error


def kind_of(path: str | os.PathLike[str]) -> str | None:
    """The usual suffix of a file in one of depute's formats, or else "". None if it has no data."""
    if not Path(path).is_file():
        return None
    with open(path, "rb") as file:
        head = file.read(8)
    kinds = (suffix for suffix, start in _HEADS.items() if re.match(start, head, re.DOTALL))
    return next(kinds, "") if head else None


def replace_files(files: Mapping[Path, Iterable[Any]], raises: type[Error] = Error) -> None:
    """Write each file's chunks to a temporary file beside it, then rename them all, in order."""
    drafts: dict[Path, Any] = {}
    try:
        for path, chunks in files.items():
            target = Path(os.path.realpath(path))
            if target.exists() and not target.is_file():
                raise OSError(
                    0, "it is a folder" if target.is_dir() else "it is not a regular file"
                )
            drafts[path] = draft = _native.Draft(os.fsencode(target))
            with open(draft.fileno(), "wb", closefd=False) as file:
                file.writelines(chunks)
            draft.sync()
        for path in drafts:
            drafts[path].move_in()
    except OSError as error:
        raise raises(
            f"cannot write {path}: {error.strerror or error}. What was there is unchanged; "
            "check the folder and its free space, and save again"
        ) from error
    finally:
        for draft in drafts.values():
            draft.close()


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether a path names a device or a pipe, such as /dev/stdout."""
    return Path(path).is_char_device() or Path(path).is_fifo()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8 text atomically. A stream is written directly."""
    target, data = Path(path), text.encode(errors="backslashreplace")
    if kind := kind_of(target):
        raise Error(f"{path} is a {kind} file, and writing text would replace it. Name another")
    if not is_stream(target):
        return replace_files({target: [data]})
    try:
        target.write_bytes(data)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
