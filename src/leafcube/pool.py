"""The process's threads: a bounded set that computes and a bounded set that waits on storage.

The calling thread always works too, so nested use cannot deadlock. Both sets are rebuilt in a
forked child.
"""

import atexit
import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from leafcube._checks import integer

T = TypeVar("T")
R = TypeVar("R")

WAITING_THREADS = 32
"""Requests that may be in flight at once."""

_role = threading.local()


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_count(threads: int | None = None) -> int:
    """Resolve a ``threads=`` argument: itself, else ``LEAFCUBE_THREADS``, else the usable cores."""
    if threads is not None:
        return integer("threads", threads, 1)
    setting = os.environ.get("LEAFCUBE_THREADS", "").strip()
    if not setting:
        return _usable_cores()
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"LEAFCUBE_THREADS must be a whole number above 0, got {setting!r}")
    return int(setting)


class _Threads:
    """Threads that start as they are needed and run what they are sent.

    ``ThreadPoolExecutor.submit`` takes locks in Python code, where Ctrl-C can leave them held.
    """

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = size, name
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._started: list[threading.Thread] = []
        self._starting = threading.Lock()

    def submit(self, task: Callable[[], None]) -> None:
        with self._starting:
            if len(self._started) < self._size:
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._started.append(thread)
        self._tasks.put(task)

    def _serve(self) -> None:
        while (task := self._tasks.get()) is not None:
            task()
            del task
        self._tasks.put(None)

    def close(self) -> None:
        self._tasks.put(None)
        for thread in self._started:
            thread.join()


_sets: dict[bool, _Threads] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_sets.clear)


@atexit.register
def _close() -> None:
    """No thread may be inside a kernel while the interpreter takes its arrays apart."""
    for threads in list(_sets.values()):
        threads.close()


def _threads(waits: bool) -> _Threads:
    if waits not in _sets:
        size = WAITING_THREADS if waits else max(thread_count(), _usable_cores())
        _sets.setdefault(waits, _Threads(size, "leafcube-io" if waits else "leafcube"))
    return _sets[waits]


class _Job(Generic[R]):
    __slots__ = ("cost", "error", "is_done", "item", "unfinished", "value")
    value: R

    def __init__(self, item: Any, cost: int) -> None:
        self.item = item
        self.cost = cost
        self.error: BaseException | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()
        self.is_done = False

    def wait(self) -> None:
        """Only the caller waits. The lock is taken once, so Ctrl-C cannot strand it."""
        if not self.is_done:
            self.unfinished.acquire()


class _Crew(Generic[R]):
    """The jobs of one call, and the pool threads that help its caller through them."""

    def __init__(self, function: Callable[[Any], R], helpers: int, waits: bool) -> None:
        self.function = function
        self.waits = waits
        self.vacancies = helpers
        self.unstarted: deque[_Job[R]] = deque()
        self.helped: set[_Job[R]] = set()
        """Those that a pool thread is running, which Ctrl-C never interrupts."""
        self.lock = threading.Lock()

    def add(self, job: _Job[R]) -> None:
        with self.lock:
            self.unstarted.append(job)
            if not self.vacancies:
                return
            self.vacancies -= 1
        with contextlib.suppress(RuntimeError):  # at interpreter exit the caller works alone
            _threads(self.waits).submit(self._help)

    def _help(self) -> None:
        while True:
            with self.lock:
                if not self.unstarted:
                    self.vacancies += 1
                    return
                self.helped.add(job := self.unstarted.popleft())
            self._run(job, BaseException)
            with self.lock:
                self.helped.remove(job)

    def _run(self, job: _Job[R], deferred: type[BaseException]) -> None:
        was_computing = getattr(_role, "computing", False)
        try:
            _role.computing = was_computing or not self.waits
            job.value = self.function(job.item)
        except deferred as error:
            job.error = error
        finally:
            _role.computing = was_computing
            job.item = None
            job.is_done = True
            job.unfinished.release()

    def finish(self, job: _Job[R]) -> R:
        """Return the job's result, working rather than idling until it is there."""
        while not job.is_done:
            with self.lock:
                # Waiting on a later request would only delay this one.
                idle = not self.unstarted or (self.waits and self.unstarted[0] is not job)
                other = None if idle else self.unstarted.popleft()
            if other is None:
                job.wait()
            else:
                self._run(other, Exception)  # Ctrl-C is not put off
        if job.error is not None:
            raise job.error
        return job.value

    def dismiss(self, *, wait: bool) -> None:
        """Drop unstarted jobs, and optionally let the running ones end."""
        with self.lock:
            self.unstarted.clear()
            running = list(self.helped)
        for job in running if wait else ():
            job.wait()


def ordered(
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    threads: int | None = None,
    waits: bool = False,
    ahead: int | None = None,
    cost: Callable[[T], int] | None = None,
    budget: int = 0,
) -> Generator[R, None, None]:
    """Yield ``function(item)`` for each item, in order, working ahead on other threads.

    At most ``ahead`` results are under way or waiting, and with ``cost`` no further item is
    started once their costs reach ``budget`` bytes. ``waits`` marks a function that mostly waits
    on storage and so need not count against ``threads``. An error, from the function or from
    ``items``, is raised after every earlier result.
    """
    helpers = WAITING_THREADS if waits else thread_count(threads) - 1
    if not waits and (helpers == 0 or getattr(_role, "computing", False)):
        yield from map(function, items)
        return
    ahead = ahead or (WAITING_THREADS if waits else 3 * (helpers + 1))
    crew = _Crew(function, helpers, waits)
    source = iter(items)
    jobs: deque[_Job[R]] = deque()
    held, exhausted, closed, failure, process = 0, False, False, None, os.getpid()
    try:
        while True:
            while not exhausted and len(jobs) < ahead and (not jobs or not cost or held < budget):
                try:
                    item = next(source)
                except Exception as error:
                    exhausted = True
                    failure = None if isinstance(error, StopIteration) else error
                else:
                    jobs.append(_Job(item, cost(item) if cost else 0))
                    held += jobs[-1].cost
                    crew.add(jobs[-1])
                    del item
            if not jobs:
                break
            held -= jobs[0].cost
            yield crew.finish(jobs.popleft())
            if os.getpid() != process:
                raise RuntimeError("this iterator began before a fork; start a new one here")
    except GeneratorExit:
        closed = True  # a reader that stops early need not wait for the work ahead
        raise
    finally:
        # After an error nothing may still be writing into the caller's buffers or stores.
        if os.getpid() == process:
            crew.dismiss(wait=not closed)
    if failure is not None:
        raise failure


def each(
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    threads: int | None = None,
    waits: bool = False,
) -> list[R]:
    """Return ``[function(item) for item in items]``, computed on several threads."""
    work = list(items)
    if len(work) < 2:
        return [function(item) for item in work]
    return list(ordered(function, work, threads=threads, waits=waits, ahead=len(work)))


def spans(total: int, smallest: int, threads: int | None = None) -> list[tuple[int, int]]:
    """Cut ``range(total)`` into one ``(start, stop)`` per thread, none under ``smallest``."""
    if total < 2 * smallest:
        return [(0, total)]
    count = min(thread_count(threads), total // smallest)
    return [(total * i // count, total * (i + 1) // count) for i in range(count)]
