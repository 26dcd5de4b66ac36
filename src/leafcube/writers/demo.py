"""A small made-up landscape, as ICESat-2 and GEDI might see it.

The scene is 3 km square and lies where four production-sized leaves meet, in Maryland. It has
rolling ground, a river, forest of two ages, and clearings. Nothing in it was measured.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube import _checks
from leafcube.store import StorageOptions, StoreLike
from leafcube.writers.hive import write_hive

Floats = NDArray[np.float64]

_CENTRE = (-76.5527, 38.9032)
_METRES_PER_DEGREE = (111_320 * np.cos(np.radians(_CENTRE[1])), 111_020)
_HALF_SIDE = 1500.0
# Each clearing is (east, north, half width, half height) in metres.
_CLEARINGS = ((-850, 900, 330, 210), (760, -880, 240, 330), (-500, -1150, 200, 130))
_YOUNG_STAND = (850, 950, 380, 300)


class DemoHive(NamedTuple):
    """What `write_demo_hive` made."""

    field: str
    bbox: tuple[float, float, float, float]
    """West, south, east and north of the scene."""
    leaves: tuple[str, ...]


def _lonlat(east: Floats, north: Floats) -> tuple[Floats, Floats]:
    return _CENTRE[0] + east / _METRES_PER_DEGREE[0], _CENTRE[1] + north / _METRES_PER_DEGREE[1]


def _inside(east: Floats, north: Floats, plot: tuple[int, int, int, int]) -> NDArray[np.bool_]:
    return (np.abs(east - plot[0]) < plot[2]) & (np.abs(north - plot[1]) < plot[3])


def _surfaces(east: Floats, north: Floats) -> tuple[Floats, Floats]:
    from_river = np.abs(north - 260 * np.sin(east / 420) - 0.15 * east)
    hills = 6 * np.sin(east / 610 + 1) * np.cos(north / 730) + 2 * np.sin((east + north) / 290)
    ground = 12 + hills * np.tanh(from_river / 400) + 9 * np.tanh(from_river / 600)
    stands = 5 * np.sin(east / 230 + 2 * np.sin(north / 370)) * np.cos(north / 190)
    crowns = 1.5 * np.sin(east / 23 + north / 41) * np.sin(north / 29)
    canopy = (22 + stands + crowns) * np.clip((from_river - 45) / 110, 0, 1)
    canopy = np.where(_inside(east, north, _YOUNG_STAND), 0.4 * canopy, canopy)
    for plot in _CLEARINGS:
        canopy = np.where(_inside(east, north, plot), 0.0, canopy)
    return ground, canopy


def demo_surfaces(lon: ArrayLike, lat: ArrayLike) -> tuple[Floats, Floats]:
    """Return the scene's true ground height, and its canopy's height above that, in metres."""
    east = (np.asarray(lon, np.float64) - _CENTRE[0]) * _METRES_PER_DEGREE[0]
    return _surfaces(east, (np.asarray(lat, np.float64) - _CENTRE[1]) * _METRES_PER_DEGREE[1])


def _shots(
    rng: np.random.Generator, heading: float, apart: float, step: float
) -> tuple[Floats, Floats]:
    """Return a shot every ``step`` metres on rising and falling tracks, ``apart`` metres apart."""
    sine, cosine = np.sin(np.radians(heading)), np.cos(np.radians(heading))
    reach = _HALF_SIDE * (sine + cosine)
    across = np.tile(np.arange(-reach, reach, apart), (2, 1))[..., None]
    across += rng.uniform(0, apart / 2, across.shape)
    along = np.arange(-reach, reach, step) + rng.uniform(0, step, across.shape)
    lean = np.array([sine, -sine])[:, None, None]
    east, north = across * cosine + along * lean, along * cosine - across * lean
    seen = _inside(east, north, (0, 0, int(_HALF_SIDE), int(_HALF_SIDE)))
    return east[seen], north[seen]


def demo_photons(seed: int = 0) -> tuple[Floats, Floats, Floats]:
    """Return the longitude, latitude and height of about a million photons."""
    rng = np.random.default_rng(seed)
    east, north = _shots(rng, heading=5, apart=17, step=2.8)
    ground, canopy = _surfaces(east, north)
    shape = (3, east.size)  # photons to a shot
    in_crowns = canopy * np.cbrt(rng.random(shape))
    z = ground + np.where(rng.random(shape) < 0.65, in_crowns, 0) + rng.normal(0, 0.15, shape)
    lon, lat = _lonlat(east, north)
    return np.repeat(lon, 3), np.repeat(lat, 3), z.T.reshape(-1)


def _waveforms(seed: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the position, height and flux of each sample that stands above the noise."""
    rng = np.random.default_rng(seed)
    east, north = _shots(rng, heading=42, apart=40, step=60)
    ground, canopy = (surface[:, None] for surface in _surfaces(east, north))
    above = np.arange(-3, 33, 0.6) + rng.uniform(0, 0.6, ground.shape)
    cover, depth = np.minimum(canopy / 30, 0.7), 0.8 + 0.17 * canopy
    flux = (1 - cover) * np.exp(-0.5 * (above / 0.8) ** 2) / 0.8
    flux += cover * np.exp(-0.5 * ((above - 0.65 * canopy) / depth) ** 2) / depth
    flux *= 400 * rng.lognormal(0, 0.1, flux.shape)
    shot, sample = np.nonzero(flux > 2)
    return *_lonlat(east[shot], north[shot]), (ground + above)[shot, sample], flux[shot, sample]


def write_demo_hive(
    root: StoreLike,
    *,
    sensor: str = "atl03",
    seed: int = 0,
    if_exists: str = "error",
    storage_options: StorageOptions = None,
) -> DemoHive:
    """Write a synthetic hive of four leaves, in about a second.

    ``sensor="atl03"`` gives photon counts in the field ``h_tdigest``, at order 19. ``"gedi"``
    gives the same ground as waveform flux in ``rx_flux``, at order 18. One ``seed`` always gives
    the same arrays. ``if_exists`` and the errors are those of `write_hive`.

    Examples
    --------
    >>> import leafcube as lc
    >>> demo = lc.write_demo_hive("demo_twin", sensor="gedi")
    >>> demo.field, len(demo.leaves)
    ('rx_flux', 4)
    """
    is_gedi = _checks.choice("sensor", sensor, ("atl03", "gedi")) == "gedi"
    seed = _checks.integer("seed", seed, 0)
    lon, lat, z, weights = _waveforms(seed) if is_gedi else (*demo_photons(seed), None)
    written = write_hive(
        root,
        lon,
        lat,
        z,
        weights,
        field="rx_flux" if is_gedi else "h_tdigest",
        orders=(9, 12, 18) if is_gedi else (9, 13, 19),
        dataset=f"SYNTHETIC_{sensor.upper()}",
        if_exists=if_exists,
        storage_options=storage_options,
    )
    corners = np.array([-_HALF_SIDE, _HALF_SIDE])
    (west, east), (south, north) = np.round(_lonlat(corners, corners), 4).tolist()
    return DemoHive(written.field, (west, south, east, north), written.leaves)
