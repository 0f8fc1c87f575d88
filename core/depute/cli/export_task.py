"""`depute export` for a Hugging Face task: the model with its pre- and postprocessing."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from depute import _reading
from depute.errors import ExportError

SHAPES = ("batch", "length", "image_size")
# These options apply only to a plain forward pass. If any is given, the model is exported without
# its pre- and postprocessing.
_FOR_TENSORS = ("no_task", "no_cache", "input", "image_mean", "image_std", "allow_training_mode")


def _bounds(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9]\d*)(?:\.\.([1-9]\d*))?", text)
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise argparse.ArgumentTypeError(f"it takes N or LEAST..MOST, such as 1..8, not {text!r}")
    return int(found[1]), int(found[2] or found[1])


def _sides(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([1-9]\d*)(?:x([1-9]\d*))?", text)):
        raise argparse.ArgumentTypeError(f"it takes N or HEIGHTxWIDTH, not {text!r}")
    return int(found[1]), int(found[2] or found[1])


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tasks from hf:").add_argument
    add("--batch", type=_bounds, metavar="N|A..B", help="the batch of `forward`; default: 1")
    add("--length", type=_bounds, metavar="N|A..B", help="in tokens, or in seconds of audio")
    add("--image-size", type=_sides, metavar="N|HxW", help="stretch every image to this size")
    add("--no-task", action="store_true", help="export a plain forward pass on tensors")


def wants_task(arguments: argparse.Namespace) -> bool:
    has_arrays = arguments.calibration and _reading.holds_arrays(arguments.calibration)
    is_plain = has_arrays or any(getattr(arguments, name) for name in _FOR_TENSORS)
    return arguments.runtime == "depute" and not is_plain


def _files(folder: str, kind: str) -> list[Path]:
    paths = sorted(Path(folder).rglob("*"))
    is_hidden = (any(part.startswith(".") for part in x.relative_to(folder).parts) for x in paths)
    visible = [x for x, hidden in zip(paths, is_hidden, strict=True) if x.is_file() and not hidden]
    found = list(filter(_reading.is_image if kind == "image" else _reading.is_audio, visible))
    if not found:
        raise ExportError(f"there is no {kind} under {folder}. Give a folder of such files")
    return found


def calibration_samples(path: str | None, task: Any) -> Iterator[Any]:
    """Read the lines of a text file, or a folder of images or of audio."""
    if path and task.input == "text":
        if not (lines := [line for line in _reading.read_text(path).splitlines() if line.strip()]):
            raise ExportError(f"{path} holds no text. Give one sample on each line")
        pairs = (line.split("\t", 1) for line in lines)
        yield from (
            dict(zip(("text", "text_pair"), x, strict=True)) if x[1:] else x[0] for x in pairs
        )
    elif path and task.input == "image":
        yield from (_reading.upright(file).convert("RGB") for file in _files(path, "image"))
    elif path:
        for samples, rate in map(_reading.read_audio, _files(path, "audio")):
            # Only the ranges of values matter here, so linear interpolation will do.
            times = np.arange(0, len(samples), rate / task.rate)
            yield np.float32(np.interp(times, np.arange(len(samples)), samples.mean(1)))
