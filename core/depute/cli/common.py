"""What several commands share."""

import argparse
import contextlib
import json
import logging
import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from depute.errors import InputError


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def not_negative(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0")


def refuse_overwriting(source: str, *outputs: str | None) -> None:
    for path in outputs:
        if path and Path(path).resolve() == Path(source).resolve():
            raise InputError(f"{path} is the file to read. Name another to write")


def print_json(value: Any) -> None:
    print(json.dumps(_for_json(value), indent=2))


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_for_json(item) for item in value]
    # JSON has neither NaN nor complex numbers.
    odd = isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if odd or value is ... else value


def read_arrays(path: str) -> dict[str, Any]:
    """The arrays of a .npz file by name, or that of a .npy file under ""."""
    import numpy as np

    try:
        loaded = np.load(path, allow_pickle=False)
        return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers. Save each input with numpy.save"
        ) from error


def read_text(path: str) -> str:
    """With any line ends, and with or without a byte order mark."""
    data = Path(path).read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8. Save it in that encoding") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def all_arrays(paths: Sequence[str]) -> list[Any]:
    return [array for path in paths for array in read_arrays(path).values()]


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """On a terminal, show the steps that depute logs."""
    start = time.monotonic()

    class Steps(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print(f"[{time.monotonic() - start:5.1f} s] {record.getMessage()}", file=sys.stderr)

    logger, handler = logging.getLogger("depute"), Steps()
    level = logger.level
    if sys.stderr.isatty():
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
