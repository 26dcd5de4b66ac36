"""Every tuned constant of the ground finders. docs/heights.md describes the methods.

Lengths are in metres. One set serves every site and sensor. Numba's cache watches only a kernel's
own file, so a kernel takes its table as an argument, made by `as_record`.
"""

import functools
from dataclasses import asdict, dataclass
from typing import Any, Final

import numpy as np

HALF_QUALITY_ERROR: Final = 2.0
"""The ``ground_error`` at which ``ground_quality`` is 0.5."""


@dataclass(frozen=True)
class PhotonConstants:
    """The ground and the signal among photons."""

    noise_radius: float = 30.0  # photons are pooled this far to measure the noise
    coarse_radius: float = 65.0  # of the first search for planes
    coarse_spread: float = 46.0  # the deviation of its Gaussian weights
    fine_radius: float = 21.0  # of the second search
    fine_spread: float = 9.5


PHOTONS: Final = PhotonConstants()


@functools.cache
def as_record(table: Any) -> np.record:
    """Return a table as a record of float64, whose fields a kernel reads as attributes."""
    values = asdict(table)
    record: np.record = np.rec.array([tuple(values.values())], [(name, "f8") for name in values])[0]
    return record
