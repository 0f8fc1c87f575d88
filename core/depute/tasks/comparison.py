"""Compares two answers to a task: nested lists and dicts of labels, numbers and arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

# The allowed error, as a fraction of an array's largest magnitude. For a single number, such as a
# score, the scale is at least 1. Pillow's versions and torchvision each round a resized image
# differently, which changes some models' answers by half of this tolerance.
TOLERANCE = 0.02


def differences(got: Any, want: Any, where: str = "the answer") -> Iterator[str]:
    if isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():
        for key in want:
            yield from differences(got[key], want[key], f"{where}[{key!r}]")
    elif isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
        for index, pair in enumerate(zip(got, want, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif isinstance(want, (float, np.floating, np.ndarray)) and np.shape(got) == np.shape(want):
        scale = np.abs(want).max() if np.ndim(want) else np.maximum(np.abs(want), 1)
        errors = np.abs(np.asarray(got) - want).ravel()
        if not errors.max(initial=0) <= TOLERANCE * scale:
            ours, theirs = (np.ravel(x)[errors.argmax()] for x in (got, want))
            yield f"{where} has {ours:.6g}, but transformers gives {theirs:.6g}"
    elif isinstance(want, np.ndarray) or got != want:
        yield f"{where} is {got!r:.200}, but transformers gives {want!r:.200}"
