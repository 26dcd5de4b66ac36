"""What happens round a compilation: a person who waits is told why, and no garbage is collected."""

import gc
import multiprocessing
import sys
from typing import Any

from numba.core import event

NOTICE = "leafcube is compiling its kernels for this computer. Later runs will start at once."


def _is_watched() -> bool:
    """Whether this is a notebook or a terminal's own process, and not a worker or a batch job."""
    if multiprocessing.parent_process() is not None or sys.stderr is None:
        return False
    return type(sys.stderr).__module__.startswith("ipykernel") or sys.stderr.isatty()


class _Listener(event.Listener):
    """Numba calls it under its own lock, and only for what it has not found in its cache."""

    def __init__(self) -> None:
        self._has_told = self._was_collecting = False
        self._depth = 0

    def on_start(self, event: Any) -> None:
        if not self._depth:
            if not event.data["dispatcher"].py_func.__module__.startswith("leafcube."):
                return
            if not self._has_told and _is_watched():
                from tqdm import tqdm

                tqdm.write(NOTICE, sys.stderr)  # above any progress bar
            # The compiler makes so many objects that collections would take a tenth of its time.
            self._has_told, self._was_collecting = True, gc.isenabled()
            gc.disable()
        self._depth += 1

    def on_end(self, event: Any) -> None:
        if self._depth:
            self._depth -= 1
            if not self._depth and self._was_collecting:
                gc.enable()


def listen() -> None:
    event.register("numba:compile", _Listener())  # type: ignore[no-untyped-call]
