"""What a power cut could undo, worked out from the order of system calls."""

import os
import stat
from pathlib import Path


class SystemCalls:
    """Records the calls that sync files or change folders under ``root``.

    ``calls`` holds ("sync", inode), and ("rename" | "mkdir" | "unlink", path, its folder's inode).
    A rename of a file whose bytes are not synced fails at once.
    """

    def __init__(self, monkeypatch, root, scratch=lambda path: False):
        self.calls, self._root, self._scratch = [], Path(root), scratch
        self._synced = set()
        for name in ("fsync", "replace", "mkdir", "unlink"):
            monkeypatch.setattr(os, name, getattr(self, f"_{name}")(getattr(os, name)))

    def _is_watched(self, path):
        path = Path(path)
        is_own = path.name.endswith((".lock", ".lease", ".partial")) or self._scratch(path)
        return path.is_relative_to(self._root) and not is_own

    def _note(self, kind, path):
        if self._is_watched(path):
            self.calls.append((kind, Path(path), Path(path).parent.stat().st_ino))

    def _fsync(self, real):
        def fsync(descriptor):
            status = os.fstat(descriptor)
            self.calls.append(("sync", status.st_ino))
            if stat.S_ISREG(status.st_mode):
                self._synced.add((status.st_ino, status.st_size, status.st_mtime_ns))

        return fsync

    def _replace(self, real):
        def replace(source, target, **options):
            status = Path(source).stat()
            is_synced = (status.st_ino, status.st_size, status.st_mtime_ns) in self._synced
            assert is_synced or not self._is_watched(target), f"{target} was not synced"
            real(source, target, **options)
            self._note("rename", target)

        return replace

    def _mkdir(self, real):
        def mkdir(path, *args, **options):
            real(path, *args, **options)
            self._note("mkdir", path)

        return mkdir

    def _unlink(self, real):
        def unlink(path, **options):
            real(path, **options)
            self._note("unlink", path)

        return unlink

    def last(self, kind, path):
        """Return the place in ``calls`` of the last such change."""
        return max(at for at, call in enumerate(self.calls) if call[:2] == (kind, Path(path)))

    def at_risk(self, before=None):
        """Return the new names that a power cut just before that call, or at the end, may lose."""
        pending = {}
        for kind, *rest in self.calls[:before]:
            if kind == "sync":
                pending = {path: folder for path, folder in pending.items() if folder != rest[0]}
            elif kind != "unlink":
                pending[rest[0]] = rest[1]
        return sorted(path for path in pending if path.exists())

    def written(self):
        return {call[1] for call in self.calls if call[0] == "rename"}
