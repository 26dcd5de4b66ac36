"""Files of points: ICESat-2 ATL03 granules, and tables of text."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Points:
    """One file's points, in degrees and metres. A value that is missing is NaN."""

    lon: NDArray[np.float64]
    lat: NDArray[np.float64]
    z: NDArray[np.floating]
    weights: NDArray[np.float64] | None
    note: str
    """What was taken from the file, for the user to check."""
