"""A north-up plane of square pixels in a coordinate reference system."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from leafcube import morton
from leafcube.analysis.targets.grid import interpolation
from leafcube.analysis.targets.landing import Shared
from leafcube.cells import Indices, cell_size
from leafcube.geo.crs import EARTH_RADIUS, checked_crs, parsed, transformed, unit_length
from leafcube.geo.grid import Placement
from leafcube.kernels import grid as kernels
from leafcube.kernels.grid import Box
from leafcube.tdigest.batch import Floats

_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
_CENTRE = ((0.5, 0.5),)
_SAMPLES_PER_PIXEL = 32
_MOST_SAMPLES = 2**14
_FLAT_ORDER = 5
"""From this order on, a cell's corners tell where all of it lies."""
_FAR = 2**52
_MARGIN = 1e-6
"""In pixels. A cell with a sample this close to a pixel's edge is projected exactly."""
_MOST_SAMPLES_TO_INTERPOLATE = 1024


@functools.cache
def _samples(count: int) -> Floats:
    """Return (2, count) points that cover the unit square evenly, the first at its centre."""
    plastic = 1.324717957244746
    return np.asarray((0.5 + np.arange(count) / [[plastic], [plastic**2]]) % 1)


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


@functools.lru_cache(4096)
def _terms(plane: "ProjectedPlane", patch: int) -> Floats:
    return interpolation.fitted(patch, lambda words: plane._project(words, _CENTRE), _MARGIN / 50)


@dataclass(frozen=True, slots=True)
class ProjectedPlane:
    """Unless it copies a raster's, pixel (0, 0) is south-east of the origin, and north is up."""

    order: int
    latitude: str
    wkt: str
    placement: Placement
    meridian: float | None
    """In a geographic system, the longitude around which x runs on without a jump."""
    stretch: float = math.inf
    """The side of a typical cell, in pixels."""
    whole_cells: bool = False
    """A cell goes whole to the pixel of its centre, and is not shared."""

    pixels_are_cells: ClassVar[bool] = False

    @classmethod
    def around(
        cls, cells: Indices, order: int, latitude: str, wkt: str | None, pixel_size: float | None
    ) -> Self:
        """Return the plane for an area that holds ``cells``, choosing what is not given."""
        words = morton.from_nested(cells if cells.size else [17 * 4**order // 4], order)
        lon, lat = morton.to_lonlat(words, latitude=latitude)
        wkt = wkt or checked_crs(_suited(lon, lat))
        unit = unit_length(wkt)
        pixel_size = pixel_size or float(f"{cell_size(order) / unit:.2g}")
        is_geographic = parsed(wkt).is_geographic
        if is_geographic and pixel_size * unit > EARTH_RADIUS / 10 > cell_size(order):
            raise ValueError(
                f"pixel_size is in degrees for this crs, so {pixel_size:g} is too large"
            )
        placement = Placement(0, 0, pixel_size, -pixel_size)
        plane = cls(order, latitude, wkt, placement, _middle(lon) if is_geographic else None)
        return plane._measured(cells)

    @classmethod
    def of_raster(cls, order: int, latitude: str, wkt: str, placement: Placement, box: Box) -> Self:
        """Return the plane in which ``box`` is a raster."""
        middle = placement.x + placement.across * (box[1] + box[3]) / 2
        plane = cls(order, latitude, wkt, placement, middle if parsed(wkt).is_geographic else None)
        rows, columns = (
            low + np.arange(1, 8, 2) * (high - low) // 8 for low, high in (box[::2], box[1::2])
        )
        lon, lat = plane._positions(rows[:, None], columns).reshape(2, -1)
        if not (known := np.isfinite(lon)).any():
            raise ValueError(f"like= has no place on the Earth in its crs, {plane._label:.60}")
        words = morton.from_lonlat(lon[known], lat[known], order, latitude=latitude)
        return plane._measured(morton.to_nested(words)[0].astype(np.int64))

    def _measured(self, cells: Indices) -> Self:
        """Return the plane with its `stretch`, as it is at ``cells``."""
        if not cells.size:
            return self
        corners = self._exactly(cells[:: cells.size // 256 + 1], _CORNERS)
        sides = np.hypot(*(corners[:, 1:3] - corners[:, :1]))
        plane = replace(self, stretch=float(np.median(sides.max(axis=0))))
        if plane._sample_count > _MOST_SAMPLES:
            least = self.pixel_size * plane.stretch / math.sqrt(_MOST_SAMPLES / _SAMPLES_PER_PIXEL)
            unit = parsed(self.wkt).axis_info[0].unit_name
            raise ValueError(
                f"pixel_size {self.pixel_size:g} is far finer than the cells; it is in the units "
                f"of the crs ({unit}) and must be at least {1.05 * least:.2g}"
            )
        return plane

    @property
    def pixel_size(self) -> float:
        return abs(self.placement.across)

    @property
    def _sample_count(self) -> int:
        if self.whole_cells:
            return 1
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
        left, top, across, down = self.placement
        return np.stack([(y - top) / down, (x - left) / across])

    def _exactly(self, cells: Indices, offsets: Any) -> Floats:
        words = morton.from_nested(cells, self.order)
        corners = self._project(words, offsets)
        if not (sound := (np.abs(corners) < _FAR).all(axis=(0, 1))).all():
            lon, lat = morton.to_lonlat(words[sound.argmin()], latitude=self.latitude)
            raise ValueError(
                f"crs {self._label} has no pixel of size {self.pixel_size:g} for the cell at "
                f"longitude {lon:.4f}, latitude {lat:.4f}; try crs='auto'"
            )
        # A cell on the map's cut would be smeared across the world, so it goes to one side.
        if (torn := np.ptp(corners, axis=1).max(axis=0) > 32 * self.stretch).any():
            corners[:, :, torn] = self._project(words[torn], _CENTRE)
        return corners

    def boxes(self, cells: Indices, order: int) -> Indices:
        """Return (top, left, bottom, right) of the pixels under each cell; loose if coarse."""
        if order == self.order:
            corners, slack = self._exactly(cells, _CORNERS), 0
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
        count, places = self._sample_count, _CENTRE * 4 if self.whole_cells else _CORNERS
        offsets, close = np.empty(cells.size + 1, np.int64), np.empty(cells.size, bool)
        pixels, hits = np.empty((2, cells.size * count), np.int64)
        recent = np.zeros((kernels.RECENT, kernels.RECENT), np.int64)
        outs = offsets, pixels, hits, close, np.empty((2, count)), recent, np.empty(count, np.int64)
        if self.order >= interpolation.PATCH_ORDER + 4 and count <= _MOST_SAMPLES_TO_INTERPOLATE:
            terms = functools.partial(_terms, self)
            corners = interpolation.places(cells, self.order, np.array(places, float), terms)
            if (rough := np.isnan(corners[0, 0])).any():
                corners[:, :, rough] = self._exactly(cells[rough], places)
            kernels.link(corners, _samples(count), _MARGIN, bounds, tile, *outs)
        else:
            corners, close[:] = np.empty((2, 4, cells.size)), True
            offsets[0] = 0
        if close.any():
            corners[:, :, close] = self._exactly(cells[close], places)
            kernels.link(corners, _samples(count), 0.0, bounds, tile, *outs)
        used = offsets[-1]
        return Shared((offsets, pixels[:used].copy(), hits[:used].copy()), count), None

    def _centres(self, rows: Indices, columns: Indices) -> tuple[Floats, Floats]:
        left, top, across, down = self.placement
        return top + (rows + 0.5) * down, left + (columns + 0.5) * across

    def _positions(self, rows: Indices, columns: Indices) -> Floats:
        y, x = self._centres(rows, columns)
        east, north = places = transformed(self.wkt, x, y, "INVERSE")
        places[:, ~(np.abs(north) <= 90) | np.isnan(east)] = np.nan
        east -= 360 * np.floor(east / 360 + 0.5)
        return np.ascontiguousarray(places)

    def locate(self, rows: Indices, columns: Indices, lon: Floats, lat: Floats) -> None:
        """Fill in the centres of consecutive rows and columns; NaN where they are off the globe."""
        if self.meridian is None:
            interpolation.locate(self._positions, rows, columns, lon, lat)
        else:
            lon[:], lat[:] = self._positions(rows[:, None], columns)

    @property
    def _label(self) -> str:
        crs = parsed(self.wkt)
        return ":".join(crs.to_authority(min_confidence=100) or [crs.to_wkt()])

    def coordinates(self, rows: Indices, columns: Indices) -> dict[str, Any]:
        crs, (left, top, across, down) = parsed(self.wkt), self.placement
        y, x = self._centres(rows, columns)
        axes = {axis.get("axis"): axis for axis in crs.cs_to_cf()}
        if rows.size:
            left, top = left + int(columns[0]) * across, top + int(rows[0]) * down
        placement = {"spatial_ref": self.wkt} | Placement(left, top, across, down).attribute
        return {
            "y": ("y", y, axes.get("Y", {})),
            "x": ("x", x, axes.get("X", {})),
            "spatial_ref": ((), 0, crs.to_cf() | placement),
        }

    @property
    def attributes(self) -> dict[str, Any]:
        return {"grid": "projected", "crs": self._label, "pixel_size": self.pixel_size}
