"""Photons from an ICESat-2 ATL03 granule."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.errors import FormatError
from leafcube.readers.points import Points

BEAMS = ("gt1l", "gt1r", "gt2l", "gt2r", "gt3l", "gt3r")
SURFACES = ("land", "ocean", "sea-ice", "land-ice", "inland-water")
"""The columns of ``signal_conf_ph``."""
EVERY_PHOTON, LOW_SIGNAL, HIGH_SIGNAL = -2, 2, 4

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_COORDINATES = ("lon_ph", "lat_ph", "h_ph")


def is_hdf5(path: Path) -> bool:
    """Tell an HDF5 file by its first bytes, whatever its name."""
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def _dataset(heights: Any, name: str, hint: str = "") -> Any:
    dataset = heights.get(name)
    if not getattr(dataset, "shape", None) or dataset.dtype.kind not in "fiu":
        raise FormatError(f"{heights.name} has no array of numbers named {name}{hint}")
    return dataset


def _values(dataset: Any) -> NDArray[np.floating]:
    values: NDArray[np.floating] = dataset[:].astype(np.result_type(dataset.dtype, "f"), copy=False)
    # Subsetting services drop the attribute and keep the product's fill, the largest float.
    for fill in (np.finfo(values.dtype).max, *np.ravel(dataset.attrs.get("_FillValue", ()))):
        values[values == fill] = np.nan
    return values


def _confident(heights: Any, photons: int, confidence: int, surface: str | None) -> Any:
    if confidence == EVERY_PHOTON:
        return slice(None)
    hint = f"; --confidence {EVERY_PHOTON} takes every photon without it"
    flags = _dataset(heights, "signal_conf_ph", hint)
    if flags.shape != (photons, len(SURFACES)):
        raise FormatError(f"{flags.name} has shape {flags.shape}, not ({photons}, 5){hint}")
    passes = (flags[:] >= confidence).T
    return passes[SURFACES.index(surface)] if surface else np.logical_or.reduce(list(passes))


def _beam(heights: Any, confidence: int, surface: str | None) -> tuple[list[Any], int]:
    """Return a beam's chosen longitudes, latitudes and heights, and its number of photons."""
    datasets = [_dataset(heights, name) for name in _COORDINATES]
    photons = len(datasets[0])
    if any(dataset.shape != (photons,) for dataset in datasets):
        shapes = ", ".join(str(dataset.shape) for dataset in datasets)
        raise FormatError(f"{heights.name}: {', '.join(_COORDINATES)} have shapes {shapes}")
    chosen = _confident(heights, photons, confidence, surface)
    return [_values(dataset)[chosen] for dataset in datasets], photons


def read_atl03(
    path: Path,
    *,
    confidence: int = LOW_SIGNAL,
    surface: str | None = None,
    beams: Sequence[str] = (),
) -> Points:
    """Return the photons whose signal confidence, over ``surface`` or any, is at least as given.

    Without ``beams``, every beam in the file is read.
    """
    h5py = _checks.optional_module("h5py", "hdf5", "Reading ATL03")
    try:
        with h5py.File(path, "r") as granule:
            wanted = [beam for beam in BEAMS if beam in beams or not beams]
            found = [b for b in wanted if isinstance(granule.get(f"{b}/heights"), h5py.Group)]
            if not found:
                raise FormatError(
                    f"no group {{{','.join(wanted)}}}/heights, as ATL03 granules have; "
                    f"it holds {', '.join(granule) or 'nothing'}"
                )
            read = [_beam(granule[f"{beam}/heights"], confidence, surface) for beam in found]
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    except OSError as error:
        raise OSError(f"{path}: {error}") from None
    lon, lat, z = (np.concatenate([columns[i] for columns, _ in read]) for i in range(3))
    return Points(lon, lat, z, None)
