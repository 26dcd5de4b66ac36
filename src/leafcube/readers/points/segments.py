"""ICESat-2's products for segments of track: ATL06 over land ice, and ATL08 over land."""

from typing import ClassVar

import numpy as np

from leafcube.readers.points.granule import Arrays, Check, Piece
from leafcube.readers.points.hdf5 import Beam
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.readers.points.records import Records
from leafcube.readers.points.source import Input


class Atl06(Records):
    noun = "segments"
    takes = ("beam", "keep_flagged", "keep_cloud", "value")
    dataset = "ATL06"
    surface_and_dem = "land_ice_segments/h_li", "land_ice_segments/dem/dem_h"
    positions = "land_ice_segments/longitude", "land_ice_segments/latitude"
    time = "land_ice_segments/delta_time"
    heights = "land_ice_segments/h_li"
    groups = tuple(
        f"land_ice_segments/{g}" for g in ("", "fit_statistics/", "geophysical/", "dem/")
    )
    units: ClassVar = {"h_li": "m", "h_li_sigma": "m"}

    def _checks(self) -> list[Check]:
        names = ("land_ice_segments/atl06_quality_summary",)
        good = Check(names, lambda flags: flags == 0, "flagged as poor", "keep_flagged=True")
        return [] if self.options.keep_flagged else [good]


class Atl08(Records):
    """A variable that ends in ``_20m`` gives five points for each segment of 100 m."""

    noun = "segments"
    takes = ("beam", "keep_cloud", "value")
    dataset = "ATL08"
    surface_and_dem = "land_segments/terrain/h_te_best_fit", "land_segments/dem_h"
    positions = "land_segments/longitude", "land_segments/latitude"
    time = "land_segments/delta_time"
    groups = tuple(f"land_segments/{group}" for group in ("", "canopy/", "terrain/"))
    units: ClassVar = {"h_canopy": "m", "h_te_best_fit": "m", "h_canopy_20m": "m"}

    def __init__(self, file: Input, options: ReadOptions) -> None:
        if options.value is None:
            raise UsageError(
                "it is ATL08; give the ATL03 granule of that pass with it, for the classes of "
                "photons, or name a variable with value=, such as h_canopy or h_te_best_fit"
            )
        super().__init__(file, options)
        self._fine = [f"{path}_20m" for path in self.positions] * self.variable.endswith("_20m")
        self.optional = [*self.optional, *self._fine]

    def _load(self, beam: Beam, piece: Piece) -> Arrays:
        if not self._fine:
            return super()._load(beam, piece)
        fine = [*self._fine, self.variable]
        coarse = [path for path in (self.time, *self.optional) if path not in fine]
        arrays = beam.read(self._parts(beam, piece, coarse) | dict.fromkeys(fine, piece.rows))
        lon, lat, z = (arrays.pop(path).reshape(piece.size * 5) for path in fine)
        arrays = {path: np.repeat(values, 5) for path, values in arrays.items()}
        return arrays | {self.positions[0]: lon, self.positions[1]: lat, self.variable: z}
