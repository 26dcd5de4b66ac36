"""The profile behind a clicked value, read from the hive as the result itself was."""

import json
import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from leafcube._redaction import redacted
from leafcube.analysis import behind
from leafcube.analysis.origin import MAKER, SELECTION, Origin
from leafcube.plot import changes
from leafcube.plot import common as common
from leafcube.plot.frames import Frames
from leafcube.plot.pixels import Pixels
from leafcube.readers.hive.catalog import Catalog

_MIXED = (
    "These values come from several results, or have lost their time, so they have no one "
    "profile. lc.change keeps both of its periods."
)
_TWO_HIVES = "The two sides of this change are not two periods of one hive, so it has no profile."
_RESAMPLED = "This grid was coarsened or thinned, so its pixels' cells are not known."
_UNKNOWN_CELLS = (
    "The result may have left out some of this zone's cells. If it was made for an area, select "
    "that area in hive= to see the profile."
)


class Profile(NamedTuple):
    heights: common.Data | None = None
    caption: str = ""
    note: str = ""
    """Why there is none."""


def _origins(data: xr.Dataset) -> dict[str, Origin]:
    """Return the record of a result's read, or those of a change's two; nothing if it is mixed."""
    arrays = list(data.values())
    for array in arrays:
        if all(f"{SELECTION}_{side}" in array.attrs for side in ("before", "after")):
            return {
                side: json.loads(array.attrs[f"{SELECTION}_{side}"])
                | {"time": array.attrs.get(f"when_{side}")}
                for side in ("before", "after")
            }
    if any(changes.is_mixed(array) or changes.is_change(array) for array in arrays):
        return {}
    if records := {array.attrs[SELECTION] for array in arrays if SELECTION in array.attrs}:
        return {"": json.loads(records.pop())} if len(records) == 1 else {}
    if "field" not in data.attrs or any(MAKER.items() <= a.attrs.items() for a in arrays):
        raise ValueError(
            "hive= needs a result with its attributes, which say what 'field' and period to read"
        )
    return {"": dict(data.attrs) | {"area": "not recorded"}}  # as an older release saved it


def _caption(origin: Origin, time: str | None, cells: int) -> str:
    window = origin.get("window")
    period = time or origin.get("when") or ("all windows" if window == "all" else window)
    datum = origin.get("vertical_datum")
    parts = [
        origin["field"],
        period,
        f"{cells:,} cell{'s' * (cells != 1)}",
        datum and f"above {datum}",
    ]
    return ", ".join(filter(None, parts))


class Profiler:
    """It refuses, at once, a hive that lacks the result's fields or windows."""

    def __init__(self, frames: Frames, catalog: Catalog) -> None:
        assert isinstance(frames.whole, xr.Dataset)
        self._times, data = frames.times, frames.at(0)
        assert isinstance(data, xr.Dataset)
        self._origins = {} if common.cubes_in(data) else _origins(data)
        self._reads = {side: behind.Reread.of(own, catalog) for side, own in self._origins.items()}

    def __call__(self, pixels: Pixels, at: int, cell: xr.Dataset) -> Profile:
        """Return the profile of the pixel ``at``, whose values at one time are ``cell``."""
        origins = list(self._origins.values())
        if not origins:
            return Profile(note=_MIXED)
        if len(origins) > 1 and origins[0] == origins[1]:
            return Profile(note=_TWO_HIVES)
        if pixels.is_resampled:
            return Profile(note=_RESAMPLED)
        try:
            return self._read(pixels.zone(at), cell)
        except (OSError, ValueError) as error:
            return Profile(note=redacted(f"{type(error).__name__}: {error}"))

    def _times_of(self, origin: Origin, cell: xr.Dataset) -> list[Any]:
        """Return the start of the period that ``by=`` made, and that of the next if it is known."""
        if not origin.get("by"):
            return []
        if origin.get("time"):
            return [np.datetime64(origin["time"], "ns")]
        if "time" not in cell.coords:
            raise ValueError("the result was made with by=, and no longer says which time it is of")
        start = cell["time"].to_numpy()[()]
        return [start, *np.sort(self._times[self._times > start])[:1]]

    def _read(self, zone: behind.Zone, cell: xr.Dataset) -> Profile:
        pools, captions = [], []
        for side, read in self._reads.items():
            if read is None:
                return Profile()
            times = self._times_of(self._origins[side], cell)
            pools.append(pool := read.digests(zone, times))
            is_cell = isinstance(zone, behind.Circle) and zone.radius is None
            if not (read.knows_cells or is_cell or _agrees(pool, cell)):
                return Profile(note=_UNKNOWN_CELLS)
            time = common.time_names(np.array(times[:1]))[0] if times else None
            captions.append(
                f"{side}: " * bool(side) + _caption(self._origins[side], time, pool.cells)
            )
        found = zip(self._reads, behind.profiles(pools), strict=True)
        heights = xr.Dataset({f"weight_{side}".rstrip("_"): own for side, own in found})
        return Profile(heights, "; ".join(captions))


def _agrees(pool: behind.Pool, cell: xr.Dataset) -> bool:
    """Whether the result's own tally shows that it had all of these cells."""
    for name, own in (
        ("weight", pool.weight),
        ("total_weight", pool.weight),
        ("n_cells", pool.cells),
    ):
        if name in cell:
            return math.isclose(float(cell[name]), own, rel_tol=1e-4)
    return False
