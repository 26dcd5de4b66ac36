"""What a raster declares about a band's values: packing, no-data, range, unit and sign.

A decoder that has applied a declaration moves it from ``attrs`` to ``encoding``, so whatever is
still in ``attrs`` is applied here.
"""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.fills import is_usual_fill
from leafcube.geo.crs import Floats

_NO_DATA = ("_FillValue", "missing_value", "fill_value", "nodata", "nodatavals")
_AS_IS = (1.0, 0.0)
_NO_UNIT = ("", "unknown", "unspecified", "none")


def numbers(name: str, given: Any, stored: np.dtype[Any]) -> tuple[float, ...]:
    """Return some numbers as the file's own type would have rounded them."""
    try:
        listed = re.findall(r"[^\s,{}]+", given) if isinstance(given, str) else given
        values = np.array(() if listed is None else listed, np.float64).ravel()
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number, got {given!r:.60}") from None
    with np.errstate(over="ignore"):
        return tuple((values.astype(stored) if stored.kind == "f" else values).tolist())


def _own(value: Any, band: int) -> Any:
    """Return this band's own, where rioxarray has kept a value for every band of the file."""
    with contextlib.suppress(IndexError):
        return value[band if len(value) > 1 else 0] if np.ndim(value) else value
    return None


def _packing(where: Mapping[Any, Any], band: int) -> tuple[float, float]:
    scale = where.get("scale_factor", where.get("scales", 1))
    offset = where.get("add_offset", where.get("offsets", 0))
    return float(_own(scale, band)), float(_own(offset, band))


@dataclass(frozen=True, slots=True)
class Band:
    """How one band's numbers become values."""

    dtype: np.dtype[Any]
    fills: tuple[float, ...]
    valid: tuple[float, float]
    """In the file's own numbers, even once they have been unpacked."""
    is_unsigned: bool
    packing: tuple[float, float]
    """The scale and offset that are still to be applied."""
    applied: tuple[float, float]
    """Those that a decoder has applied to the file's integers."""
    unit: str | None
    positive: str | None
    metres: float | None = None
    """For heights, the length of the unit: negative for depths. They also lose the usual fills."""

    @classmethod
    def of(
        cls,
        name: str,
        dtype: np.dtype[Any],
        band: int,
        attrs: Mapping[Any, Any],
        encoding: Mapping[Any, Any],
    ) -> Self:
        """Read CF's and GDAL's attributes. ``band`` counts the file's bands from 0."""
        if dtype.kind not in "fiub":
            raise TypeError(f"{name} must hold numbers, got dtype {dtype}")

        def listed(key: str) -> tuple[float, ...]:
            return numbers(f"{name}: {key}", attrs.get(key), dtype)

        low, high = listed("valid_min"), listed("valid_max")
        if len(both := listed("valid_range")) == 2:
            low, high = both[:1], both[1:]
        unit = str(_own(attrs.get("units"), band) or "").strip()
        return cls(
            dtype,
            tuple(fill for key in _NO_DATA for fill in listed(key) if not np.isnan(fill)),
            (max(low, default=-np.inf), min(high, default=np.inf)),
            dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true",
            _packing(attrs, band),
            _packing(encoding, band) if np.dtype(encoding.get("dtype")).kind != "f" else _AS_IS,
            None if unit.lower() in _NO_UNIT else unit,
            attrs.get("positive"),
        )

    def unpacked(self, raw: NDArray[Any]) -> Floats:
        """Return the values of some of the band's numbers, with NaN for no data."""
        values = raw.astype(np.float64)
        absent = ~np.isfinite(values)
        if self.fills:
            absent |= np.isin(values, self.fills)
        if self.is_unsigned:
            values[values < 0] += 256**self.dtype.itemsize
            absent |= np.isin(values, self.fills)
        stored = values
        if self.applied != _AS_IS:
            stored = np.round((values - self.applied[1]) / self.applied[0])
        if np.isfinite(self.valid).any():
            absent |= (stored < self.valid[0]) | (stored > self.valid[1])
        scale, offset = (number * (self.metres or 1) for number in self.packing)
        if self.metres is not None and (usual := is_usual_fill(stored)).any():
            # In centimetres, 9999 is an ordinary height.
            is_fine = abs(scale * self.applied[0]) < 0.2
            absent |= usual & ~(is_fine & np.isin(stored, (9999, 99999, -999)))
        values[absent] = np.nan
        if (scale, offset) != _AS_IS:
            values *= scale
            values += offset
        return values
