"""The numbers that files commonly hold in place of a height."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_NINES = [-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, 9999, 99999, 999999]
USUAL_FILLS = np.array([*_NINES, -32768, -32767, 32767, 65535], np.float32)
HUGE_FILL = 1e20
"""From here up lie the fills of netCDF, CMIP, GDAL and NASA, however they were rounded."""


def is_usual_fill(values: NDArray[Any]) -> NDArray[np.bool_]:
    with np.errstate(over="ignore"):
        single = values.astype(np.float32, copy=False)
    size = np.abs(single)
    found: NDArray[np.bool_] = size >= np.abs(USUAL_FILLS).min()
    if found.any():
        found = (size >= HUGE_FILL) & (size < np.inf) | np.isin(single, USUAL_FILLS)
        found |= np.isfinite(values) & (np.abs(values) >= np.float64(1e308))
    return found
