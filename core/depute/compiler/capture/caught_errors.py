"""Finds where a model catches tracing's error about a branch on a tensor's value.

The graph then always takes the `except` path, though the eager model never raises that error.
"""

import linecache
import logging
import os

from depute.graph.guards import NOT_USERS

# Under this key, a graph module's `meta` holds the result of `caught_at`.
CAUGHT_AT = "caught_at"
# `logging` catches the error from formatting a tensor, which does not affect the model's answer.
_HARMLESS = (*NOT_USERS, os.path.dirname(logging.__file__) + os.sep)


def caught_at(errors: list[Exception]) -> str:
    """The user's first source line whose `try` caught one of these errors, or ""."""
    # A traceback starts at the frame that caught the error.
    for catcher in filter(None, (error.__traceback__ for error in errors)):
        file, line = catcher.tb_frame.f_code.co_filename, catcher.tb_lineno
        if not file.startswith(_HARMLESS):
            return f"{file}:{line}: {linecache.getline(file, line).strip()}"
    return ""
