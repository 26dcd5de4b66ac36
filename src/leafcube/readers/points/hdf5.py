"""What ICESat-2's and GEDI's HDF5 granules share: products, versions, beams and fills."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.readers.points.chunks import Column, Hdf5File, text_attribute
from leafcube.readers.points.options import GEDI_BEAMS, GEDI_WEAK_BEAMS, ICESAT2_BEAMS, UsageError
from leafcube.readers.points.source import Input

DAMAGE = (KeyError, RuntimeError, TypeError, ValueError)
"""What h5py raises for a broken object, besides ``OSError``."""

# What only that product, or one above it here, has under a beam.
_MARKS = {
    "ATL03": ("heights",),
    "ATL06": ("land_ice_segments",),
    "ATL08": ("signal_photons", "land_segments"),
    "GEDI L1B": ("rxwaveform", "rx_open", "noise_mean_corrected"),
    "GEDI L4C": ("wsci",),
    "GEDI L4A": ("agbd", "l4_quality_flag", "l4a_quality_flag_rel3"),
    "GEDI L2B": ("pgap_theta", "l2b_quality_flag", "l2b_quality_flag_rel3", "cover", "pai"),
    "GEDI L2A": ("elev_lowestmode", "rh", "quality_flag", "degrade_flag", "l2a_quality_flag_rel3"),
}
_PRODUCT_NAME = re.compile(r"(ATL\d\d)|GEDI_?[L0](\d)_?([A-C])")
_BESIDE_PHOTONS = {"geolocation", "geophys_corr", "bckgrd_atlas", "signal_find_output"}
_VERSIONS = (
    re.compile(r"ATL\d\d_\d{14}_\d{8}_(?P<release>\d{3})(?P<revision>_\d\d)"),
    re.compile(r"GEDI0\d_\w+_T\d{5}_\d\d(?P<revision>_\d{3}_\d\d)_V(?P<release>\d{3})"),
    re.compile(r"(^|/ATL\d\d\.|/GEDI0\d_[A-C]\.)(?P<release>\d{1,3})(?P<revision>)$"),
)


def _names_in(root: Any, path: str) -> list[str]:
    found = root.get(path)
    return list(found) if hasattr(found, "keys") else []


def _version_texts(root: Any) -> list[str]:
    texts = [text_attribute(root, "identifier_product_doi")]
    if (record := root.get("METADATA/DatasetIdentification")) is not None:
        texts += [text_attribute(record, name) for name in ("VersionID", "fileName")]
    return texts


def _version(texts: Iterable[str]) -> str | None:
    """Return the fullest statement of a version. Subsets keep one or another."""
    found = [match for text in texts for form in _VERSIONS if (match := form.search(text))]
    return max((f"{int(match['release']):03}{match['revision']}" for match in found), default=None)


def release(file: Input) -> str:
    return (file.version or "").partition("_")[0]


def identify(file: Input) -> tuple[str, str | None]:
    """Return a granule's product, by what it holds or else what it is called, and its version."""
    own_name = re.split(r"[/\\]", file.name)[-1]
    with Hdf5File(file) as granule:
        root, groups = granule.root, ("/", *ICESAT2_BEAMS, *GEDI_BEAMS)
        tasks = [functools.partial(_names_in, root, name) for name in groups]
        top, *beams, texts = granule.together([*tasks, functools.partial(_version_texts, root)])
        held = {name for beam in beams for name in beam}
        version = _version([*texts, own_name * own_name.endswith(".h5")])
        for kind, marks in _MARKS.items():
            if not held.isdisjoint(marks):
                return kind, version
        called = text_attribute(root, "short_name") or ("" if held else own_name)
    if name := _PRODUCT_NAME.search(called):
        return name[1] or f"GEDI L{name[2]}{name[3]}", version
    if not {*ICESAT2_BEAMS, "orbit_info"}.isdisjoint(top) and held <= _BESIDE_PHOTONS:
        return "ATL03", version
    raise FormatError(
        "this HDF5 file is none of ATL03, ATL06, ATL08 and GEDI L1B, L2A, L2B and L4A; "
        f"it holds {', '.join(top[:12]) or 'nothing'}"
    )


@dataclass(frozen=True, slots=True)
class Beam:
    """One beam of an open granule, with those of the arrays asked for that it has."""

    granule: Hdf5File
    name: str
    columns: Mapping[str, Column]
    """By their paths under the beam."""

    def __contains__(self, path: str) -> bool:
        return path in self.columns

    def column(self, path: str, rows: int | None = None, hint: str = "") -> Column:
        """Return an array that must be there. With ``rows``, it must have that shape."""
        if path not in self.columns:
            group, _, name = f"/{self.name}/{path}".rpartition("/")
            raise FormatError(f"{group} has no array of numbers named {name}{hint}")
        found = self.columns[path]
        if rows is not None and found.shape != (rows,):
            raise FormatError(f"{found.path} has shape {found.shape}, not ({rows},){hint}")
        return found

    def rows(self, paths: Sequence[str]) -> int:
        """Return the length of arrays that go together, or 0 if their group is absent or empty."""
        if not any(len(self.columns.get(path, ())) for path in paths):
            group = self.granule.root.get(f"{self.name}/{paths[0]}".rpartition("/")[0])
            if hasattr(group, "keys") and any(getattr(item, "size", 0) for item in group.values()):
                self.column(paths[0])  # a subset that has rows, but not these columns
            return 0
        rows = len(self.column(paths[0]))
        return min(len(self.column(path, rows)) for path in paths)

    def read(self, parts: Mapping[str, slice]) -> dict[str, NDArray[Any]]:
        """Return the given rows of each array. Floats have NaN for their fill."""
        return read_beams([(self, parts)])[0]


def _without_fills(values: NDArray[Any], column: Column) -> NDArray[Any]:
    if values.dtype.kind == "f":
        # Subsetting services drop the attribute and keep the product's fill, the largest float.
        is_fill = values >= min(np.finfo(values.dtype).max, np.finfo(np.float32).max)
        for fill in column.fills:
            is_fill |= values == fill
        values[is_fill] = np.nan
    return values


def read_beams(wanted: Sequence[tuple[Beam, Mapping[str, slice]]]) -> list[dict[str, NDArray[Any]]]:
    """Do `Beam.read` for several beams of a granule at once."""
    reads = {
        (number, path): (beam.column(path), rows)
        for number, (beam, parts) in enumerate(wanted)
        for path, rows in parts.items()
    }
    found: list[dict[str, NDArray[Any]]] = [{} for _ in wanted]
    for (number, path), values in (wanted[0][0].granule.read(reads) if reads else {}).items():
        found[number][path] = _without_fills(values, reads[number, path][0])
    return found


def _strength(root: Any, beam: str) -> str:
    if beam in GEDI_BEAMS:
        return "weak" if beam in GEDI_WEAK_BEAMS else "strong"
    if (stated := text_attribute(root[beam], "atlas_beam_type")) in ("strong", "weak"):
        return stated
    facing = set(np.ravel(root.get("orbit_info/sc_orient", ())).tolist())
    if facing not in ({0}, {1}):
        raise FormatError(f"it does not say whether {beam} is strong; name the beams in beam=")
    return "strong" if beam.endswith("r") == (facing == {1}) else "weak"


def open_beams(
    granule: Hdf5File, names: Sequence[str], paths: Sequence[str], wanted: Sequence[str] = ()
) -> list[Beam]:
    """Return those of the beams ``names`` that are there and wanted, by name or by strength."""
    if wanted and {*names, "strong", "weak"}.isdisjoint(wanted):
        raise UsageError(f"its beams are {', '.join(names)}, and beam= names none of them")
    root, by_strength = granule.root, not {"strong", "weak"}.isdisjoint(wanted)

    def is_chosen(name: str) -> bool:
        return hasattr(root.get(name), "keys") and (
            not wanted or name in wanted or (by_strength and _strength(root, name) in wanted)
        )

    answers = granule.together([functools.partial(is_chosen, name) for name in names])
    chosen = [name for name, answer in zip(names, answers, strict=True) if answer]
    found = granule.columns(f"{name}/{path}" for name in chosen for path in paths)
    return [
        Beam(granule, name, {p: found[f"{name}/{p}"] for p in paths if f"{name}/{p}" in found})
        for name in chosen
    ]
