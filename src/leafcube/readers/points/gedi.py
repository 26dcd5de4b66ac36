"""GEDI's filters, and its products with a row for each shot: L2A, L2B and L4A."""

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from leafcube.errors import FormatError
from leafcube.readers.points import Points
from leafcube.readers.points.granule import Arrays, Check, Piece
from leafcube.readers.points.hdf5 import Beam
from leafcube.readers.points.options import GEDI_BEAMS, ReadOptions
from leafcube.readers.points.records import GEDI_FILL, Records
from leafcube.readers.points.source import BATCH_POINTS, Input, Values

DEFAULT_SENSITIVITY = 0.9
L2A_FLAGS = ("l2a_quality_flag_rel3", "quality_flag", "l2a_quality_flag_rel2")
_L2B_FLAGS = ("l2b_quality_flag_rel3", "l2b_quality_flag", "l2b_quality_flag_rel2")
_L4A_FLAGS = ("l4a_quality_flag_rel3", "l4_quality_flag", "l4a_quality_flag_rel2")
QUALITY_FLAGS = (*_L4A_FLAGS, *_L2B_FLAGS, *L2A_FLAGS, "l2a_quality_flag", "l2_quality_flag")
"""1 is good. Of a product's, the first that is there counts: version 3 renamed them."""
DEGRADE_FLAGS = ("degrade_flag", "degrade")
"""0 is good."""
DEM, GROUND = "digital_elevation_model", "elev_lowestmode"

_PERCENTILES = 101


def shot_checks(options: ReadOptions, flags: Sequence[str], degrade: str) -> list[Check]:
    """Return the filters by quality, geolocation and sensitivity that the options leave on."""
    checks, least = [], options.sensitivity
    if not options.keep_degraded:
        checks.append(Check((degrade,), lambda f: f == 0, "degraded", "keep_degraded=True"))
    if not options.keep_flagged:
        poor = "flagged as poor", "keep_flagged=True"
        checks.append(Check(tuple(flags), lambda f: f == 1, *poor))
        least = DEFAULT_SENSITIVITY if least is None else least
    if least:
        # Granules hold float32, in which 0.95 is a little less than 0.95.
        floor, fault = min(float(np.float32(least)), least), f"below sensitivity {least:g}"
        check = Check(("sensitivity",), lambda s: s >= floor, fault, "sensitivity=0")
        # A good quality flag vouches for the default.
        checks.append(check if options.sensitivity else check._replace(if_missing="note"))
    return checks


class Shots(Records):
    noun = "shots"
    takes: ClassVar[tuple[str, ...]] = (
        "beam",
        "value",
        "sensitivity",
        "keep_degraded",
        "keep_flagged",
    )
    orders = (9, 12, 18)
    is_shot = True
    beam_names = GEDI_BEAMS
    positions = "lon_lowestmode", "lat_lowestmode"
    time = "delta_time"
    groups = ("", "geolocation/", "land_cover_data/")

    flags: ClassVar[Sequence[str]]
    degrade: ClassVar[str] = "degrade_flag"

    def _checks(self) -> list[Check]:
        return shot_checks(self.options, self.flags, self.degrade)


class GediL4a(Shots):
    dataset = "GEDI04_A"
    flags = _L4A_FLAGS
    usual_value = "agbd"
    units: ClassVar = {"agbd": "Mg/ha", "agbd_se": "Mg/ha"}


class GediL2b(Shots):
    takes = (*Shots.takes, "keep_cloud")
    dataset = "GEDI02_B"
    surface_and_dem = f"geolocation/{GROUND}", f"geolocation/{DEM}"
    flags = _L2B_FLAGS
    positions = "geolocation/lon_lowestmode", "geolocation/lat_lowestmode"
    degrade = "geolocation/degrade_flag"
    units: ClassVar = {"cover": "1", "pai": "m2 m-2", "fhd_normal": "1", "rh100": "cm"}


class GediL2a(Shots):
    """Each shot's relative heights as a digest. `lowest_modes` gives the ground under them."""

    takes = (*Shots.takes, "keep_cloud")
    dataset = "GEDI02_A"
    flags = L2A_FLAGS
    field = "rh"
    heights = GROUND
    surface_and_dem = GROUND, DEM
    units: ClassVar = {"rh98": "m", GROUND: "m"}

    def __init__(self, file: Input, options: ReadOptions) -> None:
        self.percentile: int | None = None
        super().__init__(file, options)
        self.is_waveform = self.values is None
        self.optional = [*self.optional, "rh"]

    def _find(self, name: str) -> str:
        if (match := re.fullmatch(r"rh(100|\d\d?)", name)) is None:
            return super()._find(name)
        self.percentile, self.values, self.datum = int(match[1]), Values(name, "m"), None
        return "rh"

    def lowest_modes(self) -> Self:
        """Return a source of one point for each of the shots that this one gives."""
        ground = self.fresh()
        ground.is_waveform = False
        return ground

    @property
    def _batch_rows(self) -> int:
        return BATCH_POINTS // _PERCENTILES if self.is_waveform else BATCH_POINTS // 8

    def _load(self, beam: Beam, piece: Piece) -> Arrays:
        paths = [path for path in (*self.required, self.time, *self.optional) if path != "rh"]
        parts = self._parts(beam, piece, paths)
        if self.percentile is None:
            beam.column(self.variable, self._rows(beam))
        if self.is_waveform or self.percentile is not None:
            if (rh := beam.column("rh")).shape != (self._rows(beam), _PERCENTILES):
                raise FormatError(f"{rh.path} has shape {rh.shape}, not 101 heights for each shot")
            parts["rh"] = piece.rows
        arrays = beam.read(parts)
        return arrays | (
            {} if self.percentile is None else {"rh": arrays["rh"][:, self.percentile]}
        )

    def _points(self, beam: Beam, piece: Piece, arrays: Arrays) -> Iterator[Points]:
        if not self.is_waveform:
            yield from super()._points(beam, piece, arrays)
            return
        ground, rh = arrays[GROUND], arrays["rh"]
        is_known = np.isfinite(ground) & (ground != GEDI_FILL) & (rh > GEDI_FILL).all(axis=1)
        kept = self._kept(arrays, is_known)
        times, shots = self._times(arrays, kept), int(np.count_nonzero(kept))
        lon, lat = (np.repeat(arrays[path][kept], _PERCENTILES) for path in self.positions)
        # With half weights at the ends, the middle of height p lies at p percent of the total.
        weights, counts = np.ones((shots, _PERCENTILES)), np.zeros((shots, _PERCENTILES), np.int64)
        weights[:, [0, -1]], counts[:, 0] = 0.5, 1
        z = ground[kept, None] + rh[kept].astype(np.float64)
        when = None if times is None else np.repeat(times, _PERCENTILES)
        yield Points(lon, lat, z.ravel(), weights.ravel(), when, counts.ravel())
