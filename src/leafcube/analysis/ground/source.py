"""``ground=``: where the ground under each cell comes from. Every method reads it here."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from leafcube.analysis.ground import classified, photons, waveforms
from leafcube.analysis.ground.sites import Found
from leafcube.cells import cell_size
from leafcube.geo.surface import Heights, heights_of
from leafcube.readers.hive.batch import Batch, Needs
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.schema import Field
from leafcube.tdigest import rules
from leafcube.tdigest.batch import Floats

FINDERS = ("auto", "waveform", "photons")
PERCENT = r"100(?:\.0+)?|\d\d?(?:\.\d+)?"
"""A percentile as a name spells it, as in ``p5`` or ``rh99.5``."""


def described(scan: Scan) -> list[Field]:
    """Return a scan's digest fields, unless the hive has no leaf to describe them."""
    schema = scan.catalog.schema
    return [schema.field(path) for path in scan.fields if schema.weights_of([path])]


def surface_under(scan: Scan, surface: Any, name: str) -> Heights:
    """Check the outside surface of the argument ``name``, in the datum of a scan's heights."""
    return heights_of(surface, scan.datum, name, scan.order, scan.latitude)


@dataclass(frozen=True, slots=True)
class Ground:
    """A finder, a field, a percentile or an outside surface, for cells of ``order``."""

    order: int
    weights: str
    finder: str | None = None
    field: str | None = None
    percentile: float | None = None
    surface: Heights | None = None
    of_shots: bool = False
    """The field holds the ground of each of the same shots."""
    needs: Needs = Needs()  # noqa: RUF009 (it is frozen)

    @classmethod
    def checked(cls, ground: Any, scan: Scan) -> Self:
        """Check ``ground=`` under the fields of a scan. None is ``"auto"``."""
        base, ground = cls(scan.order, scan.weights), "auto" if ground is None else ground
        if isinstance(ground, str):
            if ground == "auto":
                own = {field.ground for field in described(scan)}
                finder = "waveform" if scan.weights == "flux" else "photons"
                ground = (own.pop() if len(own) == 1 else None) or finder
            if ground in FINDERS:
                halo = 0 if ground == "waveform" else photons.halo(scan.order)
                return replace(base, finder=ground, needs=Needs(halo))
            fields = scan.catalog.schema.fields
            usable = {name: field.kind for name, field in fields.items() if field.kind != "other"}
            if usable.get(ground) == "dense":
                return replace(base, field=ground, needs=Needs(dense=(ground,)))
            if ground in usable and fields[ground].whole_shots:
                return replace(base, field=ground, of_shots=True, needs=Needs(fields=(ground,)))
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
        return replace(base, surface=surface_under(scan, ground, "ground"))

    def __str__(self) -> str:
        if self.finder is not None:
            return f"found by the {self.finder} method"
        if self.field is not None:
            return f"from the field {self.field}"
        if self.percentile is not None:
            return f"percentile {self.percentile:g} of each cell's heights"
        return f"an outside surface ({self.surface and self.surface.description}) at cells' centres"

    def heights(self, batch: Batch) -> Floats:
        """Return the ground's height in each cell; NaN where there is none."""
        if self.surface is not None and len(batch):
            return self.surface(*batch.lonlat())
        return self.found(batch).height

    def found(self, batch: Batch) -> Found:
        """Return those heights with their errors, and the relief within each cell."""
        if not len(batch):
            return Found.given(np.empty(0))
        if self.finder == "waveform":
            return waveforms.analysed(batch)[0]
        if self.finder is not None:
            return photons.Photons(batch).ground()
        if self.surface is not None:
            heights, slopes = self.surface.with_slopes(*batch.lonlat(), cell_size(batch.order))
            return Found.sloping(heights, np.full(len(batch), np.nan), slopes, batch.order)
        if self.field is None:
            fraction = (self.percentile or 0) / 100
            return Found.given(rules.quantiles(batch.digests, fraction, batch.weights).ravel())
        if self.field in self.needs.dense:
            stored = batch.dense[self.field].astype(np.float64)
            return Found.given(np.where(np.isfinite(stored), stored, np.nan))
        return (classified.of_shots if self.of_shots else classified.ground)(batch, self.field)
