"""Telling the user how a write goes, and what it did."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from tqdm import tqdm

_LOG_SECONDS = 5.0


class _Bar(tqdm):  # type: ignore[type-arg]
    """tqdm's own lock is shared by forked processes: one killed while holding it stops the rest."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())


def counted(number: int, noun: str) -> str:
    """Return such as ``1 leaf`` or ``2,000 points``."""
    plural = "leaves" if noun == "leaf" else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


@contextlib.contextmanager
def progress_bar(
    label: str, total: int | None, unit: str, *, shown: bool
) -> Iterator[Callable[[int], object]]:
    """Give a function to call with each amount done.

    A log gets an update now and then and the finished bar, so a quick failure stays one line.
    Without a ``total`` it is a counter, which goes when it is done.
    """
    if not shown or total == 0:
        yield lambda amount: None
        return
    pause = 0 if sys.stderr.isatty() else _LOG_SECONDS
    with _Bar(
        desc=label,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None or total >= 100_000,
        leave=total is not None,
        delay=pause,
        mininterval=pause or 0.1,
    ) as bar:
        yield bar.update
        if total is not None:
            bar.delay = 0
