"""Locks by name: between the processes that share a disk, and between this one's threads."""

import contextlib
import errno
import os
import threading
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

Locking = Literal["leaves files", "removes files", "absent"]
"""What filelock does on one disk, which depends on its version and on the system."""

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


def locking(path: Path) -> Locking:
    """Try a lock on the disk that holds ``path``, or will hold it."""
    import filelock

    folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
    device = folder.stat().st_dev
    if device not in _locking_by_device:
        trial = folder / f".{uuid.uuid4().hex}.lock"
        try:
            with filelock.FileLock(trial):
                pass
            _locking_by_device[device] = "leaves files" if trial.exists() else "removes files"
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            _locking_by_device[device] = "absent"
        finally:
            trial.unlink(missing_ok=True)
    return _locking_by_device[device]


@contextlib.contextmanager
def among_processes(file: Path) -> Iterator[None]:
    """Hold the lock ``file``, and remove it afterwards. The system frees a killed holder's."""
    import filelock

    file.parent.mkdir(parents=True, exist_ok=True)
    kind = locking(file.parent)
    if kind == "absent":
        with among_threads(str(file)):
            yield
        return
    if kind == "removes files" or os.name == "nt":  # where an open file cannot be removed
        with filelock.FileLock(file).acquire(poll_interval=_POLL_SECONDS):
            yield
        return
    while True:
        # A holder removes the file, so a waiter may win one that no longer has the name. The
        # name was locked only if it led to one file both before and after.
        with file.open("ab") as before, contextlib.ExitStack() as held:
            try:
                held.enter_context(filelock.FileLock(file).acquire(poll_interval=_POLL_SECONDS))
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
