"""Arguments and output helpers that several subcommands share."""

import argparse
import contextlib
import io
import json
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from depute._files import is_stream
from depute.cli.options import add_option_argument
from depute.errors import InputError


def add_load_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", metavar="FILE", help="the .ptd file, if the weights were saved separately")
    add("--threads", type=positive, metavar="N", help="default: all available cores")
    add("--checksum", action="store_true", help="also refuse a file that has no checksum to verify")
    add("--no-checksum", action="store_true", help="do not verify the files' checksums")
    add_option_argument(parser)


def load_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    verify = True if arguments.checksum else False if arguments.no_checksum else None
    return {"threads": arguments.threads, "weights": arguments.weights, "verify": verify}


def partitioner_names(text: str) -> list[str]:
    return [name for name in map(str.strip, text.split(",")) if name not in ("", "none")]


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


def refuse_overwriting(sources: Iterable[str | None], *outputs: str | None) -> None:
    read = {os.path.realpath(source) for source in sources if source}
    written = [os.path.realpath(path) for path in outputs if path and not is_stream(path)]
    for path in filter(None, outputs):
        if os.path.realpath(path) in read:
            raise InputError(f"{path} is the file to read. Name another to write")
        if written.count(os.path.realpath(path)) > 1:
            raise InputError(f"{path} is named for two outputs. Give each its own file")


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


def saved_by(save: Callable[..., None], *args: Any, **kwargs: Any) -> Iterator[memoryview]:
    """Yield the bytes that a function such as numpy.save writes, for `replace_files`."""
    save(file := io.BytesIO(), *args, **kwargs)
    yield file.getbuffer()


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """If stderr is a terminal, print depute's log messages there with the elapsed time."""
    start = time.monotonic()

    class ProgressHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print(f"[{time.monotonic() - start:5.1f} s] {record.getMessage()}", file=sys.stderr)

    logger, handler = logging.getLogger("depute"), ProgressHandler()
    level = logger.level
    if sys.stderr.isatty():
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
