"""Airborne point clouds in LAS and LAZ, through laspy."""

import multiprocessing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from leafcube import _checks
from leafcube.errors import FormatError
from leafcube.geo import vertical
from leafcube.geo.crs import height_unit
from leafcube.geo.units import METRES, unit_name
from leafcube.readers.points import Points, clocks, las_crs
from leafcube.readers.points.options import ReadOptions, class_codes
from leafcube.readers.points.projection import Projection, in_metres, parse_crs
from leafcube.readers.points.source import BATCH_POINTS, Input, PointSource

SIGNATURE = b"LASF"
NOISE = (7, 18)
CLASSES = {
    "unclassified": (0, 1),
    "ground": (2,),
    "low-vegetation": (3,),
    "medium-vegetation": (4,),
    "high-vegetation": (5,),
    "vegetation": (3, 4, 5),
    "building": (6,),
    "noise": NOISE,
    "water": (9,),
    "overlap": (12,),
    "user-defined": range(64, 256),
}

_BATCH_BYTES = 64 * 2**20


def _check_record_counts(path: Path) -> None:
    """laspy makes as many variable-length records as the header claims, even past the end."""
    with path.open("rb") as file:
        header = file.read(247)
    plain = int.from_bytes(header[100:104], "little")
    extended = int.from_bytes(header[243:247], "little") if header[25:26] >= b"\4" else 0
    if 54 * plain + 60 * extended > path.stat().st_size:
        raise FormatError(f"its LAS header is damaged: it claims {plain + extended:,} records")


class Las(PointSource):
    takes = ("classes", "keep_flagged", "crs", "z_unit", "vertical_datum", "date")

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.codes = class_codes(options.classes, CLASSES, "LAS")
        with self._open() as reader:
            header = reader.header
        own = las_crs.declared(header)
        self.z_unit, self.datum = own.z_unit, own.datum
        if options.crs is not None:
            crs = parse_crs(options.crs)
            self.projection = Projection(crs, file.name, "caller" if own.crs is None else "both")
            self.z_unit = height_unit(crs) or own.z_unit
            self.datum = vertical.of_crs(crs) or own.datum
        elif own.crs is not None:
            self.projection = Projection(own.crs, file.name, "file", own.unit)
        elif header.point_count:
            raise las_crs.missing(header)
        self.z_unit = METRES.get(options.z_unit or "", self.z_unit)
        self.datum = options.vertical_datum or self.datum

    def _open(self) -> Any:
        laspy = _checks.optional_module("laspy", "las", "Reading LAS and LAZ")
        layers = laspy.DecompressionSelection
        needed = layers.base() | layers.Z | layers.CLASSIFICATION | layers.FLAGS | layers.GPS_TIME
        _check_record_counts(self.file.path)
        # lazrs's threads do not survive a fork, and it would wait for them for ever.
        is_serial = self.options.threads == 1 or multiprocessing.parent_process() is not None
        backend = laspy.LazBackend.Lazrs if is_serial else None
        try:
            return laspy.open(self.file.path, laz_backend=backend, decompression_selection=needed)
        except OSError:
            raise
        except Exception as error:  # laspy passes on whatever a bad header provokes
            raise FormatError(f"its LAS header is damaged: {error!r}") from None

    def _records(self, reader: Any) -> Iterator[Any]:
        header, done = reader.header, 0
        if header.are_points_compressed:
            _checks.optional_module("lazrs", "las", "Reading LAZ")
        step = min(BATCH_POINTS, _BATCH_BYTES // header.point_format.size)
        while done < header.point_count:
            short = f"it is cut short or damaged: its header promises {header.point_count:,} points"
            try:
                records = reader.read_points(step)
            except OSError:
                raise
            except Exception as error:
                raise FormatError(f"{short} ({error})") from None
            if len(records) < min(step, header.point_count - done):
                raise FormatError(f"{short}, and it holds {done + len(records):,}")
            done += len(records)
            yield records

    def _read(self) -> Iterator[Points]:
        with self._open() as reader:
            header = reader.header
            # Otherwise they are seconds of a week that the file does not name.
            has_dates = "gps_time" in header.point_format.dimension_names and bool(
                header.global_encoding.gps_time_type
            )
            for records in self._records(reader):
                z_unit = self.z_unit or self.projection.unit
                over = f" over {self.datum}" if self.datum else ", of unknown datum"
                self.tally.remark(f"{self.projection}; heights in {unit_name(z_unit)}{over}")
                kept = self._kept(records)
                x, y, z = (np.asarray(records[axis])[kept] for axis in "xyz")
                times = None
                if has_dates and self.reads_times:
                    times = clocks.from_adjusted_gps(records["gps_time"][kept])
                    times = None if np.isnat(times).all() else times
                z = in_metres(z, z_unit, self.options.is_fill)
                yield Points(*self.projection.to_degrees(x, y), z, times=times)

    def _kept(self, records: Any) -> Any:
        tally, classes = self.tally, np.asarray(records["classification"])
        kept = tally.start(classes.size)
        if self.codes:
            chosen = np.isin(np.arange(256), self.codes)[classes]
            tally.apply(kept, chosen, "of another class", "classes=", few=0.005)
        if not self.options.keep_flagged:
            if not self.codes:
                is_noise = (classes == NOISE[0]) | (classes == NOISE[1])
                tally.apply(kept, ~is_noise, "noise", "keep_flagged=True")
            tally.apply(kept, np.asarray(records["withheld"]) == 0, "withheld", "keep_flagged=True")
        return slice(None) if kept.all() else kept
