"""The attributes that say what a ragged array's bytes mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leafcube.errors import FormatError
from leafcube.formats.hive.meaning import Meaning

RAGGED_SPEC = "zagg-ragged/1"
# For each kind of sibling: the attribute that describes it, its value, and whether it must exist.
_DECLARATIONS = {
    "locations": ("located", "zagg-located/1", "mortie-morton/1", False),
    "times": ("temporal", "zagg-toc/1", "mortie-toc/1", True),
}


@dataclass(frozen=True, slots=True)
class Element:
    """Each cell of a ragged array is an (n, *inner) array of ``dtype``."""

    dtype: np.dtype[Any]
    inner: tuple[int, ...]
    weights: str
    """``"counts"`` or ``"flux"``."""
    siblings: Mapping[str, str]
    """The names of the ``"locations"`` and ``"times"`` arrays, where declared."""
    datum: str | None = None
    """The vertical datum of a digest's heights, where it is recorded."""
    meaning: Meaning = field(default_factory=Meaning)

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.inner)

    @property
    def is_digest(self) -> bool:
        return self.inner == (2,) and self.dtype.char in "fd"

    def __str__(self) -> str:
        return f"{self.dtype.name} rows of shape {[-1, *self.inner]}"


def _dtype(spelling: Any, name: str) -> np.dtype[Any]:
    try:
        dtype = np.dtype(spelling) if isinstance(spelling, str) else None
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype.kind not in "biufcmM":
        raise FormatError(f"{name}: ragged.element.dtype {spelling!r} is not a NumPy number type")
    return dtype.newbyteorder("<")


def parse_element(attributes: Mapping[str, Any], name: str) -> Element:
    """Read a ragged array's attributes; ``name`` is for the ``FormatError`` if they are wrong."""
    ragged = attributes.get("ragged")
    spec = ragged.get("spec") if isinstance(ragged, dict) else None
    if not isinstance(ragged, dict) or spec != RAGGED_SPEC:
        raise FormatError(f"{name}: the attribute ragged.spec is {spec!r}, not {RAGGED_SPEC!r}")
    element = ragged.get("element")
    shape = element.get("shape") if isinstance(element, dict) else None
    if not (
        isinstance(element, dict)
        and isinstance(shape, list)
        and shape[:1] == [-1]
        and len(shape) <= 32
        and all(type(length) is int and 0 < length < 2**32 for length in shape[1:])
    ):
        raise FormatError(f"{name}: ragged.element.shape must be [-1, ...], got {shape!r}")
    weights = attributes.get("weights", "counts")
    if weights not in ("counts", "flux"):
        raise FormatError(f"{name}: weights must be 'counts' or 'flux', got {weights!r}")
    declared = {"locations": ragged.get("locations"), "times": attributes.get("times")}
    siblings = {kind: sibling for kind, sibling in declared.items() if sibling is not None}
    for kind, sibling in siblings.items():
        if not isinstance(sibling, str) or not sibling.strip(".") or "/" in sibling:
            raise FormatError(f"{name}: {kind} must name an array beside it, got {sibling!r}")
    dtype, datum = _dtype(element.get("dtype"), name), attributes.get("vertical_datum")
    datum, meaning = datum if isinstance(datum, str) else None, Meaning.parse(attributes, name)
    return Element(dtype, tuple(shape[1:]), weights, siblings, datum, meaning)


def check_sibling(kind: str, element: Element, attributes: Mapping[str, Any], name: str) -> None:
    """Refuse an array that cannot be a field's ``"locations"`` or ``"times"``."""
    if element.dtype != "<u8" or element.inner:
        raise FormatError(f"{name}: {kind} must be uint64 rows of shape [-1], not {element}")
    key, spec, grammar, required = _DECLARATIONS[kind]
    found = attributes.get(key)
    if found is None and not required:
        return
    wanted = {"spec": spec, "shape": "per-centroid", "grammar": grammar}
    if not isinstance(found, dict) or any(found.get(part) != wanted[part] for part in wanted):
        raise FormatError(f"{name}: the attribute {key} must be {wanted}, got {found!r}")
