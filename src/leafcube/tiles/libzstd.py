"""The zstd library inside numcodecs, called through its C interface.

Unlike the Python bindings, this decodes into memory that the caller owns, and a kernel can call
it. It is also the faster build. It only says whether data is sound: what is wrong with data that
is not, and everything where the library is out of reach, is left to ``compression``.
"""

import ctypes
import functools
import importlib.machinery
import importlib.util
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_PROTOTYPES = {
    "ZSTD_createDCtx": (_POINTER, []),
    "ZSTD_freeDCtx": (_SIZE, [_POINTER]),
    "ZSTD_decompressDCtx": (ctypes.c_ssize_t, [_POINTER, _POINTER, _SIZE, _POINTER, _SIZE]),
}


@functools.cache
def _library() -> ctypes.CDLL | None:
    # Importing numcodecs would take longer than most reads.
    package = importlib.util.find_spec("numcodecs")
    folders = package.submodule_search_locations if package else None
    module = importlib.machinery.PathFinder.find_spec("numcodecs.zstd", folders or [])
    if module is None or module.origin is None or ctypes.sizeof(_POINTER) != 8:
        return None
    try:
        library = ctypes.CDLL(module.origin)
        for name, (result, arguments) in _PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError):  # some builds, such as those for Windows, export nothing
        return None
    return library


class Decoder:
    """One thread's decompression context."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._decompress = library.ZSTD_decompressDCtx
        self.function: int = ctypes.cast(self._decompress, _POINTER).value or 0
        """The address of ``ZSTD_decompressDCtx``, for a kernel to call with ``context``."""
        self.context: int = library.ZSTD_createDCtx()
        if not self.context:
            raise MemoryError("no memory for a zstd context")
        weakref.finalize(self, library.ZSTD_freeDCtx, self.context).atexit = False

    def fills(self, out: NDArray[Any], data: bytes | bytearray | memoryview) -> bool:
        """Decode into a non-empty C-ordered array; say whether sound frames filled it exactly."""
        whole = data.obj if type(data) is memoryview else data
        is_all = type(whole) is bytes and len(whole) == len(data)  # the usual case, and quicker
        source = whole if is_all else np.frombuffer(data, np.uint8).ctypes.data
        memory = out.view(np.int64) if out.dtype.kind in "mM" else out  # times lend no buffer
        target = ctypes.byref(ctypes.c_char.from_buffer(memory.data))
        size = out.nbytes
        return bool(self._decompress(self.context, target, size, source, len(data)) == size)


class _PerThread(threading.local):
    decoder: Decoder | None = None


_per_thread = _PerThread()


def decoder() -> Decoder | None:
    """Return this thread's decoder, or None where the library cannot be reached."""
    if _per_thread.decoder is None and (library := _library()) is not None:
        _per_thread.decoder = Decoder(library)
    return _per_thread.decoder
