"""Land-ice heights from an ICESat-2 ATL06 granule."""

from collections.abc import Iterator

import numpy as np

from leafcube.formats.hive.datum import ELLIPSOID
from leafcube.readers.points import Points, hdf5
from leafcube.readers.points.source import PointSource

_GROUP = "land_ice_segments"
_COORDINATES = ("longitude", "latitude", "h_li")


class Atl06(PointSource):
    noun = "segments"
    takes = ("beam", "keep_flagged")
    damage = hdf5.DAMAGE
    dataset = "ATL06"
    datum = ELLIPSOID

    def _read(self) -> Iterator[Points]:
        tally, wanted = self.tally, self.options.beam
        with hdf5.open_granule(self.file.path) as granule:
            for beam, arrays in hdf5.icesat2_beams(granule, wanted, _GROUP, _COORDINATES, tally):
                segments, rows = granule[beam][_GROUP], len(arrays[0])
                for part in hdf5.parts(rows):
                    lon, lat, z = (hdf5.floats(array, part) for array in arrays)
                    kept = tally.start(z.size)
                    tally.apply(kept, np.isfinite(lon + lat + z), "fill values", "")
                    if not self.options.keep_flagged:
                        hint = "; keep_flagged=True reads the heights without it"
                        flags = hdf5.dataset(segments, "atl06_quality_summary", rows, hint)
                        tally.apply(kept, flags[part] == 0, "flagged as poor", "keep_flagged=True")
                    times = hdf5.times(segments, rows, part, kept) if self.reads_times else None
                    yield Points(lon[kept], lat[kept], z[kept], times=times)
