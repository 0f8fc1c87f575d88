"""Ctrl-C, which must end a command quietly wherever it lands."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import depute


@contextlib.contextmanager
def _handled_by(handler: Any) -> Iterator[None]:
    before = signal.getsignal(signal.SIGINT)
    if not callable(before) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Libraries turn a KeyboardInterrupt into other errors, and finalizers lose it."""
    interrupted, show_lost = False, sys.unraisablehook

    def interrupt(*_: Any) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def lost(report: Any) -> None:
        if not interrupted:
            show_lost(report)
        elif report.exc_type is KeyboardInterrupt:
            again = threading.Timer(0.01, _thread.interrupt_main)
            again.daemon = True
            again.start()

    sys.unraisablehook = lost
    try:
        with _handled_by(interrupt):
            yield
    except Exception:
        if interrupted:
            raise KeyboardInterrupt from None
        raise
    finally:
        sys.unraisablehook = show_lost


def import_exporter() -> None:
    """It says what to install, if torch is missing."""
    # An exception inside torch's native start-up aborts, and there is nothing to clean up yet.
    with _handled_by(signal.SIG_DFL):
        _ = depute.export
