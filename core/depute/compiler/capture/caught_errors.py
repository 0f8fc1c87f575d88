"""Refuses a model that catches tracing's error about a branch on a tensor's value.

The graph would always take the `except` path, though the eager model never raises that error.
"""

import linecache
from typing import Any

from depute.errors import ExportError
from depute.graph.guards import NOT_USERS


def refuse_caught(errors: list[Exception]) -> None:
    """`errors` were made during a trace that then succeeded."""
    for error in errors:
        # A traceback starts at the frame that caught the error.
        catcher: Any = error.__traceback__
        if catcher and not (file := catcher.tb_frame.f_code.co_filename).startswith(NOT_USERS):
            line = catcher.tb_lineno
            raise ExportError(
                "the model branches on a tensor's value inside a `try`. Tracing cannot follow "
                "that, so the file would always take the `except` path. Use `torch.where` or "
                f"`torch.cond`\n  at {file}:{line}: {linecache.getline(file, line).strip()}"
            )
