"""Where the ground is under each cell: found, classified, given, or a low percentile."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from leafcube import _checks
from leafcube.analysis.ground import classified, photons, waveforms
from leafcube.analysis.ground.sites import Found
from leafcube.geo.surface import Surface, outside_surface
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Floats

FINDERS = ("auto", "waveform", "photons")
_USABLE = ("counts", "flux", "dense")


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
    needs: Needs = Needs()  # noqa: RUF009 (it is frozen)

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
        datums: Iterable[str | None] = (),
    ) -> Self:
        """Check ``ground=`` for cells of ``order``.

        ``weights`` settles ``"auto"`` now; without it each batch does. ``fields`` says what each
        of the hive's arrays holds: ``"counts"``, ``"flux"`` or ``"dense"``. A surface is held to
        the vertical ``datums`` of the fields that it goes under.
        """
        low = percentile("ground_percentile", ground_percentile)
        if ground is None:
            return cls(low, None)
        if isinstance(ground, str):
            if ground in FINDERS:
                finder = _finder(ground, weights) if weights else ground
                halo = 0 if finder == "waveform" else photons.ground_halo(order)
                return cls(low, None, finder, None, Needs(halo))
            usable = {name: kind for name, kind in (fields or {}).items() if kind in _USABLE}
            if usable.get(ground) == "dense":
                return cls(low, None, None, ground, Needs(dense=(ground,)))
            if ground in usable:
                return cls(low, None, None, ground, Needs(classified.halo(order), (ground,)))
            if not (set(ground) & set("./:\\") or Path(ground).exists()):
                raise ValueError(
                    f"ground must be one of {', '.join(map(repr, [*FINDERS, *usable]))}, or a "
                    f"surface such as the path of a GeoTIFF, got {ground!r}"
                )
        return cls(low, outside_surface(ground, order, latitude, datums))

    @property
    def is_percentile(self) -> bool:
        return self.surface is None and self.finder is None and self.field is None

    def finder_for(self, weights: str) -> str | None:
        return self.finder and _finder(self.finder, weights)

    def __str__(self) -> str:
        if self.finder is not None:
            return f"found by the {self.finder.replace('auto', 'waveform or photons')} method"
        if self.field is not None:
            return f"from the field {self.field}"
        if self.surface is None:
            return f"percentile {self.percentile:g} of each cell's heights"
        if callable(self.surface):
            return "an outside surface at each cell's centre"
        return f"the constant height {self.surface:g}"

    def under(self, batch: Batch) -> Floats:
        """Return the ground's height in each cell; NaN where there is none."""
        return self.found(batch).height

    def found(self, batch: Batch) -> Found:
        if not len(batch):
            return Found.given(np.empty(0))
        if self.finder_for(batch.weights) == "waveform":
            return waveforms.analysed(batch)[0]
        if self.finder is not None:
            return photons.Photons(batch).ground()
        if self.field in self.needs.fields:
            return classified.ground(batch, self.field)
        return Found.given(self._given(batch))

    def _given(self, batch: Batch) -> Floats:
        if self.field is not None:
            stored = batch.dense[self.field].astype(np.float64)
            return np.where(np.isfinite(stored), stored, np.nan)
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
