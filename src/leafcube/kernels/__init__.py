"""Every compiled function, and the one decorator that compiles them.

A kernel is serial, releases the GIL, allocates nothing and checks each index that came from
data. The cache watches a kernel's own file and those of the public kernels that it imports by name.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike, DTypeLike, NDArray

from leafcube.kernels import cache, compiling

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
"""Without Numba's runtime, nothing can be allocated and no references to arrays are counted."""

_NEWEST_NUMBA = 0, 68
"""The lean pipeline writes its own loads and stores, so it is not trusted with an untried Numba."""

if tuple(map(int, numba.__version__.split(".")[:2])) <= _NEWEST_NUMBA:
    with contextlib.suppress(ImportError, AttributeError):  # Numba's own compiler is only slower
        from leafcube.kernels.pipeline import Compiler

        _OPTIONS["pipeline_class"] = Compiler

compiling.listen()


def kernel(function: F, *, nogil: bool = True) -> F:
    """Compile ``function`` on first use, and cache the result where that can safely be done.

    A private one is only compiled into the kernels that call it, once for all constant arguments.
    """
    if function.__name__.startswith("_"):
        return register_jitable(forceinline=False, **_OPTIONS)(function)
    compiler = numba.njit(nogil=nogil, **_OPTIONS)
    compiled = compiler(function)
    return cast(F, compiled if cache.enable(compiled) else compiler(function))


def brief_kernel(function: F) -> F:
    """A kernel that keeps the GIL, because getting it back would take longer than the work."""
    return kernel(function, nogil=False)


def rolled_kernel(function: F) -> F:
    """A kernel whose loops are so short that they would be slower if they were unrolled."""
    vars(function)["unrolls"] = False
    return kernel(function)


def inline(function: F) -> F:
    """Mark a small helper to be pasted into the kernels of its file, so that it costs no call."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def as_input(values: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """Return ``values`` flat, native, aligned and read-only, so a kernel compiles only once."""
    flat = np.asarray(values, dtype, order="C").reshape(-1)
    flat = flat if flat.flags.aligned else flat.copy()
    flat.setflags(write=False)
    return flat
