"""Writing files, so that a full disk, an interrupt or a kill leaves what was there and no more."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from depute import _native
from depute.errors import Error


def replace_files(files: Mapping[Path, Iterable[Any]], kind: type[Error] = Error) -> None:
    """Write each file's chunks beside its place, and only then move them all in, in order."""
    drafts: dict[Path, Any] = {}
    try:
        for path, chunks in files.items():
            target = Path(os.path.realpath(path))
            if target.exists() and not target.is_file():
                raise OSError(0, "it is a folder" if target.is_dir() else "it is no regular file")
            drafts[path] = draft = _native.Draft(os.fsencode(target))
            with open(draft.fileno(), "wb", closefd=False) as file:
                file.writelines(chunks)
            draft.sync()
        for path in drafts:
            drafts[path].move_in()
    except OSError as error:
        raise kind(
            f"cannot write {path}: {error.strerror or error}. What was there is unchanged; "
            "check the folder and its free space, and save again"
        ) from error
    finally:
        for draft in drafts.values():
            draft.close()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """In UTF-8. A device or a pipe, such as /dev/stdout, has nothing to lose and is written to."""
    target, data = Path(path), text.encode(errors="backslashreplace")
    if not (target.is_char_device() or target.is_fifo()):
        return replace_files({target: [data]})
    try:
        target.write_bytes(data)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
