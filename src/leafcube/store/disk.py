"""Changes to local files that a power cut neither undoes nor leaves half made.

A file is written as a hidden *draft*, synced, and renamed. Its folder is synced last, since a name
is part of the folder and not of the file.
"""

import contextlib
import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path

from leafcube import pool

Buffer = bytes | bytearray | memoryview

_CANNOT_SYNC = frozenset({errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP})
"""What a file system says if it has no such call, as many network mounts do for a folder."""

_new_folders: set[str] = set()
"""Those that this process made, and whose names are not yet on the disk."""
_drafts: set[Path] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drafts.clear)


def is_draft(name: str) -> bool:
    return name.startswith(".") and name.endswith(".partial")


def discard_drafts() -> None:
    """Remove what any thread is still writing. The process is about to end."""
    for draft in _drafts.copy():
        _discard(draft)


def _discard(draft: Path) -> None:
    with contextlib.suppress(OSError):  # the error that led here says more
        draft.unlink()
    _drafts.discard(draft)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Let an error name ``path``. The system's names the draft, or for a full disk nothing."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _fsync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def _sync(path: Path) -> None:
    # Windows opens no folder, and another writer may have removed this one.
    with _naming(path), contextlib.suppress(PermissionError, FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _fsync(descriptor)
        finally:
            os.close(descriptor)


def _upwards(folder: Path) -> Iterator[str]:
    """Yield a folder and those above it, as text: `Path.parents` takes ten times as long."""
    name, below = str(folder), None
    while name and name != below:
        yield name
        name, below = os.path.dirname(name), name  # noqa: PTH120


def _sync_names(paths: Iterable[Path]) -> None:
    """Sync the folders that hold ``paths``, and those that hold any new folder above them."""
    folders = {path.parent for path in paths}
    new = _new_folders & {above for folder in folders for above in _upwards(folder)}
    # Calls that wait at the same time share one commit of the file system's journal.
    pool.each(_sync, folders | {Path(folder).parent for folder in new}, waits=True)
    _new_folders.difference_update(new)


def make_folder(folder: Path) -> None:
    """Make a folder and those above it. The first durable write below them syncs their names."""
    if not folder.is_dir():
        _new_folders.update(takewhile(lambda name: not Path(name).is_dir(), _upwards(folder)))
        folder.mkdir(parents=True, exist_ok=True)


def _write_draft(draft: Path, target: Path, parts: Iterable[Buffer], durable: bool) -> None:
    with _naming(target):
        make_folder(target.parent)
        file = draft.open("xb")
    try:
        for part in parts:  # whose own errors are not about this file
            try:
                file.write(part)
            except OSError:
                with _naming(target):
                    raise
        with _naming(target):
            file.flush()
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG(mode := target.lstat().st_mode):
                    draft.chmod(stat.S_IMODE(mode))
            if durable:
                _fsync(file.fileno())
            file.close()
    finally:
        with contextlib.suppress(OSError):  # a full disk refuses the buffer again
            file.close()


def write_files(files: Mapping[str, Iterable[Buffer]], *, durable: bool) -> None:
    """Replace each file, or a link of its name, whole. If one cannot be written, none is."""
    targets = {Path(path): parts for path, parts in files.items()}
    drafts = {t: t.with_name(f".{t.name[:50]}.{uuid.uuid4().hex}.partial") for t in targets}
    try:
        _drafts.update(drafts.values())
        pool.each(lambda t: _write_draft(drafts[t], t, targets[t], durable), targets, waits=True)
        for target in targets:
            with _naming(target):
                drafts[target].replace(target)
            _drafts.discard(drafts.pop(target))
    finally:
        for draft in drafts.values():
            _discard(draft)
    if durable:
        _sync_names(targets)


def remove(path: str, *, durable: bool) -> None:
    """Remove a file, a link, or a folder with all that it holds."""
    target = Path(path)
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    else:
        try:
            target.unlink()
        except (FileNotFoundError, NotADirectoryError):
            return
    if durable:
        _sync(target.parent)


def output_file(path: str) -> str:
    """Return the file that an output's name leads to, unless it must not be replaced."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    # A rename would replace it regardless, and root may write anything.
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(f"{path} is read-only, so it is not replaced")
    return target.as_posix()


def require_no_broken_link(path: str) -> None:
    """Raise if ``path`` is missing only because a link to it leads nowhere."""
    while not os.path.lexists(path) and (folder := path.rpartition("/")[0]):
        path = folder
    if not os.access(path, os.F_OK) and Path(path).is_symlink():
        raise OSError(f"{path} is a link to {Path(path).readlink()}, which is not there")
