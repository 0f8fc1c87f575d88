"""A stand-in for a full disk: a limit on the size of the files that a process writes."""

import contextlib
import resource
import sys

import pytest


@contextlib.contextmanager
def full_disk(limit=200):
    """Writing past `limit` bytes of any file fails, in this process and in those that it starts.

    Python does not notice when the limit cuts a bytecode file short, and every later import of that
    module would fail. So no process writes bytecode while the limit holds.
    """
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
