"""The arguments that say what blocks to make: checked once, then held against each leaf."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from leafcube import _checks, pool
from leafcube.cells import depth_of
from leafcube.errors import FormatError
from leafcube.readers.hive.visit import Visit
from leafcube.tdigest.batch import BINNINGS
from leafcube.tdigest.window import WindowRule

_DTYPES = ("uint16", "uint32", "float32")


def checked_binning(binning: str | None) -> str | None:
    return None if binning is None else _checks.choice("binning", binning, BINNINGS)


def binning_for(binning: str | None, weights: str) -> str:
    """Return ``binning``, or for None the one that suits ``"counts"`` or ``"flux"``.

    A histogram keeps every count, but a waveform's samples would make false peaks in it.
    """
    return binning or ("cdf" if weights == "flux" else "histogram")


def _checked_dtype(dtype: DTypeLike | None) -> np.dtype[Any] | None:
    try:
        parsed = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError):
        parsed = np.dtype(object)
    if parsed is not None and not (parsed.isnative and parsed.name in _DTYPES):
        raise ValueError(f"dtype must be one of {', '.join(_DTYPES)}, got {dtype!r}")
    return parsed


@dataclass(frozen=True, slots=True)
class TensorOptions:
    """The arguments of `read_tensors` that say what blocks to make, checked."""

    rule: WindowRule
    dtype: np.dtype[Any] | None
    binning: str | None
    """None leaves the choice to `binning_for`."""
    block_order: int | None
    max_block_bytes: int
    threads: int
    out: NDArray[Any] | None

    @classmethod
    def checked(
        cls,
        *,
        n_bins: int = 128,
        resolution: float = 0.5,
        bottom: float = 0.05,
        top: float = 0.95,
        fit: str = "raise",
        z_window: tuple[float, float] | None = None,
        dtype: DTypeLike | None = None,
        binning: str | None = None,
        block_order: int | None = None,
        max_block_bytes: int = 2 * 1024**3,
        threads: int | None = None,
        out: NDArray[Any] | None = None,
        **unknown: Any,
    ) -> Self:
        if unknown:
            known = ", ".join(cls.checked.__kwdefaults__ or ())
            raise TypeError(f"there is no option {next(iter(unknown))!r}; there are {known}")
        if out is not None and not (isinstance(out, np.ndarray) and out.flags.carray):
            raise TypeError("out must be a writable, C-ordered NumPy array")
        if isinstance(max_block_bytes, float) and float(max_block_bytes).is_integer():
            max_block_bytes = int(max_block_bytes)
        return cls(
            WindowRule.checked(n_bins, resolution, bottom, top, fit, z_window),
            _checked_dtype(out.dtype if dtype is None and out is not None else dtype),
            checked_binning(binning),
            None if block_order is None else _checks.integer("block_order", block_order, 0, 29),
            _checks.integer("max_block_bytes", max_block_bytes, 1),
            pool.thread_count(threads),
            out,
        )

    def binning_in(self, visit: Visit) -> str:
        return binning_for(self.binning, "flux" if "flux" in visit.weights else "counts")

    def dtype_for(self, visit: Visit) -> np.dtype[Any]:
        if "flux" not in visit.weights:
            return np.dtype(np.uint32) if self.dtype is None else self.dtype
        if self.dtype is not None and self.dtype != np.float32:
            raise ValueError(
                f"{visit.field_name()} has flux weights: dtype must be float32, not {self.dtype}"
            )
        return np.dtype(np.float32)

    def depth_for(self, visit: Visit, natural: int, subtree_cells: int | None = None) -> int:
        """Return d, where a block has 4**d cells. By default it is ``natural``."""
        widest = depth_of(subtree_cells or 0)
        if self.block_order is None or visit.leaves[0].cell_order is None:
            depth = natural if widest is None else min(natural, widest)
            if visit.length % 4**depth:
                raise FormatError(f"{visit.field_name()}: its axis is not whole read chunks")
            return depth
        depth = visit.order - self.block_order
        if depth < 0:
            problem = f"is finer than the cells, of order {visit.order}"
        elif visit.length % 4**depth:
            problem = f"is coarser than the leaf {visit.name}"
        elif widest is not None and depth > widest:
            problem = f"is coarser than the subtree, of order {visit.order - widest}"
        else:
            return depth
        raise ValueError(f"block_order {self.block_order} {problem}")

    def check_size(self, shape: tuple[int, int, int], dtype: np.dtype[Any]) -> None:
        """Refuse blocks that are too large, or that ``out`` cannot take."""
        nbytes = shape[0] * shape[1] * shape[2] * dtype.itemsize
        if nbytes > self.max_block_bytes:
            raise ValueError(
                f"a block of shape {shape} takes {nbytes} bytes, more than max_block_bytes="
                f"{self.max_block_bytes}; raise that, or choose a finer block_order or fewer bins"
            )
        if self.out is not None and (self.out.shape, self.out.dtype) != (shape, dtype):
            raise ValueError(
                f"out must be {dtype} of shape {shape}, got {self.out.dtype} of {self.out.shape}"
            )
