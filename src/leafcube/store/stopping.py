"""Cleaning up when a scheduler or ``kill`` asks the process to end."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from leafcube.store import disk


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM clean up as Ctrl-C does, and only then end the process as it would have.

    A program's own handler is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    received = []

    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        received.append(number)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for number in received:
            disk.discard_drafts()
            signal.raise_signal(number)
