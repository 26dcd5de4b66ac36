"""A kernel cache that many processes can fill at once.

Numba numbers a function's compiled variants in an index file, with no lock. Two processes that
compile different argument types at the same moment can take the same number, and from then on
one type is served the other's machine code. Here each variant's file is named by its key.
"""

import contextlib
import hashlib
import pickle
from typing import Any

import numba


class _FilePerVariant:
    """Stands in for Numba's indexed cache file, and borrows its atomic reads and writes."""

    def __init__(self, indexed: Any, imported: list["_FilePerVariant"]) -> None:
        self._load, self._save = indexed._load_data, indexed._save_data
        self._stem = indexed._index_name.removesuffix(".nbi")
        self._source: str = repr(indexed._source_stamp) + "".join(x._source for x in imported)

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(f"{numba.__version__} {key}".encode()).hexdigest()
        return f"{self._stem}.{digest[:20]}.nbc"

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            source, compiled = self._load(self._name(key))
            if source == self._source:
                return compiled
        return None

    def save(self, key: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next start's time
            self._save(self._name(key), (self._source, compiled))


def enable(dispatcher: Any) -> bool:
    """Cache what ``dispatcher`` compiles. After False it must not be used: it may have the race."""
    try:
        dispatcher.enable_caching()
        # Kernels from other files are compiled into this one, so a change there outdates it too.
        imported = [
            other._cache._cache_file
            for other in dispatcher.py_func.__globals__.values()
            if type(other) is type(dispatcher) and other.__module__ != dispatcher.__module__
        ]
        dispatcher._cache._cache_file = _FilePerVariant(dispatcher._cache._cache_file, imported)
    except RuntimeError:  # a read-only install with no writable home
        return False
    except AttributeError:  # JIT is disabled, or Numba's own cache has changed
        return False
    return True
