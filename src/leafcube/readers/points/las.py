"""Airborne point clouds in LAS and LAZ, through laspy."""

import datetime
import multiprocessing
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.errors import FormatError
from leafcube.geo import vertical
from leafcube.geo.crs import height_unit
from leafcube.geo.units import METRES, unit_name
from leafcube.readers.hive.area import Bounds
from leafcube.readers.points import Points, clocks, copc, las_checks, las_crs, laz
from leafcube.readers.points.options import ReadOptions, class_codes
from leafcube.readers.points.projection import Projection, in_metres, parse_crs
from leafcube.readers.points.source import BATCH_POINTS, Input, PointSource

SIGNATURE = b"LASF"
NOISE, _OVERLAP = (7, 18), 12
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
    "overlap": (_OVERLAP,),
    "user-defined": range(64, 256),
}

_BATCH_BYTES = 64 * 2**20
_USUAL_OFFSET = 10**9


def _layers() -> Any:
    """Return the parts of a point that are worth decompressing."""
    layers = _checks.optional_module("laspy", "las", "Reading LAS and LAZ").DecompressionSelection
    return layers.base() | layers.Z | layers.CLASSIFICATION | layers.FLAGS | layers.GPS_TIME


class Las(PointSource):
    takes = ("classes", "keep_flagged", "crs", "z_unit", "vertical_datum", "date")

    def __init__(self, file: Input, options: ReadOptions) -> None:
        super().__init__(file, options)
        self.codes = class_codes(options.classes, CLASSES, "LAS")
        with file.open() as opened:
            header = self._reader(opened).header
        own = las_crs.declared(header, needs_crs=options.crs is None)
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

    @property
    def _is_serial(self) -> bool:
        """lazrs's threads do not survive a fork, and it would wait for them for ever."""
        return self.options.threads == 1 or multiprocessing.parent_process() is not None

    def _reader(self, file: IO[bytes], *, is_serial: bool = True) -> Any:
        laspy = _checks.optional_module("laspy", "las", "Reading LAS and LAZ")
        las_checks.check_record_counts(file, self.file.size)
        file.seek(0)
        backend = laspy.LazBackend.Lazrs if is_serial else None
        with las_checks.decoding("its LAS header is damaged"):
            return laspy.open(
                file, closefd=False, laz_backend=backend, decompression_selection=_layers()
            )

    def _skips(self, box: Bounds | None, count: int) -> bool:
        """Tell whether a box in x and y misses the area. If so, its points are counted."""
        degrees = box and self.projection.box_in_degrees(box)
        if self.area is None or degrees is None or self.area.meets(degrees):
            return False
        self.tally.skip(count, degrees)
        return True

    def _records_near_area(self, file: IO[bytes], header: Any) -> Iterator[Any]:
        if self.area is None or not header.point_count:
            yield from self._records(file, header)
        elif self._skips(las_checks.extent(file, header), header.point_count):
            return
        elif (nodes := copc.nodes_of(header, self.file.size)) is None:
            yield from self._records(file, header)
        else:
            sized = zip(copc.squares(header, nodes), nodes["count"].tolist(), strict=True)
            for run in copc.runs(nodes[[not self._skips(*node) for node in sized]], BATCH_POINTS):
                with las_checks.decoding("a node of its octree is damaged"):
                    records = copc.read_nodes(
                        file, header, run, _layers(), is_serial=self._is_serial
                    )
                yield records

    def _records(self, file: IO[bytes], header: Any) -> Iterator[Any]:
        can_share = header.are_points_compressed and laz.check_chunks(
            file, self.file.stored, header
        )
        reader, done = self._reader(file, is_serial=self._is_serial or not can_share), 0
        step = min(BATCH_POINTS, _BATCH_BYTES // header.point_format.size)
        while done < header.point_count:
            short = f"it is cut short or damaged: its header promises {header.point_count:,} points"
            with las_checks.decoding(short):
                records = reader.read_points(step)
            if len(records) < min(step, header.point_count - done):
                raise FormatError(f"{short}, and it holds {done + len(records):,}")
            done += len(records)
            yield records

    def _read(self) -> Iterator[Points]:
        with self.file.open() as file:
            header = self._reader(file).header
            is_timed = self.reads_times and "gps_time" in header.point_format.dimension_names
            for records in self._records_near_area(file, header):
                z_unit = self.z_unit or self.projection.unit
                over = f" over {self.datum}" if self.datum else ", of unknown datum"
                self.tally.remark(f"{self.projection}; heights in {unit_name(z_unit)}{over}")
                kept = self._kept(records)
                x, y, z = (np.asarray(records[axis])[kept] for axis in "xyz")
                times = self._times(header, records["gps_time"][kept]) if is_timed else None
                z = in_metres(z, z_unit, self.options.is_fill)
                yield Points(*self.projection.to_degrees(x, y), z, times=times)

    def _times(self, header: Any, seconds: NDArray[np.float64]) -> clocks.Times | None:
        """Writers get the header's bit for adjusted times wrong both ways, so the values decide."""
        encoding, offset = header.global_encoding, _USUAL_OFFSET
        if header.version.minor >= 5 and encoding.gps_time_offset:
            offset, is_dated = header.gps_time_offset * 10**6, np.abs(seconds) > 0
        else:  # a flight that runs past the week's end may go on counting
            is_dated = np.abs(seconds) > clocks.WEEK_SECONDS + 86400
        if not is_dated.any():
            if seconds.any():
                self.tally.remark("no times, as they are seconds of a week that it does not name")
            return None
        times = clocks.from_gps(np.where(is_dated, seconds, np.nan), offset)
        is_impossible, made = is_dated & np.isnat(times), header.creation_date
        if not encoding.gps_time_type and made is not None and made.year >= 1993:
            is_impossible |= times.astype("datetime64[D]") > np.datetime64(
                made + datetime.timedelta(1)
            )
        if not is_impossible.any():
            return times
        problem = f"the GPS time {seconds[is_impossible.argmax()]} gives no possible date"
        if encoding.gps_time_type:
            raise FormatError(f"{problem}; give the survey's with date=, or times=False")
        self.tally.remark(f"no times, as {problem}")
        return None

    def _kept(self, records: Any) -> Any:
        tally, classes = self.tally, np.asarray(records["classification"])
        kept = tally.start(classes.size)
        if self.codes:
            chosen = np.isin(np.arange(256), self.codes)[classes]
            # From point format 6 on, overlap is a flag, and such a point keeps its own class.
            if _OVERLAP in self.codes and records.point_format.id >= 6:
                chosen |= np.asarray(records["overlap"]) != 0
            tally.apply(kept, chosen, "of another class", "classes=", few=0.005)
        if not self.options.keep_flagged:
            if not self.codes:
                is_noise = (classes == NOISE[0]) | (classes == NOISE[1])
                tally.apply(kept, ~is_noise, "noise", "keep_flagged=True")
            tally.apply(kept, np.asarray(records["withheld"]) == 0, "withheld", "keep_flagged=True")
        return slice(None) if kept.all() else kept
