"""Where the ground is under each cell: found, classified, given, or a low percentile."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from leafcube import _checks
from leafcube.analysis.measures.surfaces import Surface, outside_surface
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Floats

FINDERS = ("auto", "waveform", "photons")
DIGESTS = ("counts", "flux")
"""What a t-digest field holds."""
HALO = 100.0


def percentile(name: str, value: Any) -> float:
    number = _checks.finite(name, value)
    if not 0 <= number <= 100:
        raise ValueError(f"{name} must be in 0..100, got {value!r}")
    return number


def _finder(name: str, weights: str) -> str:
    return name if name != "auto" else "waveform" if weights == "flux" else "photons"


@dataclass(frozen=True, slots=True)
class Ground:
    """The ground arguments, checked. Without a surface, finder or field it is the percentile."""

    percentile: float
    surface: Surface | None
    finder: str | None = None
    field: str | None = None

    @classmethod
    def checked(
        cls,
        ground_percentile: Any,
        ground: Any,
        order: int,
        latitude: str,
        *,
        weights: str | None = None,
        fields: Mapping[str, str] | None = None,
    ) -> Self:
        """Check ``ground=`` for cells of ``order``.

        ``weights`` settles ``"auto"`` now; without it each batch does. ``fields`` says what each
        of the hive's arrays holds: ``"counts"``, ``"flux"`` or ``"dense"``.
        """
        low = percentile("ground_percentile", ground_percentile)
        if ground is None:
            return cls(low, None)
        if isinstance(ground, str):
            if ground in FINDERS:
                return cls(low, None, _finder(ground, weights) if weights else ground)
            usable = [name for name, kind in (fields or {}).items() if kind in DIGESTS]
            if ground in usable:
                return cls(low, None, None, ground)
            if not (set(ground) & set("./:\\") or Path(ground).exists()):
                raise ValueError(
                    f"ground must be one of {', '.join(map(repr, [*FINDERS, *usable]))}, or a "
                    f"surface such as the path of a GeoTIFF, got {ground!r}"
                )
        return cls(low, outside_surface(ground, order, latitude))

    @property
    def is_percentile(self) -> bool:
        return self.surface is None and self.finder is None and self.field is None

    @property
    def needs(self) -> Needs:
        if self.field is not None:
            return Needs(HALO, (self.field,))
        return Needs(HALO if self.finder in ("auto", "photons") else 0)

    def __str__(self) -> str:
        if self.finder is not None:
            return f"found by the {self.finder} method"
        if self.field is not None:
            return f"from the field {self.field}"
        if self.surface is None:
            return f"percentile {self.percentile:g} of each cell's heights"
        if callable(self.surface):
            return "an outside surface at each cell's centre"
        return f"the constant height {self.surface:g}"

    def under(self, batch: Batch) -> Floats:
        """Return the ground's height in each cell; NaN where there is none."""
        if self.field is not None:
            classified, heights = batch.fields[self.field], np.full(len(batch), np.nan)
            _, own, theirs = np.intersect1d(batch.cells, classified.cells, return_indices=True)
            heights[own] = classified.quantiles([0.5], clamp=True)[0, theirs]
            return heights
        if self.surface is None:
            return rules.quantiles(batch.digests, self.percentile / 100, batch.weights).ravel()
        if not callable(self.surface):
            return np.full(len(batch), self.surface)
        given = self.surface(*batch.lonlat())
        heights = np.ma.filled(np.ma.asarray(given, np.float64), np.nan)
        if heights.shape not in ((), (len(batch),)):
            raise ValueError(
                f"ground(lon, lat) must give one height for each of {len(batch)} positions, "
                f"got shape {heights.shape}"
            )
        return np.where(np.isfinite(heights), heights, np.full(len(batch), np.nan))
