"""Makes Ctrl-C end a command without a traceback, whatever code it interrupts."""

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
    """Let KeyboardInterrupt through, even if a library converts it or a finalizer swallows it."""
    interrupted, previous_hook = False, sys.unraisablehook

    def interrupt(*_: Any) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def on_unraisable(report: Any) -> None:
        if not interrupted:
            previous_hook(report)
        elif report.exc_type is KeyboardInterrupt:
            again = threading.Timer(0.01, _thread.interrupt_main)
            again.daemon = True
            again.start()

    sys.unraisablehook = on_unraisable
    try:
        with _handled_by(interrupt):
            yield
    except Exception:
        if interrupted:
            raise KeyboardInterrupt from None
        raise
    finally:
        sys.unraisablehook = previous_hook


def import_exporter() -> None:
    """Import torch and the compiler, or raise an error that says what to install."""
    # A KeyboardInterrupt while torch's C++ code starts up would abort the process. So use the
    # default SIGINT handler meanwhile, which ends the process quietly.
    with _handled_by(signal.SIG_DFL):
        _ = depute.export
