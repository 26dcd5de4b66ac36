"""``ground=``: where the ground under each cell comes from. Every method reads it here."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from leafcube.analysis.ground import classified, photons, waveforms
from leafcube.analysis.ground.sites import Found
from leafcube.geo.surface import Surface, outside_surface
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.readers.hive.scan import Scan
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Floats

FINDERS = ("auto", "waveform", "photons")
PERCENT = r"100(?:\.0+)?|\d\d?(?:\.\d+)?"
"""A percentile as a name spells it, as in ``p5`` or ``rh99.5``."""


@dataclass(frozen=True, slots=True)
class Ground:
    """A finder, a field, a percentile or an outside surface, for cells of ``order``."""

    order: int
    weights: str
    finder: str | None = None
    field: str | None = None
    percentile: float | None = None
    surface: Surface | None = None
    needs: Needs = Needs()  # noqa: RUF009 (it is frozen)

    @classmethod
    def checked(cls, ground: Any, scan: Scan) -> Self:
        """Check ``ground=`` under the fields of a scan. None is ``"auto"``."""
        base, ground = cls(scan.order, scan.weights), "auto" if ground is None else ground
        if isinstance(ground, str):
            if ground == "auto":
                ground = "waveform" if scan.weights == "flux" else "photons"
            if ground in FINDERS:
                halo = 0 if ground == "waveform" else photons.ground_halo(scan.order)
                return replace(base, finder=ground, needs=Needs(halo))
            fields = scan.catalog.schema.fields
            usable = {name: field.kind for name, field in fields.items() if field.kind != "other"}
            if usable.get(ground) == "dense":
                return replace(base, field=ground, needs=Needs(dense=(ground,)))
            if ground in usable:
                needs = Needs(classified.halo(scan.order), (ground,))
                return replace(base, field=ground, needs=needs)
            if re.fullmatch(f"p({PERCENT})", ground, re.ASCII):
                return replace(base, percentile=float(ground[1:]))
            if not (set(ground) & set("./:\\") or Path(ground).exists()):
                raise ValueError(
                    f"ground must be one of {', '.join(map(repr, [*FINDERS, *usable]))}, a "
                    "percentile such as 'p5', or a surface such as the path of a GeoTIFF, "
                    f"got {ground!r}"
                )
        return replace(
            base, surface=outside_surface(ground, scan.order, scan.latitude, [scan.datum])
        )

    def __str__(self) -> str:
        if self.finder is not None:
            return f"found by the {self.finder} method"
        if self.field is not None:
            return f"from the field {self.field}"
        if self.percentile is not None:
            return f"percentile {self.percentile:g} of each cell's heights"
        if callable(self.surface):
            return "an outside surface at each cell's centre"
        return f"the constant height {self.surface:g}"

    def found(self, batch: Batch) -> Found:
        """Return the ground in each cell; NaN where there is none."""
        if not len(batch):
            return Found.given(np.empty(0))
        if self.finder == "waveform":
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
        if self.percentile is not None:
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
