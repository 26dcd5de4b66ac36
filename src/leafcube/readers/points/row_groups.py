"""What a Parquet file's metadata says of where its points are."""

import json
from typing import Any, NamedTuple

from leafcube.errors import FormatError
from leafcube.readers.hive.area import Bounds

IN_DEGREES = "OGC:CRS84"

_SIDES = ("xmin", "ymin", "xmax", "ymax")


class GeometryColumn(NamedTuple):
    name: str
    crs: Any
    """None if it is declared unknown."""
    sides: tuple[str, ...]
    """The paths of the columns that bound each row: west, south, east and north."""


def _geoparquet(name: str, described: dict[str, Any]) -> GeometryColumn:
    """The file's own ``bbox`` is not used: joining tables leaves it as that of the first."""
    covering = (described.get("covering") or {}).get("bbox")
    sides = [".".join(covering[side]) if covering else f"{name}.{side[0]}" for side in _SIDES]
    return GeometryColumn(name, described.get("crs", IN_DEGREES), tuple(sides))


def geometry_column(file: Any) -> GeometryColumn | None:
    """Return the column of geometries of pyarrow's ParquetFile, if it has one."""
    metadata = file.metadata.metadata or {}
    try:
        if b"geo" in metadata:
            geo = json.loads(metadata[b"geo"])
            if (name := geo["primary_column"]) in file.schema_arrow.names:
                return _geoparquet(name, geo["columns"][name])
        for column in map(file.schema.column, range(len(file.schema))):
            kind = json.loads(column.logical_type.to_json())
            if kind.get("Type") in ("Geometry", "Geography"):
                crs = kind.get("crs") or IN_DEGREES
                if isinstance(crs, str) and crs.startswith("projjson:"):
                    crs = metadata[crs.partition(":")[2].encode()].decode()
                crs = crs.replace("srid:", "EPSG:") if isinstance(crs, str) else crs
                return GeometryColumn(column.name, crs, (column.name,) * 4)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"its GeoParquet metadata is damaged: {error!r}") from None
    return None


def extent(group: Any, sides: tuple[str, ...]) -> Bounds | None:
    """Return a box around a row group in the file's own x and y, if its statistics give one."""
    chunks = {chunk.path_in_schema: chunk for chunk in map(group.column, range(group.num_columns))}
    found = []
    for path, side in zip(sides, _SIDES, strict=True):
        chunk = chunks.get(path) or chunks.get(path.rpartition(".")[0])
        if chunk is not None and chunk.is_geo_stats_set:
            found.append(getattr(chunk.geo_statistics, side))
        elif chunk is not None and chunk.is_stats_set and chunk.statistics.has_min_max:
            found.append(getattr(chunk.statistics, side[1:]))
    # The order of text is not that of its numbers.
    if len(found) < 4 or not all(isinstance(side, int | float) for side in found):
        return None
    return float(found[0]), float(found[1]), float(found[2]), float(found[3])
