"""Surfaces that come from outside a hive, as metres above the datum of the heights they meet."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import PurePath
from typing import Any, Self, TypeAlias, Union

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from leafcube import _checks, morton
from leafcube._redaction import redacted
from leafcube.cells import cell_size
from leafcube.formats.hive import datum as datums
from leafcube.geo import vertical
from leafcube.geo.crs import (
    DEGREES,
    EARTH_RADIUS,
    Floats,
    checked_crs,
    height_unit,
    parse,
    parsed,
    transformed,
)
from leafcube.geo.declared import Band, numbers
from leafcube.geo.grid import EAST, NORTH, crs_of
from leafcube.geo.raster import Raster
from leafcube.geo.sheets import ArraySheet, coordinate, declared_by
from leafcube.geo.units import METRES, metres_in, unit_name

Map: TypeAlias = str | os.PathLike[str] | xr.DataArray
SurfaceLike: TypeAlias = Union[float, Callable[..., Any], Map, Sequence[Map], "Surface"]
"""A height, a function of (lon, lat), a raster, a list of its tiles, or a `Surface`."""

_AROUND = np.array([[0, 0, 0.75**0.5, -(0.75**0.5)], [0, 1, -0.5, -0.5]])
"""Steps east and north to a cell's centre, and to the corners of a triangle around it."""
_COMMON_DEMS = (
    "Copernicus DEM and FABDEM are above EGM2008; SRTM, NASADEM, ASTER and ALOS above EGM96; 3DEP "
    "above NAVD88; and ArcticDEM, REMA and TanDEM-X above the ellipsoid"
)


@dataclass(frozen=True, eq=False)
class Surface:
    """A surface for ``ground=`` or ``reference=``, with what its raster does not say.

    What is given here holds over what the raster states. Nothing is read until it is used.

    Parameters
    ----------
    raster
        The path or URL of anything that GDAL reads, a ``DataArray``, or a list of such tiles; or
        one height, or a function of arrays (lon, lat).
    vertical_datum
        What its heights are above: a name such as ``"EGM2008"``, ``"NAVD88"`` or ``"ellipsoid"``,
        or a vertical CRS. They are converted to the datum of the field that they meet.
    units
        Such as ``"m"``, ``"cm"``, ``"ft"`` or ``"us-ft"``.
    nodata
        One or more numbers that mean no data, besides the raster's own and the usual ones.

    Raises
    ------
    ValueError
        For a datum, a unit or a number that is not valid.

    Examples
    --------
    >>> import leafcube as lc
    >>> lc.Surface("copernicus.tif", vertical_datum="EPSG:3855").vertical_datum
    'EGM2008'
    """

    raster: SurfaceLike
    _: KW_ONLY
    vertical_datum: Any = None
    units: str | None = None
    nodata: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.raster, Surface):
            raise TypeError("raster is a Surface already")
        if self.units is not None and metres_in(str(self.units)) is None:
            known = ", ".join(map(repr, METRES))
            raise ValueError(f"units must be a length, such as {known}, got {self.units!r:.60}")
        numbers("nodata", self.nodata, np.dtype(float))
        name, crs = vertical.checked(self.vertical_datum), vertical.as_crs(self.vertical_datum)
        object.__setattr__(self, "vertical_datum", name)
        # A CRS in feet, such as EPSG:6360, says the unit too.
        if self.units is None and crs is not None and abs(height_unit(crs) or 1) != 1:
            object.__setattr__(self, "units", crs.axis_info[-1].unit_name)


def _in_metres(band: Band, crs: Any, given: Surface, label: str, name: str) -> Band:
    """Return a band that gives heights, or refuse one whose unit is in doubt."""
    if band.dtype.kind == "b":
        raise TypeError(f"{label} must hold heights, and holds True and False")
    axis, unit = height_unit(crs), given.units or band.unit
    way_out = f"Say which it has, as in {_spelled(name, 'units', 'm')}"
    metres = metres_in(unit) if unit else axis and abs(axis)
    if metres is None and unit:
        raise ValueError(f"{label} has the unit {unit!r:.60}, which is no known length. {way_out}")
    if (
        metres is None
        and crs.is_projected
        and (flat := crs.axis_info[0].unit_conversion_factor) != 1
    ):
        raise ValueError(
            f"{label} is mapped in {unit_name(flat)}, and does not say whether its heights are in "
            f"those or in metres. {way_out}"
        )
    is_depth = str(band.positive).lower() == "down" if band.positive else (axis or 1) < 0
    fills = band.fills + numbers("nodata", given.nodata, band.dtype)
    return replace(band, fills=fills, metres=(metres or 1.0) * (-1 if is_depth else 1))


def _spelled(name: str, keyword: str, value: str) -> str:
    """Return the way to give one of `Surface`'s keywords, which the command line rewords."""
    return f'{name}=Surface(..., {keyword}="{value}")'


@dataclass(frozen=True, slots=True)
class _Mapped:
    raster: Raster

    def __call__(self, lon: Floats, lat: Floats) -> Any:
        return self.raster.sample(lon, lat, dtype=np.float64)[0]


@dataclass(frozen=True, slots=True)
class _Points:
    """The mean height of the points in each cell that has some."""

    words: NDArray[np.uint64]
    heights: Floats
    order: int
    latitude: str

    @classmethod
    def of(cls, lon: Floats, lat: Floats, heights: Floats, order: int, latitude: str) -> Self:
        known = np.isfinite(heights + lon + lat)
        words = morton.from_lonlat(lon[known], lat[known], order, latitude=latitude)
        words, owners = np.unique(words, return_inverse=True)
        means = np.bincount(owners, heights[known]) / np.bincount(owners)
        return cls(
            np.append(words, np.uint64(2**64 - 1)), np.append(means, np.nan), order, latitude
        )

    def __call__(self, lon: Floats, lat: Floats) -> Floats:
        words = morton.from_lonlat(lon, lat, self.order, latitude=self.latitude, threads=1)
        at = self.words.searchsorted(words)
        return np.where(self.words[at] == words, self.heights[at], np.nan)


@dataclass(frozen=True, slots=True)
class _Function:
    """A caller's function or one height."""

    given: Callable[..., Any] | float
    band: Band
    name: str

    def __call__(self, lon: Floats, lat: Floats) -> Floats:
        given = self.given(lon, lat) if callable(self.given) else self.given
        heights = np.ma.filled(np.ma.asarray(given, np.float64), np.nan)
        if heights.shape not in ((), lon.shape):
            raise ValueError(
                f"{self.name}(lon, lat) must give one height for each of {lon.size} positions, "
                f"got shape {heights.shape}"
            )
        return self.band.unpacked(np.broadcast_to(heights, lon.shape))


@dataclass(frozen=True, slots=True)
class Heights:
    """A checked surface: metres at 1-D arrays of WGS84 degrees, and NaN where it has none."""

    own: Callable[[Floats, Floats], Any]
    """In the surface's own datum."""
    shift: vertical.Shift | None
    description: str
    """For results and hives to record. It names no folder or password."""

    def __call__(self, lon: Floats, lat: Floats) -> Floats:
        return self._shifted(self.own(lon, lat), lon, lat)

    def _shifted(self, heights: Floats, lon: Floats, lat: Floats) -> Floats:
        if self.shift is not None:
            known = ~np.isnan(heights)
            heights[known] += self.shift(lon[known], lat[known])
        return heights

    def with_slopes(self, lon: Floats, lat: Floats, size: float) -> tuple[Floats, Floats]:
        """Return heights, and rise over run across cells of ``size`` metres, or 0 if unknown."""
        if isinstance(self.own, _Function) and not callable(self.own.given):
            return self(lon, lat), np.zeros(lon.size)
        # Points have one height in each cell, so their slope lies between neighbours.
        step = cell_size(self.own.order) if isinstance(self.own, _Points) else size / 2
        north = np.degrees(step / EARTH_RADIUS)
        east = np.minimum(north / np.cos(np.radians(lat)), 90)
        lons, lats = lon + _AROUND[0, :, None] * east, lat + _AROUND[1, :, None] * north
        lons[np.abs(lons) > 180] -= np.copysign(360, lons[np.abs(lons) > 180])
        heights = self.own(lons.ravel(), lats.ravel().clip(-90, 90)).reshape(4, -1)
        rises = heights[1:] - heights[0]
        # On a plane the three rises add up to 0, which supplies one that is missing.
        absent = np.isnan(rises)
        rises = np.where(absent, -np.nansum(rises, axis=0) / absent.sum(axis=0).clip(1), rises)
        slopes = np.hypot(*np.einsum("ak,kn->an", _AROUND[:, 1:], rises)) / (1.5 * step)
        return self._shifted(heights[0].copy(), lon, lat), slopes


def _stated(label: str, name: str, stated: str | None, crs: Any) -> str | None:
    """Return the datum in a raster's attributes or in its CRS."""
    in_crs = vertical.of_crs(crs)
    if datums.known_to_differ(stated, in_crs) and vertical.code_of(str(stated)) is not None:
        raise ValueError(
            f"{label} is above {stated} by its attributes and above {in_crs} by its reference "
            f"system. Say which is right, as in {_spelled(name, 'vertical_datum', str(stated))}"
        )
    return in_crs or stated


def _no_datum(label: str, name: str, datum: str, lon: float, lat: float) -> ValueError:
    there = "A geoid lies up to 100 m from the ellipsoid"
    for geoid in ("EGM96", "EGM2008"):
        with contextlib.suppress(ValueError):
            shift = vertical.Shift.between(geoid, datums.ELLIPSOID)
            if shift is not None and np.isfinite(height := float(shift(lon, lat))):
                side = "above" if height > 0 else "below"
                there = f"There the {geoid} geoid lies {abs(height):.1f} m {side} the ellipsoid"
    return ValueError(
        f"{label} does not say what its heights are above, and the field's are above {datum}. "
        f"{there}. Name its datum, as in {_spelled(name, 'vertical_datum', 'EGM2008')}: "
        f"{_COMMON_DEMS}"
    )


def _of_raster(
    raster: Raster, given: Surface, datum: str | None, name: str
) -> tuple[_Mapped, str | None]:
    sheets, own = [], given.vertical_datum
    if len(raster.bands) > 1:
        raise ValueError(
            f"{raster.sheets[0].label} must be one map, and has {len(raster.bands)}: "
            f"{', '.join(raster.bands):.80}. Choose one in a DataArray"
        )
    for sheet in raster.sheets:
        crs = parsed(sheet.crs)
        stated = given.vertical_datum or _stated(sheet.label, name, sheet.datum, crs)
        if stated is None and datum is not None:
            x, y = np.reshape(sheet.bounds, (2, 2)).mean(axis=0)
            raise _no_datum(
                sheet.label, name, datum, *transformed(checked_crs(crs), x, y, "INVERSE")
            )
        if datums.known_to_differ(own := own or stated, stated):
            raise ValueError(f"{sheet.label} is above {stated}, and an earlier tile above {own}")
        band = _in_metres(sheet.bands[0], crs, given, sheet.label, name)
        sheets.append(replace(sheet, bands=(band,)))
    return _Mapped(Raster(sheets)), own


def _of_points(
    array: xr.DataArray, given: Surface, name: str, order: int, latitude: str
) -> tuple[_Points, str | None]:
    east, north = coordinate(array, EAST), coordinate(array, NORTH)
    assert east is not None
    assert north is not None
    if array.size > east.size:
        raise ValueError(f"{name} must be one map, got {dict(array.sizes)}")
    if "healpix" in array.coords:  # a native map of coarser cells speaks for all of each one
        order = min(order, int(array["healpix"].attrs.get("cell_order", order)))
    lon, lat = (axis.broadcast_like(array).to_numpy().ravel() for axis in (east, north))
    crs = parse(crs_of(array) or DEGREES)
    own = given.vertical_datum or _stated(name, name, datums.stored(array.attrs), crs)
    band = _in_metres(declared_by(array, name)[0], crs, given, name, name)
    return _Points.of(lon, lat, band.unpacked(array.to_numpy().ravel()), order, latitude), own


def _of_function(given: Surface, name: str) -> _Function:
    values: Any = given.raster
    if not callable(values):
        try:
            values = _checks.finite(name, values)
        except TypeError:
            raise TypeError(
                f"{name} must be a height, a function of (lon, lat), a DataArray, the path of a "
                f"GeoTIFF, a list of tiles or a Surface, got {type(values).__name__}"
            ) from None
    attrs = {"nodata": given.nodata, "scale_factor": metres_in(given.units or "m")}
    return _Function(values, Band.of(name, np.dtype(float), 0, attrs, {}), name)


def _description(source: Any) -> str:
    if isinstance(source, list | tuple):
        return _description(source[0]) + f" and {len(source) - 1} more tiles" * (len(source) > 1)
    if isinstance(source, str | os.PathLike):
        return PurePath(redacted(os.fspath(source))).name.partition("?")[0]
    if isinstance(source, xr.DataArray) and source.ndim:
        return "a DataArray" if source.name is None else f"the DataArray {source.name}"
    return "a function" if callable(source) else f"the constant height {float(source):g}"


def heights_of(
    surface: Any, datum: str | None, name: str, order: int = 19, latitude: str = "authalic"
) -> Heights:
    """Check the argument ``name`` against the ``datum`` of the heights that it will meet.

    A raster must state its datum if that one is known. A number, a function or points that state
    none are taken to share it. Points stand for the cells of ``order`` that hold them.
    """
    given = surface if isinstance(surface, Surface) else Surface(surface)
    source, own = given.raster, given.vertical_datum
    heights: Callable[[Floats, Floats], Any]
    if isinstance(source, xr.DataArray) and source.ndim:
        if (sheet := ArraySheet.of(source, name)) is None:
            heights, own = _of_points(source, given, name, order, latitude)
        else:
            heights, own = _of_raster(Raster([sheet]), given, datum, name)
    elif isinstance(source, str | os.PathLike | list | tuple):
        heights, own = _of_raster(Raster.open(source, name), given, datum, name)
    else:
        heights = _of_function(given, name)
    shift = vertical.Shift.between(own, datum) if own and datum else None
    return Heights(heights, shift, _description(source))
