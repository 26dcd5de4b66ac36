"""What to take from files of points."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks, times
from leafcube.geo import units, vertical
from leafcube.readers.points.area import Area

ICESAT2_BEAMS = ("gt1l", "gt1r", "gt2l", "gt2r", "gt3l", "gt3r")
GEDI_WEAK_BEAMS = ("BEAM0000", "BEAM0001", "BEAM0010", "BEAM0011")
GEDI_BEAMS = (*GEDI_WEAK_BEAMS, "BEAM0101", "BEAM0110", "BEAM1000", "BEAM1011")
BEAMS = (*ICESAT2_BEAMS, *GEDI_BEAMS, "strong", "weak")
SURFACES = ("land", "ocean", "sea-ice", "land-ice", "inland-water")
"""The columns of ATL03's ``signal_conf_ph``."""
EVERY_PHOTON, LOW_SIGNAL, HIGH_SIGNAL = -2, 2, 4

IsFill = Callable[[NDArray[np.float64]], NDArray[np.bool_]]


class UsageError(ValueError):
    """The options and the inputs do not go together."""


def _words(name: str, given: Any) -> tuple[str, ...]:
    """Return one value, several, or a list with commas, as separate words."""
    if given is None:
        return ()
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    words = [word.strip() for value in values for word in str(value).split(",")]
    if not all(words):
        raise ValueError(f"{name} has an empty value: {given!r}")
    return tuple(words)


def _column(name: str, given: Any) -> str | None:
    if given is None or isinstance(given, str):
        return given
    return str(_checks.integer(name, given, 1))


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    """The readers' share of `leafcube.ingest`'s keywords. None, False and () mean not given."""

    confidence: int | None = None
    surface: Sequence[str] = ()
    beam: Sequence[str] = ()
    classes: Sequence[str] = ()
    keep_echoes: bool = False
    keep_degraded: bool = False
    keep_flagged: bool = False
    clip_sigma: float | Literal["zagg"] | None = None
    sensitivity: float | None = None
    keep_cloud: bool = False
    value: str | None = None
    crs: Any = None
    z_unit: str | None = None
    vertical_datum: str | None = None
    lon: str | None = None
    lat: str | None = None
    z: str | None = None
    weights: str | None = None
    time: str | None = None
    decimal: str | None = None
    date: Any = None
    times: bool | None = None
    """Whether the points' times are required, or not wanted. None takes those that are there."""
    area: Area | None = None
    threads: int | None = None
    is_fill: IsFill = np.isnan
    """Tells the values that the writer drops, which must reach it as they are."""

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "ReadOptions":
        """Check a caller's values, and give each its one spelling."""
        values = {name: value for name, value in given.items() if value is not None}
        for name in values.keys() & {"surface", "beam", "classes"}:
            values[name] = _words(name, values[name])
        for name, allowed in (("surface", SURFACES), ("beam", BEAMS)):
            for word in values.get(name, ()):
                _checks.choice(name, word, allowed)
        for name in values.keys() & {"lon", "lat", "z", "weights", "time", "value"}:
            values[name] = _column(name, values[name])
        if "value" in values and (others := values.keys() & {"z", "z_unit", "vertical_datum"}):
            raise UsageError(f"value= stores no heights, so it does not go with {min(others)}=")
        for name in [name for name in values if name.startswith("keep_") or name == "times"]:
            if values[name] not in (True, False):
                raise TypeError(f"{name} must be True or False, got {values[name]!r}")
            values[name] = bool(values[name])
        if "confidence" in values:
            level = values["confidence"]
            values["confidence"] = _checks.integer("confidence", level, EVERY_PHOTON, HIGH_SIGNAL)
        sigma = values.get("clip_sigma", "zagg")
        if sigma != "zagg" and not (isinstance(sigma, numbers.Real) and 0 <= float(sigma) < 1e6):
            raise ValueError(f"clip_sigma must be 0 or more, or 'zagg', got {sigma!r}")
        if not 0 <= _checks.finite("sensitivity", values.get("sensitivity", 0)) <= 1:
            raise ValueError(f"sensitivity must be in 0..1, got {values['sensitivity']!r}")
        _checks.choice("z_unit", values.get("z_unit", "m"), units.METRES)
        _checks.choice("decimal", values.get("decimal", "."), (".", ","))
        values["vertical_datum"] = vertical.checked(values.get("vertical_datum"))
        if "date" in values:
            values["date"] = times.to_datetime64(times.from_datetime64(values["date"]))
            if values["date"].ndim:
                raise ValueError("date must be one date")
        return cls(**values)

    def given(self) -> list[str]:
        """Return the names of the options that are set."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        unset = [
            n for n, v in values.items() if v is None or v is False or (type(v) is tuple and not v)
        ]
        return [name for name in values if name not in unset]


def class_codes(words: Sequence[str], names: Mapping[str, Sequence[int]], kind: str) -> list[int]:
    """Return the codes of classes that are given by name or by number."""
    codes: list[int] = []
    highest = max(code for group in names.values() for code in group)
    for word in words:
        name = word.lower().replace("_", "-").replace(" ", "-")
        if name in names:
            codes += names[name]
        elif word.isdecimal() and int(word) <= highest:
            codes.append(int(word))
        else:
            raise UsageError(
                f"{kind} has no class {word!r}; give a number up to {highest}, "
                f"or one of {', '.join(names)}"
            )
    return codes
