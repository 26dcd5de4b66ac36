"""What ICESat-2's and GEDI's HDF5 granules share."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.errors import FormatError
from leafcube.readers.points import clocks
from leafcube.readers.points.options import GEDI_BEAMS, ICESAT2_BEAMS, UsageError
from leafcube.readers.points.source import BATCH_POINTS, Tally

SIGNATURE = b"\x89HDF\r\n\x1a\n"
DAMAGE = (KeyError, RuntimeError, TypeError, ValueError)
"""What h5py raises for a broken object, besides ``OSError``."""

# What only that product has under a beam.
_MARKS = {
    "ATL03": ("heights",),
    "ATL06": ("land_ice_segments",),
    "ATL08": ("signal_photons", "land_segments"),
    "GEDI L1B": ("rxwaveform", "rx_open", "noise_mean_corrected"),
    "GEDI L4A": ("agbd",),
    "GEDI L2B": ("pgap_theta", "l2b_quality_flag", "cover", "pai"),
    "GEDI L2A": ("elev_lowestmode", "rh", "quality_flag", "degrade_flag"),
}
_PRODUCT_NAME = re.compile(r"(ATL\d\d)|GEDI_?[L0](\d)_?([A-C])")
_BESIDE_PHOTONS = {"geolocation", "geophys_corr", "bckgrd_atlas", "signal_find_output"}


def open_granule(path: Path) -> Any:
    # A chunk of waveforms may be larger than h5py's usual cache.
    h5py = _checks.optional_module("h5py", "hdf5", "Reading ICESat-2 and GEDI granules")
    return h5py.File(path, "r", rdcc_nbytes=8 * 2**20)


def group(parent: Any, name: str) -> Any:
    """Return a group, or None."""
    found = parent.get(name)
    return found if hasattr(found, "keys") else None


def text_attribute(node: Any, name: str) -> str:
    value = next(iter(np.ravel(node.attrs.get(name, ""))), "")
    return (value.decode("ascii", "replace") if isinstance(value, bytes) else str(value)).strip()


def product(path: Path) -> str:
    """Name a granule's product by what it holds; an empty one, by what it is called."""
    with open_granule(path) as granule:
        beams = [group(granule, beam) for beam in (*ICESAT2_BEAMS, *GEDI_BEAMS)]
        held = {name for beam in beams if beam is not None for name in beam}
        for kind, marks in _MARKS.items():
            if not held.isdisjoint(marks):
                return kind
        called = text_attribute(granule, "short_name") or ("" if held else path.name)
        if name := _PRODUCT_NAME.search(called):
            return name[1] or f"GEDI L{name[2]}{name[3]}"
        is_icesat2 = any(name in granule for name in (*ICESAT2_BEAMS, "orbit_info"))
        if is_icesat2 and held <= _BESIDE_PHOTONS:
            return "ATL03"
        raise FormatError(
            "this HDF5 file is none of ATL03, ATL06, ATL08, GEDI L1B and GEDI L2A; "
            f"it holds {', '.join(list(granule)[:12]) or 'nothing'}"
        )


def dataset(parent: Any, name: str, rows: int | None = None, hint: str = "") -> Any:
    """Return an array of numbers, unread. With ``rows``, it must have that shape."""
    found = parent.get(name)
    if not getattr(found, "shape", None) or found.dtype.kind not in "fiu":
        raise FormatError(f"{parent.name} has no array of numbers named {name}{hint}")
    if rows is not None and found.shape != (rows,):
        raise FormatError(f"{found.name} has shape {found.shape}, not ({rows},){hint}")
    return found


def columns(parent: Any, names: Sequence[str]) -> list[Any]:
    """Return arrays of one length, or none if the group is absent or has no rows."""
    if parent is None or not any(getattr(parent.get(name), "size", 0) for name in names):
        if parent is not None and any(getattr(item, "size", 0) for item in parent.values()):
            dataset(parent, names[0])  # a subset that has rows, but not these columns
        return []
    rows = len(dataset(parent, names[0]))
    return [dataset(parent, name, rows) for name in names]


def floats(array: Any, part: slice = slice(None)) -> NDArray[np.floating]:
    """Read values, with NaN for the fill."""
    values: NDArray[np.floating] = array[part].astype(np.result_type(array.dtype, "f"), copy=False)
    # Subsetting services drop the attribute and keep the product's fill, the largest float.
    largest = np.finfo(values.dtype).max, np.finfo(np.float32).max
    for fill in {*largest, *np.ravel(array.attrs.get("_FillValue", ()))}:
        values[values == fill] = np.nan
    return values


def times(parent: Any, rows: int, part: slice, kept: Any) -> NDArray[np.datetime64] | None:
    """Return the times of the ``kept`` rows of ``part``, if the group has them."""
    if "delta_time" not in parent:
        return None
    return clocks.from_delta_time(floats(dataset(parent, "delta_time", rows), part)[kept])


def parts(rows: int) -> Iterator[slice]:
    return (slice(at, min(at + BATCH_POINTS, rows)) for at in range(0, rows, BATCH_POINTS))


def chosen_beams(
    granule: Any, names: Sequence[str], wanted: Sequence[str], strength: Callable[[Any, str], str]
) -> list[str]:
    """Return the granule's beams that are wanted, by name or as ``strong`` or ``weak``."""
    if wanted and {*names, "strong", "weak"}.isdisjoint(wanted):
        raise UsageError(f"its beams are {', '.join(names)}, and beam= names none of them")
    by_strength = not {"strong", "weak"}.isdisjoint(wanted)
    return [
        name
        for name in names
        if group(granule, name) is not None
        and (not wanted or name in wanted or (by_strength and strength(granule, name) in wanted))
    ]


def icesat2_strength(granule: Any, beam: str) -> str:
    if (stated := text_attribute(granule[beam], "atlas_beam_type")) in ("strong", "weak"):
        return stated
    facing = set(np.ravel(granule.get("orbit_info/sc_orient", ())).tolist())
    if facing not in ({0}, {1}):
        raise FormatError(f"it does not say whether {beam} is strong; name the beams in beam=")
    return "strong" if beam.endswith("r") == (facing == {1}) else "weak"


def icesat2_beams(
    granule: Any, wanted: Sequence[str], inner: str, names: Sequence[str], tally: Tally
) -> Iterator[tuple[str, list[Any]]]:
    """Yield each wanted beam that has rows, with its columns; the tally notes the others."""
    beams = chosen_beams(granule, ICESAT2_BEAMS, wanted, icesat2_strength)
    found = {beam: columns(group(granule[beam], inner), names) for beam in beams}
    full = [beam for beam in beams if found[beam]]
    if full:
        tally.remark(f"from {', '.join(full)}")
    if empty := [beam for beam in beams if not found[beam]]:
        tally.remark(f"empty, and skipped: {', '.join(empty)}")
    if not full and not any(inner in granule[beam] for beam in beams):
        kind = next(kind for kind, marks in _MARKS.items() if inner in marks)
        tally.remark(
            f"no group {{{','.join(wanted or ICESAT2_BEAMS)}}}/{inner}, as {kind} granules have; "
            f"it holds {', '.join(granule) or 'nothing'}"
        )
    return ((beam, found[beam]) for beam in full)
