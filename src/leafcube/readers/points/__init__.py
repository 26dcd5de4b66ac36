"""Files of points: ICESat-2 and GEDI granules, LAS clouds, and tables."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Points:
    """A batch of points, in WGS84 degrees and metres. A value that is missing is NaN."""

    lon: NDArray[np.floating]
    lat: NDArray[np.floating]
    z: NDArray[np.floating]
    weights: NDArray[np.floating] | None = None
    times: NDArray[np.datetime64] | None = None
    """In nanoseconds, UTC. NaT where a point has none."""
    counts: NDArray[np.int64] | None = None
    """What each point adds to its cell's ``count``, even if its weight is 0."""

    def at(self, rows: NDArray[np.bool_]) -> "Points":
        """Return some of the points."""
        if rows.all():
            return self
        columns = (getattr(self, column.name) for column in fields(self))
        return Points(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]
