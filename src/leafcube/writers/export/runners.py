"""Where an export's tasks run: in this process, or on a Dask cluster."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from leafcube import _checks, pool

T = TypeVar("T")
R = TypeVar("R")

_TASKS_AHEAD = 4
_CONNECT_SECONDS = 10


class Runner(Protocol):
    def __call__(
        self, task: Callable[[T], R], items: Sequence[T], done: Callable[[int], object]
    ) -> list[R]:
        """Return ``task(item)`` for each item, calling ``done(1)`` as each one ends."""


def _here(
    waits: bool, task: Callable[[T], R], items: Sequence[T], done: Callable[[int], object]
) -> list[R]:
    results = []
    overlapped = pool.ordered(task, items, waits=True, ahead=_TASKS_AHEAD)
    for result in overlapped if waits else map(task, items):
        results.append(result)
        done(1)
    return results


def _on_cluster(
    distributed: Any,
    client: Any,
    task: Callable[[T], R],
    items: Sequence[T],
    done: Callable[[int], object],
) -> list[R]:
    futures = client.map(task, items, pure=False, key="leafcube-export", batch_size=1000)
    places = {future.key: place for place, future in enumerate(futures)}
    results: dict[int, R] = {}
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            results[places[future.key]] = future.result()
            future.release()  # or the loss of its worker would have it done again
            done(1)
    except (distributed.KilledWorker, distributed.CancelledError) as error:
        raise OSError(f"the cluster failed, and the same command resumes: {error}") from None
    finally:
        for future in futures:
            future.release()
    return [results[place] for place in range(len(items))]


@contextlib.contextmanager
def open_runner(scheduler: str | None, *, waits: bool) -> Iterator[Runner]:
    """Connect to ``scheduler``, if given. Otherwise tasks overlap only where storage ``waits``."""
    if scheduler is None:
        yield functools.partial(_here, waits)
        return
    distributed = _checks.optional_module("distributed", "dask", "Running on a cluster")
    with distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False) as client:
        yield functools.partial(_on_cluster, distributed, client)
