"""Locks by name: between the processes that share a disk, and between this one's threads."""

import contextlib
import errno
import os
import re
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from leafcube._warnings import warn
from leafcube.store import disk

if TYPE_CHECKING:
    import filelock

Locking = Literal["leaves files", "removes files", "leases", "absent"]
"""What filelock does on one disk. A lease is a file that its holder keeps touching."""

QUIET_SECONDS = 10.0
"""A longer wait for a lock is a warning."""
LEASE_SECONDS = 60.0
"""A lease that has not been touched for so long is a killed writer's."""

_NO_LOCKS = frozenset({errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP})
_POLL_SECONDS = 0.005

_locking_by_device: dict[int, Locking] = {}
_thread_locks: "weakref.WeakValueDictionary[str, threading.RLock]" = weakref.WeakValueDictionary()
_table_lock = threading.Lock()


def _forget_the_parents_threads() -> None:
    global _table_lock
    _thread_locks.clear()
    _table_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_threads)


@contextlib.contextmanager
def among_threads(name: str) -> Iterator[None]:
    """Keep this process's other threads out of ``name``."""
    with _table_lock:
        lock = _thread_locks.setdefault(name, threading.RLock())
    with lock:
        yield


def _file_lock(file: Path, kind: Locking) -> "filelock.BaseFileLock":
    import filelock

    if kind == "leases":
        return filelock.SoftFileLease(file.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
    # filelock's own fallback is a marker file, which a writer killed on another host never frees.
    return filelock.FileLock(file, fallback_to_soft=False)


def _tried(folder: Path) -> Locking:
    trial = folder / f".{uuid.uuid4().hex}.lock"
    for kind in ("removes files", "leases"):
        try:
            with _file_lock(trial, kind):
                pass
            return "leaves files" if trial.exists() else kind
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
        finally:
            trial.unlink(missing_ok=True)
    return "absent"


def locking(path: Path) -> Locking:
    """Try a lock on the disk that holds ``path``, or will hold it."""
    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
    device = folder.stat().st_dev
    if device not in _locking_by_device:
        _locking_by_device[device] = _tried(folder)
    return _locking_by_device[device]


def _most_seconds() -> float:
    setting = os.environ.get("LEAFCUBE_LOCK_SECONDS", "").strip() or "600"
    if not re.fullmatch(r"\d+(\.\d*)?", setting):
        raise ValueError(f"LEAFCUBE_LOCK_SECONDS must be a number of seconds, got {setting!r}")
    return float(setting)


class _Waiter:
    """One writer's wait for a lock, which may take several tries."""

    def __init__(self, file: Path, kind: Locking) -> None:
        self._file, self._lock = file, _file_lock(file, kind)
        self._began, self._limit, self._has_warned = time.monotonic(), _most_seconds(), False

    def _until(self, seconds: float) -> contextlib.AbstractContextManager[object]:
        left = max(self._began + seconds - time.monotonic(), 0)
        return self._lock.acquire(timeout=left, poll_interval=_POLL_SECONDS)

    def acquire(self) -> contextlib.AbstractContextManager[object]:
        if not self._has_warned and self._limit > QUIET_SECONDS:
            with contextlib.suppress(TimeoutError):
                return self._until(QUIET_SECONDS)
            self._has_warned = True
            warn(f"waiting up to {self._limit:g} s for another writer, who holds {self._file}")
        try:
            return self._until(self._limit)
        except TimeoutError:
            raise TimeoutError(
                f"another writer still holds {self._file} after {self._limit:g} s; try again when "
                "it has ended, or set LEAFCUBE_LOCK_SECONDS to wait longer"
            ) from None


@contextlib.contextmanager
def among_processes(file: Path) -> Iterator[None]:
    """Hold the lock ``file``, and remove it afterwards. A killed holder's is freed."""
    disk.make_folder(file.parent)
    kind = locking(file.parent)
    if kind == "absent":
        with among_threads(str(file)):
            yield
        return
    waiter = _Waiter(file, kind)
    if kind != "leaves files" or os.name == "nt":  # where an open file cannot be removed
        with waiter.acquire():
            yield
        return
    while True:
        # A holder removes the file, so a waiter may win one that no longer has the name. The
        # name was locked only if it led to one file both before and after.
        with file.open("ab") as before, contextlib.ExitStack() as held:
            try:
                held.enter_context(waiter.acquire())
            except FileNotFoundError:  # removed between filelock's looking and its opening
                continue
            if _still_names(file, before.fileno()):
                try:
                    yield
                finally:
                    file.unlink(missing_ok=True)
                return


def _still_names(file: Path, descriptor: int) -> bool:
    try:
        with file.open("rb") as now:  # opening makes NFS ask its server, which stat need not
            return os.path.sameopenfile(now.fileno(), descriptor)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise
