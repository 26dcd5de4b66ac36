"""How high a vertical datum lies above the WGS84 ellipsoid, from PROJ's grids.

PROJ's own choice of an operation depends on which grids are installed, and without them it passes
heights through. Here each place has one model, whatever is installed, and its grid must be there.
"""

import functools
import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from leafcube.geo.crs import Floats, parsed, pipeline

NAD83 = 6319
"""NAD83(2011). The earlier realisations' heights are within a few centimetres of its."""
LIKE_WGS84 = re.compile(r"WGS ?84|ITRF|IG[Sb]\d|ETR[SF]|SIRGAS")
"""Ellipsoidal heights in these frames agree with WGS84's to a few centimetres."""

_WGS84, _ITRF2014 = 4979, 7912
_EPOCH = 2010.0
"""Of NAD83(2011). From there to 2022, heights in Maryland change by 9 mm."""
_ENDS = ("source_crs", "target_crs")
_LIKE_NAD83 = re.compile(r"NAD83(\((HARN.*|NSRS2007|FBN|CORS96)\))?")


class _Model(NamedTuple):
    """A grid of heights above the ellipsoid of a frame. Without a grid it is that ellipsoid."""

    frame: int
    grid: str | None
    area: tuple[float, float, float, float] = (-180, -90, 180, 90)


_MODELS = {
    _WGS84: (_Model(_WGS84, None),),
    5773: (_Model(_WGS84, "us_nga_egm96_15.tif"),),
    3855: (_Model(_WGS84, "us_nga_egm08_25.tif"),),
    5703: (
        _Model(NAD83, "us_noaa_g2018u0.tif", (-130, 24, -60, 52)),
        _Model(NAD83, "us_noaa_g2012ba0.tif", (172, 49, -126, 72)),
    ),
}
"""By EPSG code. NAVD88 has had many models: these are GEOID18, and GEOID12B for Alaska."""


def _operations(source: int, target: int) -> Any:
    from pyproj.transformer import TransformerGroup

    with warnings.catch_warnings(action="ignore"):  # of grids that are not installed
        return TransformerGroup(source, target, always_xy=True, allow_ballpark=False)


@functools.cache
def models(code: int) -> tuple[_Model, ...]:
    """Return the models of an EPSG CRS. Of the registry's, the most accurate comes first."""
    if code in _MODELS:
        return _MODELS[code]
    if not parsed(f"EPSG:{code}").is_vertical:
        return (_Model(code, None),)
    group, ranked = _operations(_WGS84, code), {}
    for whole in (*group.transformers, *group.unavailable_operations):
        for step in whole.operations or [whole]:
            record = step.to_json_dict()
            method = record.get("method", {}).get("name", "")
            if "Geographic3D to GravityRelatedHeight" not in method:
                continue
            frame, heights = (record[end].get("id", {}).get("code") for end in _ENDS)
            grids = re.findall(r"grids=(\S+\.tif)", step.to_proj4() or "")
            if heights == code and frame and len(grids) == 1:
                model = _Model(frame, grids[0], step.area_of_use.bounds)
                ranked[model] = step.accuracy < 0, step.accuracy, -frame
    return tuple(sorted(ranked, key=ranked.__getitem__))


@functools.cache
def _into(frame: int) -> str | None:
    """Return the pipeline from ITRF2014 to a frame, or None if its heights are WGS84's."""
    if frame == _WGS84 or LIKE_WGS84.match(name := parsed(f"EPSG:{frame}").name):
        return None
    for source in (_ITRF2014, _WGS84):
        ways = _operations(source, NAD83 if _LIKE_NAD83.fullmatch(name) else frame).transformers
        if ways := [way for way in ways if 0 <= way.accuracy <= 1 and "grid" not in way.definition]:
            return str(min(ways, key=lambda way: way.accuracy).definition)
    raise ValueError(f"no conversion of heights between WGS84 and {name} is known to a metre")


def grid_folders() -> tuple[str, ...]:
    """Return the folders in which this process looks for grids."""
    import pyproj

    datadir: Any = pyproj.datadir

    lists = datadir.get_user_data_dir(), datadir.get_data_dir(), os.environ.get("PROJ_DATA", "")
    return tuple(folder for text in lists for folder in text.split(os.pathsep) if folder)


def _holds(area: tuple[float, float, float, float], lon: Floats, lat: Floats) -> Any:
    west, south, east, north = area
    return (south <= lat) & (lat <= north) & ((lon - west) % 360 <= ((east - west) % 360 or 360))


@dataclass(frozen=True, slots=True)
class ZeroLevel:
    """The surface from which a datum's heights are measured."""

    name: str
    models: tuple[_Model, ...]
    """A place takes the first whose area holds it."""
    folders: tuple[str, ...]
    """Where the caller keeps grids, which other threads and workers may not have been told."""

    @classmethod
    def of(cls, name: str, code: int, folders: tuple[str, ...]) -> Self:
        """Return the level of an EPSG CRS, if one of its grids is installed."""
        if not (own := models(code)):
            raise ValueError(
                f"no geoid model is known for {name}, so heights cannot be converted to or from "
                "it; if they are above a geoid, name that one, such as 'EGM2008'"
            )
        level = cls(name, own, folders or grid_folders())
        if not any(model.grid is None or level._opened(model.grid) for model in own):
            raise level._not_installed(str(own[0].grid))
        return level

    def _opened(self, grid: str) -> Any:
        from pyproj.exceptions import ProjError

        paths = (Path(folder, grid).absolute() for folder in (*self.folders, *grid_folders()))
        # By its bare name PROJ also finds a grid in an older format, or on the network if allowed.
        found = str(next(filter(Path.is_file, paths), grid)).replace('"', '""')
        try:
            return pipeline(f'+proj=vgridshift +grids="{found}" +multiplier=1')
        except ProjError:
            return None

    def _not_installed(self, grid: str) -> ValueError:
        return ValueError(
            f"converting heights to or from {self.name} needs PROJ's grid {grid}, which is not "
            f"installed or cannot be read. Run `pyproj sync --file {grid}`, or save "
            f"https://cdn.proj.org/{grid} in {grid_folders()[0]}, or set PROJ_NETWORK=ON"
        )

    def _by_model(self, model: _Model, lon: Floats, lat: Floats) -> Floats:
        # Spare columns: pyproj takes a lone element for a scalar, and does not change it in place.
        places = np.zeros((4, lon.size + 1))
        places[0, 1:], places[1, 1:], places[3] = lon, lat, _EPOCH
        if (steps := _into(model.frame)) is not None:
            pipeline(steps).transform(places[0], places[1], places[2], places[3], inplace=True)
        places[2] *= -1  # it is now how far the frame's ellipsoid lies above WGS84's
        if model.grid is not None:
            if (grid := self._opened(model.grid)) is None:
                raise self._not_installed(model.grid)
            grid.transform(*places[:3], inplace=True)
        heights: Floats = places[2, 1:]
        return heights

    def height(self, lon: Floats, lat: Floats) -> Floats:
        """Return metres above the WGS84 ellipsoid, at 1-D positions."""
        if self.models == _MODELS[_WGS84]:
            return np.zeros(lon.size)
        heights, left = np.full(lon.size, np.nan), np.ones(lon.size, bool)
        for model in self.models:
            if (own := left & _holds(model.area, lon, lat)).any():
                heights[own], left[own] = self._by_model(model, lon[own], lat[own]), False
        if not (known := np.isfinite(heights)).all():
            at, grids = known.argmin(), " and ".join(m.grid for m in self.models if m.grid)
            raise ValueError(
                f"longitude {lon[at]:.4f}, latitude {lat[at]:.4f} is outside the grid of "
                f"{self.name} ({grids}), so heights there cannot be converted. Keep to an area "
                "inside it, or choose a datum that holds there. If that file is only a part of "
                "the grid, install the whole from https://cdn.proj.org"
            )
        return heights
