"""A small made-up landscape, as ICESat-2 and GEDI might see it.

The scene is 3 km square and lies where four production-sized leaves meet, in Maryland. It has
rolling ground, a river, forest of two ages, and clearings. The rugged scene puts that forest on
steep hills, seen along sparse tracks and through noise. Nothing in either was measured.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube import _checks
from leafcube.store import StorageOptions, StoreLike
from leafcube.writers.hive import write_hive

Floats = NDArray[np.float64]
Tracks = NDArray[np.intp]

_CENTRE = (-76.5527, 38.9032)
_METRES_PER_DEGREE = (111_320 * np.cos(np.radians(_CENTRE[1])), 111_020)
_HALF_SIDE = 1500.0
_FOOTPRINT = 2.75
"""The deviation of ICESat-2's, in metres. GEDI's is twice that."""
# Each clearing is (east, north, half width, half height) in metres.
_CLEARINGS = ((-850, 900, 330, 210), (760, -880, 240, 330), (-500, -1150, 200, 130))
_YOUNG_STAND = (850, 950, 380, 300)
_FIRST_PASS, _BETWEEN_PASSES = np.datetime64("2020-01-01"), np.timedelta64(5, "D")


class DemoHive(NamedTuple):
    """What `write_demo_hive` made."""

    field: str
    bbox: tuple[float, float, float, float]
    """West, south, east and north of the scene."""
    leaves: tuple[str, ...]


class _Returns(NamedTuple):
    lon: Floats
    lat: Floats
    z: Floats
    tracks: Tracks
    flux: Floats | None = None


def _lonlat(east: Floats, north: Floats) -> tuple[Floats, Floats]:
    return _CENTRE[0] + east / _METRES_PER_DEGREE[0], _CENTRE[1] + north / _METRES_PER_DEGREE[1]


def _inside(east: Floats, north: Floats, plot: tuple[int, int, int, int]) -> NDArray[np.bool_]:
    return (np.abs(east - plot[0]) < plot[2]) & (np.abs(north - plot[1]) < plot[3])


def _surfaces(east: Floats, north: Floats, rugged: bool = False) -> tuple[Floats, Floats]:
    from_river = np.abs(north - 260 * np.sin(east / 420) - 0.15 * east)
    hills = 6 * np.sin(east / 610 + 1) * np.cos(north / 730) + 2 * np.sin((east + north) / 290)
    ground = 12 + hills * np.tanh(from_river / 400) + 9 * np.tanh(from_river / 600)
    if rugged:
        ridges = 1.2 + np.sin(east / 170 + np.sin(north / 450)) * np.cos(north / 210)
        ground += 80 * ridges * np.tanh(from_river / 500) ** 2
    stands = 5 * np.sin(east / 230 + 2 * np.sin(north / 370)) * np.cos(north / 190)
    crowns = 1.5 * np.sin(east / 23 + north / 41) * np.sin(north / 29)
    canopy = (22 + stands + crowns) * np.clip((from_river - 45) / 110, 0, 1)
    canopy = np.where(_inside(east, north, _YOUNG_STAND), 0.4 * canopy, canopy)
    for plot in _CLEARINGS:
        canopy = np.where(_inside(east, north, plot), 0.0, canopy)
    return ground, canopy


def demo_surfaces(lon: ArrayLike, lat: ArrayLike, scene: str = "plain") -> tuple[Floats, Floats]:
    """Return the scene's true ground height, and its canopy's height above that, in metres."""
    east = (np.asarray(lon, np.float64) - _CENTRE[0]) * _METRES_PER_DEGREE[0]
    north = (np.asarray(lat, np.float64) - _CENTRE[1]) * _METRES_PER_DEGREE[1]
    return _surfaces(east, north, scene == "rugged")


def _shots(
    rng: np.random.Generator, heading: float, apart: float, step: float
) -> tuple[Floats, Floats, Tracks]:
    """Return a shot every ``step`` metres on rising and falling tracks, and its track's number."""
    sine, cosine = np.sin(np.radians(heading)), np.cos(np.radians(heading))
    reach = _HALF_SIDE * (sine + cosine)
    across = np.tile(np.arange(-reach, reach, apart), (2, 1))[..., None]
    across += rng.uniform(0, apart / 2, across.shape)
    along = np.arange(-reach, reach, step) + rng.uniform(0, step, across.shape)
    lean = np.array([sine, -sine])[:, None, None]
    east, north = across * cosine + along * lean, along * cosine - across * lean
    seen = _inside(east, north, (0, 0, int(_HALF_SIDE), int(_HALF_SIDE)))
    return east[seen], north[seen], np.flatnonzero(seen) // seen.shape[-1]


def demo_photons(seed: int = 0) -> _Returns:
    """Return about a million photons."""
    rng = np.random.default_rng(seed)
    east, north, tracks = _shots(rng, heading=5, apart=17, step=2.8)
    ground, canopy = _surfaces(east, north)
    shape = (3, east.size)  # photons to a shot
    in_crowns = canopy * np.cbrt(rng.random(shape))
    z = ground + np.where(rng.random(shape) < 0.65, in_crowns, 0) + rng.normal(0, 0.15, shape)
    lon, lat = _lonlat(east, north)
    return _Returns(lon.repeat(3), lat.repeat(3), z.T.reshape(-1), tracks.repeat(3))


def _rugged_photons(seed: int) -> _Returns:
    """Return a photon or none for each shot of a weak beam, and by day two of noise for each."""
    rng = np.random.default_rng(seed)
    east, north, tracks = _shots(rng, heading=5, apart=150, step=0.7)
    ground, canopy = _surfaces(rng.normal(east, _FOOTPRINT), rng.normal(north, _FOOTPRINT), True)
    is_crown = rng.random(east.size) < 0.85
    z = ground + is_crown * canopy * np.cbrt(rng.random(east.size)) + rng.normal(0, 0.15, east.size)
    seen = np.flatnonzero(rng.random(east.size) < 0.9)
    by_day = np.repeat(np.arange(east.size // 2), 2)  # the rising tracks
    noise = ground[by_day] + rng.uniform(-150, 150, by_day.size)
    shots = np.concatenate([seen, by_day])
    lon, lat = _lonlat(east[shots], north[shots])
    return _Returns(lon, lat, np.concatenate([z[seen], noise]), tracks[shots])


def _rugged_waveforms(seed: int) -> _Returns:
    """Return the samples over three deviations of noise, with the ground smeared by its slope."""
    rng = np.random.default_rng(seed)
    east, north, tracks = _shots(rng, heading=42, apart=150, step=60)
    ground, canopy = (surface[:, None] for surface in _surfaces(east, north, True))
    rises = (_surfaces(east + x, north + 1 - x, True)[0][:, None] - ground for x in (0, 1))
    width = np.hypot(1, 2 * _FOOTPRINT * np.hypot(*rises))
    above = np.arange(-25, 50, 0.15) + rng.uniform(0, 0.15, ground.shape)
    cover, depth = np.minimum(canopy / 28, 0.8), np.hypot(width, 0.17 * canopy)
    flux = (1 - cover) * np.exp(-0.5 * (above / width) ** 2) / width
    flux += cover * np.exp(-0.5 * ((above - 0.65 * canopy) / depth) ** 2) / depth
    flux = 400 * flux + rng.normal(0, 2, flux.shape)
    shot, sample = np.nonzero(flux > 6)
    lon, lat = _lonlat(east[shot], north[shot])
    return _Returns(lon, lat, (ground + above)[shot, sample], tracks[shot], flux[shot, sample])


def _waveforms(seed: int) -> _Returns:
    """Return the position, height and flux of each sample that stands above the noise."""
    rng = np.random.default_rng(seed)
    east, north, tracks = _shots(rng, heading=42, apart=40, step=60)
    ground, canopy = (surface[:, None] for surface in _surfaces(east, north))
    above = np.arange(-3, 33, 0.6) + rng.uniform(0, 0.6, ground.shape)
    cover, depth = np.minimum(canopy / 30, 0.7), 0.8 + 0.17 * canopy
    flux = (1 - cover) * np.exp(-0.5 * (above / 0.8) ** 2) / 0.8
    flux += cover * np.exp(-0.5 * ((above - 0.65 * canopy) / depth) ** 2) / depth
    flux *= 400 * rng.lognormal(0, 0.1, flux.shape)
    shot, sample = np.nonzero(flux > 2)
    lon, lat = _lonlat(east[shot], north[shot])
    return _Returns(lon, lat, (ground + above)[shot, sample], tracks[shot], flux[shot, sample])


def write_demo_hive(
    root: StoreLike,
    *,
    sensor: str = "atl03",
    scene: str = "plain",
    times: bool = False,
    seed: int = 0,
    if_exists: str = "error",
    storage_options: StorageOptions = None,
) -> DemoHive:
    """Write a synthetic hive of four leaves, in about a second.

    ``sensor="atl03"`` gives photon counts in the field ``h_tdigest``, at order 19. ``"gedi"``
    gives the same ground as waveform flux in ``rx_flux``, at order 18. One ``seed`` always gives
    the same arrays. ``if_exists`` and the errors are those of `write_hive`.

    The ``"plain"`` scene is kinder than any real one: gentle ground, photons in nearly every cell,
    and no noise. It suits cubes and tensors. The ``"rugged"`` one has slopes of up to 30°, tracks
    150 m apart, a closed canopy and daylight noise. Judge heights on that one. With ``times``,
    each track is a pass with a date of its own, which ``interval=`` and ``by=`` need.

    Examples
    --------
    >>> import leafcube as lc
    >>> demo = lc.write_demo_hive("demo_twin", sensor="gedi")
    >>> demo.field, len(demo.leaves)
    ('rx_flux', 4)
    """
    is_gedi = _checks.choice("sensor", sensor, ("atl03", "gedi")) == "gedi"
    seed = _checks.integer("seed", seed, 0)
    is_rugged = _checks.choice("scene", scene, ("plain", "rugged")) == "rugged"
    photons = _rugged_photons if is_rugged else demo_photons
    waveforms = _rugged_waveforms if is_rugged else _waveforms
    lon, lat, z, tracks, flux = (waveforms if is_gedi else photons)(seed)
    written = write_hive(
        root,
        lon,
        lat,
        z,
        flux,
        times=_FIRST_PASS + tracks * _BETWEEN_PASSES if times else None,
        field="rx_flux" if is_gedi else "h_tdigest",
        orders=(9, 12, 18) if is_gedi else (9, 13, 19),
        dataset=f"SYNTHETIC_{sensor.upper()}",
        if_exists=if_exists,
        storage_options=storage_options,
    )
    corners = np.array([-_HALF_SIDE, _HALF_SIDE])
    (west, east), (south, north) = np.round(_lonlat(corners, corners), 4).tolist()
    return DemoHive(written.field, (west, south, east, north), written.leaves)
