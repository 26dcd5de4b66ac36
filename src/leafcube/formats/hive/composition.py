"""A cell's composition: eight shares of its signal photons, a byte each, in one uint64."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.errors import FormatError

KEY = "composition"
SPEC = "zagg-composition/1"
LANES = ("land", "ocean", "sea_ice", "land_ice", "inland_water", "low", "med", "high")


class Composition(NamedTuple):
    """What an array's ``composition`` attribute declares."""

    of: str
    """The digest array whose total weight in a cell is the whole that the lanes are shares of."""
    threshold: int | None


def check(
    attributes: Mapping[str, Any], dtype: np.dtype[Any], fill: Any, name: str
) -> Composition | None:
    """Return an array's declaration, or None if it has none. A wrong one is a ``FormatError``."""
    if (record := attributes.get(KEY)) is None:
        return None
    spec = record.get("spec") if isinstance(record, dict) else None
    if spec != SPEC:
        raise FormatError(f"{name}: composition.spec is {spec!r}, not {SPEC!r}")
    if record.get("lanes") != list(LANES):
        raise FormatError(f"{name}: composition.lanes is {record.get('lanes')!r}, not {LANES}")
    if dtype.kind != "u" or dtype.itemsize != 8 or fill != 0:
        raise FormatError(f"{name}: a composition is uint64 with fill 0, not {dtype} with {fill}")
    of, threshold = record.get("of"), record.get("threshold")
    if not isinstance(of, str) or not of.strip(".") or "/" in of:
        raise FormatError(f"{name}: composition.of must name an array beside it, got {of!r}")
    return Composition(of, threshold if type(threshold) is int else None)


def lanes(words: ArrayLike) -> NDArray[np.uint8]:
    """Return the (cells, 8) stored bytes, in the order of `LANES`; 255 is all of the signal."""
    return np.ascontiguousarray(words, "<u8").reshape(-1).view(np.uint8).reshape(-1, len(LANES))


def decode(words: ArrayLike, totals: ArrayLike) -> NDArray[np.int64]:
    """Return (cells, 8) photon counts, given each cell's total weight; exact below 255."""
    whole = np.asarray(totals, np.float64).reshape(-1, 1)
    counts: NDArray[np.int64] = np.rint(lanes(words) * whole / 255).astype(np.int64)
    return counts
