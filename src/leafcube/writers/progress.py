"""Telling the user how a write goes, and what it did."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm

_LOG_SECONDS = 5.0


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
    pause = 0 if shown and sys.stderr.isatty() else _LOG_SECONDS
    with tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        unit_scale=total is None or total >= 100_000,
        disable=not shown or total == 0,
        leave=total is not None,
        delay=pause,
        mininterval=pause or 0.1,
    ) as bar:
        yield bar.update
        if total is not None:
            bar.delay = 0
