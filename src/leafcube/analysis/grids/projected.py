"""A north-up plane of square pixels in a coordinate reference system."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from leafcube import _checks, morton
from leafcube.analysis.grids.landing import Shared
from leafcube.cells import Indices, cell_size
from leafcube.kernels import grid as kernels
from leafcube.kernels.grid import Box
from leafcube.tdigest.batch import Floats

_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
_SAMPLES_PER_PIXEL = 32
_MOST_SAMPLES = 2**14
_FLAT_ORDER = 5
"""From this order on, a cell's corners tell where all of it lies."""
_FAR = 2**52
_EARTH_RADIUS = 6_371_007.2


def _pyproj() -> Any:
    return _checks.optional_module("pyproj", "geo", "A projected grid")


def checked_crs(crs: Any) -> str:
    """Return the WKT of a caller's coordinate reference system."""
    pyproj = _pyproj()
    try:
        parsed = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        parsed = None
    if parsed is None or not (parsed.is_projected or parsed.is_geographic):
        raise ValueError(
            f"crs must be 'auto' or a map's reference system, such as 'EPSG:32618', got {crs!r:.80}"
        )
    return str(parsed.to_wkt())


@functools.lru_cache(32)
def transformer(wkt: str) -> Any:
    """Return pyproj's transformer from WGS84 longitude and latitude."""
    return _pyproj().Transformer.from_crs("EPSG:4326", wkt, always_xy=True)


def transformed(wkt: str, x: ArrayLike, y: ArrayLike, direction: str = "FORWARD") -> Floats:
    """Return (2, ...) positions in a system from longitudes and latitudes, or the INVERSE."""
    x, y = np.broadcast_arrays(x, y)
    # Spare columns: pyproj takes a lone element for a scalar, and does not change it in place.
    points = np.zeros((2, x.size + 2))
    points[0, : x.size], points[1, : x.size] = x.ravel(), y.ravel()
    transformer(wkt).transform(*points, direction=direction, inplace=True)
    return points[:, : x.size].reshape(2, *x.shape)


@functools.lru_cache(32)
def _parsed(wkt: str) -> Any:
    return _pyproj().CRS(wkt)


@functools.cache
def _samples(count: int) -> Floats:
    """Return points that cover the unit square evenly, the first at its centre."""
    plastic = 1.324717957244746
    return np.asarray((0.5 + np.arange(count)[:, None] / [plastic, plastic**2]) % 1)


def _middle(lon: Floats) -> float:
    """Return the mean longitude, or 0 if they go round the globe."""
    mean = np.exp(1j * np.radians(lon)).mean()
    return float(np.angle(mean, deg=True)) if abs(mean) > 0.5 else 0.0


def _suited(lon: Floats, lat: Floats) -> str:
    middle, parallel = _middle(lon), float(lat.min() + lat.max()) / 2
    reach = np.abs((lon - middle + 180) % 360 - 180).max()
    if parallel > 84 or (reach > 12 and lat.min() > 60):
        return "EPSG:3413"
    if parallel < -80 or (reach > 12 and lat.max() < -60):
        return "EPSG:3031"
    if reach <= 12:
        return f"EPSG:{(32601 if parallel >= 0 else 32701) + int((middle + 180) // 6) % 60}"
    if reach > 60:
        return "EPSG:6933"
    return f"+proj=laea +lon_0={round(middle)} +lat_0={round(parallel)} +datum=WGS84"


@dataclass(frozen=True, slots=True)
class ProjectedPlane:
    """Pixel (0, 0) has its north-west corner at the origin, and rows grow to the south."""

    order: int
    latitude: str
    wkt: str
    pixel_size: float
    meridian: float | None
    """In a geographic system, the longitude around which x runs on without a jump."""
    stretch: float = math.inf
    """The side of a typical cell, in pixels."""

    pixels_are_cells: ClassVar[bool] = False

    @classmethod
    def around(
        cls, cells: Indices, order: int, latitude: str, wkt: str | None, pixel_size: float | None
    ) -> Self:
        """Return the plane for an area that holds ``cells``, choosing what is not given."""
        words = morton.from_nested(cells if cells.size else [17 * 4**order // 4], order)
        lon, lat = morton.to_lonlat(words, latitude=latitude)
        wkt = wkt or checked_crs(_suited(lon, lat))
        crs = _parsed(wkt)
        unit = crs.axis_info[0].unit_conversion_factor * (_EARTH_RADIUS if crs.is_geographic else 1)
        pixel_size = pixel_size or float(f"{cell_size(order) / unit:.2g}")
        plane = cls(order, latitude, wkt, pixel_size, _middle(lon) if crs.is_geographic else None)
        if crs.is_geographic and pixel_size * unit > _EARTH_RADIUS / 10 > cell_size(order):
            raise ValueError(
                f"pixel_size is in degrees for this crs, so {pixel_size:g} is too large"
            )
        if not cells.size:
            return plane
        corners = plane._cell_corners(cells[:: cells.size // 256 + 1])
        sides = np.hypot(*(corners[:, 1:3] - corners[:, :1]))
        plane = replace(plane, stretch=float(np.median(sides.max(axis=0))))
        if plane._sample_count > _MOST_SAMPLES:
            least = pixel_size * plane.stretch / math.sqrt(_MOST_SAMPLES / _SAMPLES_PER_PIXEL)
            raise ValueError(
                f"pixel_size {pixel_size:g} is far finer than the cells; it is in the units of the "
                f"crs ({crs.axis_info[0].unit_name}) and must be at least {1.05 * least:.2g}"
            )
        return plane

    @property
    def _sample_count(self) -> int:
        return int(_SAMPLES_PER_PIXEL << math.ceil(2 * math.log2(max(self.stretch, 1))))

    def _project(self, words: Any, offsets: Any) -> Floats:
        """Return (2, offsets, words): the row and column of some places in each cell."""
        places = [
            morton.to_lonlat(words, latitude=self.latitude, offset=offset, threads=1)
            for offset in offsets
        ]
        lon, lat = zip(*places, strict=True)
        x, y = transformed(self.wkt, lon, lat)
        if self.meridian is not None:
            x += 360 * np.round((self.meridian - x) / 360)
        return np.asarray(np.stack([-y, x]) / self.pixel_size)

    def _cell_corners(self, cells: Indices) -> Floats:
        words = morton.from_nested(cells, self.order)
        corners = self._project(words, _CORNERS)
        if not (sound := (np.abs(corners) < _FAR).all(axis=(0, 1))).all():
            lon, lat = morton.to_lonlat(words[sound.argmin()], latitude=self.latitude)
            raise ValueError(
                f"crs {self._label} has no pixel of size {self.pixel_size:g} for the cell at "
                f"longitude {lon:.4f}, latitude {lat:.4f}; try crs='auto'"
            )
        # A cell on the map's cut would be smeared across the world, so it goes to one side.
        if (torn := np.ptp(corners, axis=1).max(axis=0) > 32 * self.stretch).any():
            corners[:, :, torn] = self._project(words[torn], [(0.5, 0.5)])
        return corners

    def boxes(self, cells: Indices, order: int) -> Indices:
        """Return (top, left, bottom, right) of the pixels under each cell; loose if coarse."""
        if order == self.order:
            corners, slack = self._cell_corners(cells), 0
        elif order >= _FLAT_ORDER:
            corners = self._project(morton.from_nested(cells, order), _CORNERS)
            corners = np.clip(np.nan_to_num(corners, nan=_FAR), -_FAR, _FAR)
            slack = np.ptp(corners, axis=1).max(axis=0) / 4 + _FAR * (corners == _FAR).any((0, 1))
        else:
            corners, slack = np.zeros((2, 1, cells.size)), _FAR
        sides = np.concatenate([corners.min(axis=1) - slack, corners.max(axis=1) + slack + 1])
        return np.asarray(np.floor(sides).T, np.int64)

    def land(self, cells: Indices, bounds: Box, tile: Box) -> tuple[Shared, None]:
        """Return how the cells are shared among the pixels of ``tile``."""
        count = self._sample_count
        offsets = np.empty(cells.size + 1, np.int64)
        pixels, hits = np.empty((2, cells.size * count), np.int64)
        scratch = np.zeros((kernels.RECENT, kernels.RECENT), np.int64), np.empty(count, np.int64)
        corners = self._cell_corners(cells)
        kernels.link(corners, _samples(count), bounds, tile, offsets, pixels, hits, *scratch)
        used = offsets[-1]
        return Shared((offsets, pixels[:used].copy(), hits[:used].copy()), count), None

    def _centres(self, rows: Indices, columns: Indices) -> tuple[Floats, Floats]:
        return (rows + 0.5) * -self.pixel_size, (columns + 0.5) * self.pixel_size

    def locate(self, rows: Indices, columns: Indices, lon: Floats, lat: Floats) -> None:
        """Fill in the centres of some rows and columns; NaN where they are off the globe."""
        y, x = self._centres(rows, columns)
        east, north = transformed(self.wkt, x, y[:, None], "INVERSE")
        east[~(np.abs(north) <= 90)] = np.nan
        lon[:] = east - 360 * np.floor(east / 360 + 0.5)
        lat[:] = np.where(np.isnan(east), np.nan, north)

    @property
    def _label(self) -> str:
        crs = _parsed(self.wkt)
        return ":".join(crs.to_authority(min_confidence=100) or [crs.to_wkt()])

    def coordinates(self, rows: Indices, columns: Indices) -> dict[str, Any]:
        crs, size = _parsed(self.wkt), self.pixel_size
        y, x = self._centres(rows, columns)
        axes = {axis.get("axis"): axis for axis in crs.cs_to_cf()}
        west, north = (int(columns[0]) * size, -int(rows[0]) * size) if rows.size else (0, 0)
        placement = {"spatial_ref": self.wkt, "GeoTransform": f"{west} {size} 0 {north} 0 {-size}"}
        return {
            "y": ("y", y, axes.get("Y", {})),
            "x": ("x", x, axes.get("X", {})),
            "spatial_ref": ((), 0, crs.to_cf() | placement),
        }

    @property
    def attributes(self) -> dict[str, Any]:
        return {"grid": "projected", "crs": self._label, "pixel_size": self.pixel_size}
