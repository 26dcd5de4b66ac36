"""From the files that a user names to one `PointSource` for each, told apart by content."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from leafcube import pool
from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.readers.points import chunks, gedi, hdf5, las, locations, parquet
from leafcube.readers.points.atl03 import Atl03
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.readers.points.segments import Atl06, Atl08
from leafcube.readers.points.source import Input, PointSource, naming
from leafcube.readers.points.table import Table
from leafcube.readers.points.waveforms import GediL1b
from leafcube.store.inputs import Scratch

SOURCES: dict[str, type[PointSource]] = {
    "ATL03": Atl03,
    "ATL06": Atl06,
    "ATL08": Atl08,
    "GEDI L1B": GediL1b,
    "GEDI L2A": gedi.GediL2a,
    "GEDI L2B": gedi.GediL2b,
    "GEDI L4A": gedi.GediL4a,
    "LAS": las.Las,
    "Parquet": parquet.Parquet,
    "CSV": Table,
}

_ZIP, _WORKBOOK = "zip", "workbook"
_SIGNATURES = {
    chunks.SIGNATURE: "HDF5",
    las.SIGNATURE: "LAS",
    parquet.SIGNATURE: "Parquet",
    b"PK\x03\x04": _ZIP,
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".xyz")
_NO_TABLE = (
    "this is a workbook, or an archive that is damaged or has no file of points; "
    "save its points as CSV"
)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


def _container(start: bytes) -> str:
    return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), "CSV")


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Choose an archive's lidar and Parquet files; failing those, its tables."""
    clouds, tables = [], []
    for member in archive.infolist():
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith("._"):
            with archive.open(member) as file:
                kind = _container(file.read(8))
            if kind == _ZIP and member.filename.lower().endswith(".zip"):
                raise FormatError(f"it holds another archive, {member.filename}; unpack it first")
            if kind in ("HDF5", "LAS", "Parquet"):
                clouds.append(member)
            elif member.filename.lower().endswith(_TABLE_SUFFIXES):
                tables.append(member)
    if not clouds and not tables:
        raise FormatError(_NO_TABLE)
    return clouds or tables


def _unpacked(file: Input, scratch: Scratch) -> Iterator[Input]:
    """Copy an archive's files of points, since their readers seek about."""
    with naming(file.name, *_ZIP_DAMAGE), file.open() as stream:
        if not zipfile.is_zipfile(stream):
            raise FormatError(_NO_TABLE)
        with zipfile.ZipFile(stream) as archive:
            members = _members(archive)
            scratch.require_room(sum(member.file_size for member in members))
            for member in members:
                with archive.open(member) as content:
                    name = f"{file.name}/{member.filename}"
                    yield Input(name, scratch.keep(content, name))
            others = set(archive.namelist()) - {member.filename for member in members}
    tables = sorted(
        n for n in others if n.lower().endswith(_TABLE_SUFFIXES) and "/._" not in f"/{n}"
    )
    if tables:
        warn(f"{file.name}: passed over {', '.join(tables)}; unpack a table to ingest it")


def _recognised(file: Input) -> Input:
    with naming(file.name, *hdf5.DAMAGE):
        try:
            start = chunks.first_bytes(file)
        except PermissionError as error:
            if not locations.EARTHDATA.match(file.name):
                raise
            raise PermissionError(
                f"{error}; call earthaccess.login(), or set EARTHDATA_TOKEN to a current token"
            ) from None
        if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise FormatError("this is a web page, not a file of points; does it ask for a login?")
        if (kind := _container(start)) != "HDF5":
            return replace(file, kind=kind)
        kind, version = hdf5.identify(file)
        return replace(file, kind=kind, version=version)


def recognise(files: Sequence[Input], scratch: Scratch) -> list[Input]:
    """Return the files, or those that they hold, with their kinds."""
    waits = any(file.stored.waits for file in files)
    found: list[Input] = []
    for file in pool.each(_recognised, files, threads=1, waits=waits):
        found += map(_recognised, list(_unpacked(file, scratch))) if file.kind == _ZIP else [file]
    if book := next((file for file in found if file.kind in (_ZIP, _WORKBOOK)), None):
        raise FormatError(f"{book.name}: {_NO_TABLE}")
    return found


def kinds_of_points(files: Sequence[Input], options: ReadOptions) -> list[str]:
    """Return the kinds of file that give the points. The others add to those, or are unused."""
    present = {file.kind for file in files}
    kinds = [kind for kind in SOURCES if kind in present]
    companions = {SOURCES[kind].companion for kind in kinds if options.value is None}
    kinds = [kind for kind in kinds if kind not in companions]
    # A pattern often catches all of an orbit's products. The one with waveforms then counts.
    if options.value is None and (lowest := {"GEDI L1B", "GEDI L2A"}.intersection(kinds)):
        for file in files:
            if file.kind.startswith("GEDI") and file.kind not in lowest | companions:
                warn(f"{file.name} is passed over; ingest {file.kind} in a call of its own")
                present.discard(file.kind)
    for file in files:
        if file.kind in present and file.kind not in SOURCES:
            raise UsageError(
                f"{file.name} is {file.kind}, and ingest reads only {', '.join(SOURCES)}"
            )
    return [kind for kind in kinds if kind in present]


def _check_options(kinds: Sequence[str], options: ReadOptions) -> None:
    for name in options.given():
        takers = [kind for kind, source in SOURCES.items() if name in source.takes]
        if takers and not set(takers) & set(kinds):
            raise UsageError(f"{name}= is for {', '.join(takers)}, and no input is one")
    for name in {"weights", "value"}.intersection(options.given()):
        if others := [kind for kind in kinds if name not in SOURCES[kind].takes]:
            raise UsageError(f"{name}= names a column, and {others[0]} has none to choose")


def _check_alike(sources: Sequence[PointSource]) -> None:
    def held(source: PointSource) -> str:
        if source.values is not None:
            return f"values of {source.values.name}"
        return f"{source.file.kind}'s waveforms" if source.is_waveform else "points"

    for other in sources:
        if held(other) != held(sources[0]):
            raise UsageError(
                f"{held(sources[0])} and {held(other)} cannot share a field; ingest them apart"
            )


def open_sources(
    files: Sequence[Input], kinds: Sequence[str], options: ReadOptions
) -> list[PointSource]:
    """Return the source of each file of those ``kinds``, in order, joined to its companions."""
    _check_options(kinds, options)
    opened: dict[Input, PointSource] = {}
    for kind in kinds:
        own = [file for file in files if file.kind == kind]
        companions = [file for file in files if file.kind == SOURCES[kind].companion]
        opened |= zip(own, SOURCES[kind].open_all(own, companions, options), strict=True)
    _check_alike(sources := [opened[file] for file in files if file in opened])
    return sources
