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


@dataclass(frozen=True)
class WaveformConstants:
    """The ground and the signal in a waveform. The network was trained with the first six."""

    faint_ratio: float = 7.0  # of the largest sample to the least, up to which a pulse is faint
    faint_smoothing: float = 0.55  # little, or a faint ground would be smoothed away
    strong_ratio: float = 12.0
    strong_smoothing: float = 0.9  # more, since the tail of a strong pulse has ripples
    mode_level: float = 0.9  # the lowest mode reaches this share of the noise
    mode_share: float = 0.1  # and this share of all in the 12 m above it
    second_weight: float = 0.75  # in the chances, of the score that learnt from real shots
    peak_reach: float = 1.0  # a peak takes the chances, or the median, that lie this near to it
    fair_chance: float = 0.2  # with this chance or more, the lowest mode is the ground
    largest_error: float = 40.0  # with a larger error there is no ground
    signal_depth: float = 10.0  # the signal reaches this far below the ground
    top_level: float = 0.65  # and ends where it last has this share of the noise
    top_margin: float = 1.5  # and this much further


WAVEFORMS: Final = WaveformConstants()


@dataclass(frozen=True)
class ClassifiedConstants:
    """The ground from a field of points that are classified as ground."""

    reach: float = 45.0  # the widest gap that is filled, from each side
    track_width: float = 0.6  # in cells: sites that stray less from a line give no slope across it
    first_damping: float = 0.026  # of the slope of the first plane, which measures the roughness
    usual_slope: float = 1.0  # the deviation of slopes, before any is seen
    noise: float = 0.03  # of a site's height, however many points it has
    clustering: float = 0.02  # the share of their variance that more points do not lessen
    bending: float = 2.0  # a site one cell away has this many times the roughness as its variance
    across_share: float = 0.25  # of the variance along one track, what is added for its sides
    beside: float = 12.0  # and how that grows with the square of the cells from the track
    error_factor: float = 2.9  # ground_error, in deviations of the plane's height


CLASSIFIED: Final = ClassifiedConstants()


@functools.cache
def as_record(table: Any) -> np.record:
    """Return a table as a record of float64, whose fields a kernel reads as attributes."""
    values = asdict(table)
    record: np.record = np.rec.array([tuple(values.values())], [(name, "f8") for name in values])[0]
    return record
