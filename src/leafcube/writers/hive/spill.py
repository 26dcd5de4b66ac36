"""Where points wait for their leaf's turn: in memory up to a limit, and then in a file."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, Any

from numpy.typing import NDArray

MEMORY_BYTES = 128 * 2**20


Column = NDArray[Any] | int
"""An array, or where it starts in the file."""


class Spill:
    """The file has no name, so nothing is left of it however the process ends."""

    def __init__(self) -> None:
        self._room, self._size = MEMORY_BYTES, 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):  # a full disk, which has been reported
                self._file.close()

    @contextlib.contextmanager
    def _at(self, offset: int) -> Iterator[Any]:
        with self._lock:
            try:
                self._file = self._file or tempfile.TemporaryFile(prefix="leafcube-")  # noqa: SIM115
                self._file.seek(offset)
                yield self._file
            except OSError as error:
                raise OSError(
                    error.errno,
                    f"the points wait in {tempfile.gettempdir()}: {error.strerror}; "
                    "set TMPDIR to a folder with more room",
                ) from None

    def keep(self, column: NDArray[Any]) -> Column:
        """Take a contiguous array, and return what `read` knows it by. For one thread."""
        self._room -= column.nbytes
        if self._room >= 0:
            return column
        with self._at(self._size) as file:
            file.write(column.data)
            file.flush()
        self._size += column.nbytes
        return self._size - column.nbytes

    def read(self, column: Column, start: int, out: NDArray[Any]) -> None:
        """Fill ``out`` with the column's rows from ``start`` on."""
        if not isinstance(column, int):
            out[...] = column[start : start + len(out)]
            return
        with self._at(column + start * out.strides[0]) as file:
            count = file.readinto(out.data)
        if count != out.nbytes:
            raise OSError("the temporary file of points was cut short")
