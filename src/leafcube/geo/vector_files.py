"""Reading a vector file, local or remote, with its attributes exact. GeoJSON needs no extra."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from leafcube import _checks
from leafcube._warnings import warn
from leafcube.formats import geojson
from leafcube.store import open_object, open_store, originals

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


_LAYER = re.compile(r"(?P<file>.+\.\w{3,7}/?)(:|\|layername=)(?P<layer>[^/\\?]+)")
"""As in ``stands.gpkg:old``, or as QGIS writes it."""
_WHOLE = re.compile(r"u?int|bool")
_PARQUET = (".parquet", ".geoparquet", ".pq")
_FOR_GDAL = (".geojsonl", ".geojsons", ".ndjson", ".jsonl", ".topojson")
"""These begin as GeoJSON does."""
_BESIDE_A_SHAPEFILE = (".shx", ".dbf", ".prj", ".cpg")


def import_geopandas() -> Any:
    return _checks.optional_module("geopandas", "geo", "Reading shapes with their attributes")


def _chosen_layer(path: Path, name: str, layer: str | None, wanted: str) -> str | None:
    """Return the layer that was named, or else the first that can hold the ``wanted`` shapes."""
    layers = _checks.optional_module("pyogrio", "geo", "Reading shapes").list_layers(path).tolist()
    if layer is not None:
        if layer not in dict(layers):
            raise LookupError(f"{name} has no layer {layer!r}; it has {', '.join(dict(layers))}")
        return layer
    spatial = [(own, kind) for own, kind in layers if kind]
    fitting = [own for own, kind in spatial if re.search(wanted + "|Unknown|Collection", kind)]
    if len(fitting) > 1:
        warn(
            f"{name} has the layers {', '.join(fitting):.200}, and the first is read. To choose, "
            f"end the path with a colon and a layer's name, as in {path.name}:{fitting[1]}"
        )
    return next(iter(fitting + [own for own, _ in spatial]), None)


def _read_layer(path: Path, layer: str | None) -> Any:
    frame = import_geopandas().read_file(path, layer=layer)
    # A column of integers or booleans with a null has come as floats, which round large ids.
    pyogrio = _checks.optional_module("pyogrio", "geo", "Reading shapes")
    info = pyogrio.read_info(path, layer=layer)
    whole = [n for n, own in zip(info["fields"], info["dtypes"], strict=True) if _WHOLE.match(own)]
    if rounded := [name for name in whole if name in frame and frame[name].dtype.kind == "f"]:
        _, table = pyogrio.read_arrow(path, layer=layer, columns=rounded, read_geometry=False)
        for name in rounded:
            frame[name] = typed_column(table[name].to_pylist())
    return frame


def typed_column(values: Sequence[Any]) -> Any:
    """Return Python's values as a column. Integers stay exact beside nulls."""
    import pandas as pd

    column = pd.Series(values, dtype=object)
    if pd.api.types.infer_dtype(column) in ("integer", "boolean") and column.isna().any():
        try:
            return pd.array(values)
        except (OverflowError, TypeError):  # beyond 64 bits
            return column.array
    return column.infer_objects().array


def _read_local(path: Path, name: str, layer: str | None, wanted: str) -> "GeoDataFrame":
    geopandas = import_geopandas()
    try:
        if path.suffix.lower() in _PARQUET:
            frame = geopandas.read_parquet(path, to_pandas_kwargs={"integer_object_nulls": True})
            for column in frame.columns[frame.dtypes == object]:  # noqa: E721
                frame[column] = typed_column(frame[column].tolist())
        else:
            frame = _read_layer(path, _chosen_layer(path, name, layer, wanted))
    except LookupError as error:
        raise ValueError(str(error)) from None
    except (RuntimeError, ValueError) as error:  # pyogrio's errors, and pyarrow's
        raise ValueError(f"{name} is not GeoJSON or another vector file: {error}") from None
    if not isinstance(frame, geopandas.GeoDataFrame):
        raise ValueError(f"{name} is a table without shapes")
    return frame


def read_file(source: str, wanted: str) -> Any:
    """Return a file as parsed GeoJSON, or else as a GeoDataFrame."""
    layer = None
    if (named := _LAYER.fullmatch(source)) and not os.path.exists(source):  # noqa: PTH110
        source, layer = named["file"], named["layer"]
    originals.note_input(source)
    local = None if "://" in source else Path(source).expanduser()
    if local is not None and local.is_dir():
        return _read_local(local, source, layer, wanted)
    file = open_object(source)
    name = PurePosixPath(file.name.partition("?")[0] if local is None else local.name)
    # A mark of byte order, and the zeros of UTF-16, may stand before the brace.
    start = bytes(file.read_upto(0, 4096)).lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n")
    if start[:1] in (b"{", b"[") and name.suffix.lower() not in _FOR_GDAL:
        parsed = geojson.load(bytes(file.read()), file.name)
        if not isinstance(parsed, Mapping) or not {"arcs", "geometryType"} & set(parsed):
            return parsed
    if local is not None:
        return _read_local(local, file.name, layer, wanted)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "shapes" + name.suffix)
        copy.write_bytes(file.read())
        if name.suffix.lower() == ".shp":
            parent, _ = open_store(source).split()
            for suffix in _BESIDE_A_SHAPEFILE:
                own = suffix.upper() if name.suffix.isupper() else suffix
                if (data := parent.read(name.stem + own)) is not None:
                    copy.with_suffix(own).write_bytes(data)
        return _read_local(copy, file.name, layer, wanted)
