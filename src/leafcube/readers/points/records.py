"""Products with a row for each segment or shot: one variable of each row becomes a point."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from leafcube.readers.points import Points, hdf5
from leafcube.readers.points.area import Mask, is_placed
from leafcube.readers.points.chunks import Hdf5File, text_attribute
from leafcube.readers.points.granule import Arrays, Check, Granule, Piece, apply_checks, cloud_check
from leafcube.readers.points.hdf5 import Beam
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.readers.points.source import Input, Values

GEDI_FILL = -9999

_SPELLINGS = {"meters": "m", "metres": "m", "Mg / ha": "Mg/ha", "-": "1", "": None}
_ELEVATION = re.compile(r"elev_.*|elevation_(bin0|lastbin)|.*_abs|dem_h|h_li|h_te_(?!s|unc|rh).*")
"""The variables that are heights above the ellipsoid."""


class Records(Granule):
    """Without ``value=`` it gives the product's usual variable, if it has one."""

    positions: ClassVar[tuple[str, str]]
    groups: ClassVar[Sequence[str]]
    """Where under a beam a variable is looked for."""
    units: ClassVar[Mapping[str, str]] = {}
    """Those of well-known variables, as subsets lose their attributes."""
    heights: ClassVar[str | None] = None
    """The path of its heights, if that is what it gives by default."""
    usual_value: ClassVar[str | None] = None
    surface_and_dem: ClassVar[tuple[str, str] | None] = None
    """The two heights whose difference tells cloud."""

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        name, self.scale = options.value or self.usual_value, 1.0
        if name is not None:
            self.variable = self._find(name)
        elif self.heights is not None:
            self.variable = self.heights
        else:
            usual = ", ".join(self.units)
            raise UsageError(f"it is {file.kind}; name its variable with value=, such as {usual}")
        self.required = self.positions
        flags = (name for check in self._checks() for name in check.names)
        self.optional = [self.variable, *flags, *(self.surface_and_dem or ())]

    def _find(self, name: str) -> str:
        """Return the path of a variable, and note what it holds."""
        paths, short = [f"{group}{name}" for group in (*self.groups, "")], name.rpartition("/")[2]
        with Hdf5File(self.file) as granule:
            beams = hdf5.open_beams(granule, self.beam_names, [*paths, self.positions[0]])
            path, column = next(
                ((p, beam.columns[p]) for beam in beams for p in paths if p in beam),
                (paths[0], None),
            )
            stated = "" if column is None else text_attribute(column.dataset, "units")
        if column is None and any(len(beam.columns.get(self.positions[0], ())) for beam in beams):
            raise UsageError(
                f"it has no variable {name!r}; the usual ones are {', '.join(self.units)}"
            )
        units = self.units.get(short) or _SPELLINGS.get(stated, stated)
        if units == "cm":
            units, self.scale = "m", 0.01
        if _ELEVATION.fullmatch(short):
            units = "m"
        else:
            self.datum = None
        self.values = Values(short, units)
        return path

    def _checks(self) -> list[Check]:
        """Return the filters by the product's flags."""
        return []

    def _load(self, beam: Beam, piece: Piece) -> Arrays:
        beam.column(self.variable, self._rows(beam))
        return beam.read(self._parts(beam, piece, [*self.required, self.time, *self.optional]))

    def _kept(self, arrays: Arrays, is_known: Mask) -> Mask:
        """Tell the rows that lie in the area and pass the filters."""
        lon, lat = (arrays[path] for path in self.required[:2])
        kept = self._held(lon, lat, arrays)
        self.tally.apply(kept, is_placed(lon, lat) & is_known, "fill values", "", few=0)
        checks = self._checks()
        if self.surface_and_dem is not None and not self.options.keep_cloud:
            surface, dem = self.surface_and_dem
            if surface in arrays:
                checks.append(cloud_check([dem], arrays[surface]))
            else:
                self.tally.remark(f"it has no {surface.rpartition('/')[2]} to tell cloud by")
        apply_checks(self.tally, kept, checks, arrays)
        return kept

    def _points(self, beam: Beam, piece: Piece, arrays: Arrays) -> Iterator[Points]:
        lon, lat = (arrays[path] for path in self.required[:2])
        stored: NDArray[Any] = arrays[self.variable]
        is_known = np.isfinite(stored) & (stored != GEDI_FILL)
        for fill in beam.column(self.variable).fills:
            is_known &= stored != fill
        kept = self._kept(arrays, is_known)
        z = stored[kept] * self.scale
        yield Points(lon[kept], lat[kept], z, times=self._times(arrays, kept))
