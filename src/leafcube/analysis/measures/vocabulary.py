"""The names of the metrics. A new metric is one row of the table here."""

import enum
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from leafcube.analysis.ground.source import PERCENT
from leafcube.analysis.measures import (
    ROLE,
    TALLY,
    UNCERTAINTY,
    Variable,
    elevation_variable,
    weight_variable,
)
from leafcube.analysis.measures.stand import CANOPY, LAYER, Fractions, Stand
from leafcube.analysis.summary import PASSES
from leafcube.kernels.foliage import METRES
from leafcube.tdigest.batch import Floats

DEFAULT = ("weight", "ground", "ground_error", "ground_quality", "top", "canopy_height", "cover")
DEFAULT_OF_VALUES = ("weight", "mean", "p25", "p50", "p75")
"""For a field that holds something other than heights, such as biomass."""
TREND = "trend"


class RestsOn(enum.IntEnum):
    """What a metric is worked out from. Each takes those before it."""

    DIGESTS = 0
    GROUND = 1
    SIGNAL = 2
    PROFILE = 3


class Row(NamedTuple):
    variable: Variable
    rests_on: RestsOn
    value: Callable[[Any, Fractions], Floats]
    """Takes a stand, and the fractions of the weight at which heights are wanted.

    A metric of passes has none, since no cell has a value of its own.
    """
    is_pooled: bool = True
    """Whether pooled heights can give it. If not, ``value`` is only ever asked of cells."""
    follows_ground: bool = False
    """Whether it rises metre for metre with the ground."""
    takes_reference: bool = False


def _variable(long_name: str, units: str = "1", highest: float = np.inf, **attrs: str) -> Variable:
    """Describe a metric that is never negative."""
    return Variable({"long_name": long_name, "units": units, **attrs}, limits=(0, highest))


def _count(long_name: str) -> Variable:
    return Variable({"long_name": long_name, "units": "count", ROLE: TALLY}, "sum")


_DIGESTS, _GROUND, _SIGNAL, _PROFILE = RestsOn
_DOUBT: dict[str, Any] = {ROLE: UNCERTAINTY}
_HEIGHT = {"units": "m"}
_NAMED = {
    "weight": Row(_count("weight"), _DIGESTS, lambda s, _: s.batch.digests.totals, False),
    "n_shots": Row(_count("number of waveforms"), _DIGESTS, lambda s, _: s.shots(), False),
    PASSES: Row(
        replace(_count("number of passes"), dtype=np.int64), _DIGESTS, NotImplemented, False
    ),
    "mean": Row(elevation_variable("mean of the heights"), _DIGESTS, lambda s, _: s.mean()),
    "ground": Row(
        elevation_variable("height of the ground"), _GROUND, lambda s, _: s.ground, False, True
    ),
    "dh": Row(
        Variable({"long_name": "height of the ground above the reference"} | _HEIGHT),
        _GROUND,
        lambda s, _: s.difference,
        is_pooled=False,
        follows_ground=True,
        takes_reference=True,
    ),
    TREND: Row(
        Variable({"long_name": "rate of the ground's height", "units": "m yr-1"}, "zone"),
        _GROUND,
        NotImplemented,
        is_pooled=False,
        takes_reference=True,
    ),
    "ground_error": Row(
        _variable("error of the ground", "m", **_DOUBT), _GROUND, lambda s, _: s.found.error, False
    ),
    "ground_quality": Row(
        _variable("trust in the ground", "1", 1, **_DOUBT),
        _GROUND,
        lambda s, _: s.found.quality,
        False,
    ),
    "top": Row(elevation_variable("height of the canopy's top"), _SIGNAL, Stand.tops),
    "canopy_height": Row(
        Variable({"long_name": "canopy height"} | _HEIGHT), _SIGNAL, Stand.relative_heights
    ),
    "cover": Row(_variable("canopy cover", "1", 1), _SIGNAL, lambda s, _: s.cover[:, 0].copy()),
    "pai": Row(
        _variable("plant area index", "m2 m-2"), _SIGNAL, lambda s, _: s.plant_area[0][:, 0].copy()
    ),
    "pavd": Row(
        replace(
            _variable("plant area volume density", "m2 m-3"), axis="layer", length=METRES // LAYER
        ),
        _PROFILE,
        lambda s, _: s.density(),
    ),
    "fhd": Row(_variable("foliage height diversity"), _PROFILE, lambda s, _: s.plant_area[1]),
}
_ROWS = _NAMED | {
    "p": Row(
        elevation_variable("percentile{} of the heights"), _DIGESTS, lambda s, q: s.percentiles(q)
    ),
    "rh": Row(
        Variable({"long_name": "relative height{}"} | _HEIGHT), _SIGNAL, Stand.relative_heights
    ),
}
NAMES = tuple(_NAMED)
_PERCENTILE = re.compile(rf"(p|rh)({PERCENT})", re.ASCII)


def is_metric(name: str) -> bool:
    return name in _NAMED or bool(_PERCENTILE.fullmatch(name))


class Quantity(NamedTuple):
    """What the digests of a scan hold."""

    values: str | None = None
    """The name of what they hold, if it is not heights."""
    units: str | None = "m"
    is_absolute: bool = True
    """They are elevations: not other values, nor heights above the ground or another surface."""
    is_signal: bool = False
    """They hold no noise, and need no smoothing."""
    has_times: bool = False


class Metric(NamedTuple):
    """A row of the table, at some fractions of the weight if it is a height."""

    kind: str
    fractions: Fractions = (CANOPY,)
    axis: str | None = None
    """The dimension along which the fractions are stacked; None for just one."""
    long_name: str | None = None

    @classmethod
    def named(cls, name: str) -> Self:
        match = _PERCENTILE.fullmatch(name)
        return cls(match[1], (float(match[2]) / 100,)) if match else cls(name)

    @property
    def row(self) -> Row:
        return _ROWS[self.kind]

    @property
    def is_percentile(self) -> bool:
        return self.kind in ("p", "rh", "canopy_height", "top")

    def variable(self, weights: str, quantity: Quantity) -> Variable:
        if self.kind == "weight":
            return weight_variable(f"total {weights}", weights)
        own, percent = self.row.variable, "" if self.axis else f" {100 * self.fractions[0]:g}"
        attrs = own.attrs | {"long_name": self.long_name or own.attrs["long_name"].format(percent)}
        if own.is_elevation and not quantity.is_absolute:
            del attrs[ROLE]
        if own.is_elevation and quantity.values:
            words = attrs["long_name"].replace("the heights", "height")
            attrs["long_name"] = words.replace("height", quantity.values)
            del attrs["units"]
            attrs |= {"units": quantity.units} if quantity.units else {}
        own = replace(own, attrs=attrs)
        return replace(own, axis=self.axis, length=len(self.fractions)) if self.axis else own

    def value(self, stand: Stand) -> Floats:
        found = self.row.value(stand, self.fractions)
        return found if self.axis or self.row.variable.axis else found.reshape(-1)
