"""From the paths that a user names to one `PointSource` for each file, told apart by content."""

import glob
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from leafcube._warnings import warn
from leafcube.errors import FormatError
from leafcube.readers.points import hdf5, las, parquet
from leafcube.readers.points.atl03 import Atl03
from leafcube.readers.points.atl06 import Atl06
from leafcube.readers.points.gedi import GediL1b
from leafcube.readers.points.options import ReadOptions, UsageError
from leafcube.readers.points.source import Input, PointSource, naming
from leafcube.readers.points.table import Table

PathLike = str | os.PathLike[str]

SOURCES: dict[str, type[PointSource]] = {
    "ATL03": Atl03,
    "ATL06": Atl06,
    "GEDI L1B": GediL1b,
    "LAS": las.Las,
    "Parquet": parquet.Parquet,
    "CSV": Table,
}

_ZIP, _WORKBOOK = "zip", "workbook"
_SIGNATURES = {
    hdf5.SIGNATURE: "HDF5",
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


def _container(file: IO[bytes]) -> str:
    start = file.read(8)
    return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), "CSV")


def _paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the files named. A pattern is expanded, as only some shells do it."""
    paths: list[Path] = []
    for item in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if not isinstance(item, str | os.PathLike):
            raise TypeError(f"paths must be paths of files, got {type(item).__name__}")
        if re.match(r"\w{2,}://", os.fspath(item)):
            raise UsageError(f"{item}: inputs are local files; download it first")
        path = Path(item).expanduser()
        found = [path] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not found:
            raise FileNotFoundError(f"{item} does not exist")
        paths += map(Path, found)
    if not paths:
        raise UsageError("there are no inputs")
    if folder := next((path for path in paths if path.is_dir()), None):
        raise IsADirectoryError(f"{folder} is a directory; name its files, as in {folder / '*'}")
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("an input is named twice, and its points would count twice")
    return paths


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Choose an archive's lidar and Parquet files; failing those, its tables."""
    clouds, tables = [], []
    for member in archive.infolist():
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith("._"):
            with archive.open(member) as file:
                kind = _container(file)
            if kind == _ZIP and member.filename.lower().endswith(".zip"):
                raise FormatError(f"it holds another archive, {member.filename}; unpack it first")
            if kind in ("HDF5", "LAS", "Parquet"):
                clouds.append(member)
            elif member.filename.lower().endswith(_TABLE_SUFFIXES):
                tables.append(member)
    if not clouds and not tables:
        raise FormatError(_NO_TABLE)
    return clouds or tables


def _unpacked(path: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    """Copy an archive's files of points into ``folder``, since their readers seek about."""
    if not zipfile.is_zipfile(path):
        raise FormatError(_NO_TABLE)
    with zipfile.ZipFile(path) as archive:
        members = _members(archive)
        size = sum(member.file_size for member in members)
        if size > shutil.disk_usage(folder.parent).free:
            raise OSError(f"no room to unpack {size:,} bytes in {folder.parent}; set TMPDIR")
        for number, member in enumerate(members):
            yield f"{path}/{member.filename}", Path(archive.extract(member, folder / str(number)))
        others = {m.filename for m in archive.infolist()} - {m.filename for m in members}
        if tables := sorted(
            n for n in others if n.lower().endswith(_TABLE_SUFFIXES) and "/._" not in f"/{n}"
        ):
            warn(f"{path}: passed over {', '.join(tables)}; unpack a table to ingest it")


def _recognised(name: str, path: Path) -> Input:
    with naming(name, *hdf5.DAMAGE), path.open("rb") as file:
        kind = _container(file)
        if kind in (_ZIP, _WORKBOOK):
            raise FormatError(_NO_TABLE)
        return Input(name, path, hdf5.product(path) if kind == "HDF5" else kind)


def recognise(paths: PathLike | Iterable[PathLike], scratch: Path) -> list[Input]:
    """Return the files that ``paths`` name or hold. Archives are unpacked in ``scratch``."""
    files = []
    for number, path in enumerate(_paths(paths)):
        with naming(str(path), *_ZIP_DAMAGE), path.open("rb") as file:
            is_archive = _container(file) == _ZIP
            held = (
                list(_unpacked(path, scratch / str(number))) if is_archive else [(str(path), path)]
            )
        files += [_recognised(*named) for named in held]
    return files


def _check_products(files: Sequence[Input]) -> None:
    kinds = {file.kind for file in files}
    hosts = {source.companion: kind for kind, source in SOURCES.items()}
    for file in files:
        if file.kind in SOURCES or hosts.get(file.kind) in kinds:
            continue
        if file.kind == "ATL08":
            need = "classes but no photons' positions; give the ATL03 granule of that pass with it"
        elif file.kind == "GEDI L2A":
            need = "no waveforms; give the L1B granule (GEDI01_B) of that orbit with it"
        elif file.kind.startswith("GEDI") and "GEDI L1B" in kinds:
            warn(f"{file.name} is passed over: ingest uses GEDI L1B and L2A, not {file.kind}")
            continue
        elif file.kind.startswith("GEDI"):
            need = "no waveforms; give the L1B granule (GEDI01_B) of that orbit, and its L2A"
        else:
            need = "nothing that ingest reads; of ICESat-2 it takes ATL03, with ATL08, and ATL06"
        raise UsageError(f"{file.name} is {file.kind}, which holds {need}")


def _check_options(kinds: Sequence[str], options: ReadOptions) -> None:
    for name in options.given():
        takers = [kind for kind, source in SOURCES.items() if name in source.takes]
        if takers and not set(takers) & set(kinds):
            raise UsageError(f"{name}= is for {' and '.join(takers)}, and no input is one")
    if options.weights and (others := [k for k in kinds if "weights" not in SOURCES[k].takes]):
        raise UsageError(f"weights= is for tables alone, and {others[0]} has no such column")
    if len({SOURCES[kind].is_waveform for kind in kinds}) > 1:
        raise UsageError("GEDI's waveforms and points cannot share a field; ingest them apart")


def open_sources(files: Sequence[Input], options: ReadOptions) -> list[PointSource]:
    """Return the source of each file that holds points, in order, joined to its companions."""
    _check_products(files)
    kinds = [kind for kind in SOURCES if any(file.kind == kind for file in files)]
    _check_options(kinds, options)
    sources: dict[Input, PointSource] = {}
    for kind in kinds:
        own = [file for file in files if file.kind == kind]
        companions = [file for file in files if file.kind == SOURCES[kind].companion]
        sources |= zip(own, SOURCES[kind].open_all(own, companions, options), strict=True)
    return [sources[file] for file in files if file in sources]
