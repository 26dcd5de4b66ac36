"""The CRS, units and vertical datum that a LAS file declares, as WKT or as GeoTIFF keys."""

import contextlib
from dataclasses import dataclass
from typing import Any

from leafcube.errors import FormatError
from leafcube.formats.hive import datum
from leafcube.geo import vertical
from leafcube.geo.crs import epsg_unit, height_unit, parse

_WKT_RECORD, _KEYS_RECORD, _TEXT_RECORD = 2112, 34735, 34737
_MODEL, _GEOGRAPHIC_CRS, _PROJECTED_CRS, _PROJECTION, _METHOD, _UNIT = (
    1024,
    2048,
    3072,
    3074,
    3075,
    3076,
)
_VERTICAL_CRS, _VERTICAL_CITATION, _VERTICAL_DATUM, _VERTICAL_UNIT = 4096, 4097, 4098, 4099
_IS_PROJECTED, _USER_DEFINED, _ON_WGS84_ELLIPSOID = 1, 32767, 5030


@dataclass(frozen=True, slots=True)
class Declared:
    """Each is None where the file does not say. Units are in metres."""

    crs: Any
    unit: float | None
    z_unit: float | None
    datum: str | None


def _records(header: Any) -> dict[int, Any]:
    records = [*header.vlrs, *(header.evlrs or ())]
    return {r.record_id: r for r in records if r.user_id == "LASF_Projection"}


def _keys(records: dict[int, Any]) -> dict[int, Any]:
    """Return the GeoTIFF keys that hold a code or text."""
    text = "\0".join(getattr(records.get(_TEXT_RECORD), "strings", ()))
    keys = {}
    for key in getattr(records.get(_KEYS_RECORD), "geo_keys", ()):
        if key.tiff_tag_location == _TEXT_RECORD:
            keys[key.id] = text[key.value_offset : key.value_offset + key.count]
        elif key.tiff_tag_location == 0 and key.value_offset:
            keys[key.id] = key.value_offset
    return keys


def _crs(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return parse(text)
    return None


def _coded(keys: dict[int, Any], key: int) -> Any:
    return None if keys.get(key, _USER_DEFINED) == _USER_DEFINED else _crs(f"EPSG:{keys[key]}")


def _unit(keys: dict[int, Any], key: int) -> float | None:
    return epsg_unit(keys[key]) if key in keys else None


def _keyed_crs(keys: dict[int, Any]) -> Any:
    # A projection of the file's own still names the geographic CRS that it is based on.
    is_projected = keys.get(_MODEL) == _IS_PROJECTED or keys.keys() & {
        _PROJECTED_CRS,
        _PROJECTION,
        _METHOD,
    }
    return _coded(keys, _PROJECTED_CRS if is_projected else _GEOGRAPHIC_CRS)


def _keyed_vertical(keys: dict[int, Any]) -> tuple[float | None, str | None]:
    """Return the unit and datum of heights. Writers put either code under either key."""
    unit, name = _unit(keys, _VERTICAL_UNIT), None
    crs = _coded(keys, _VERTICAL_CRS)
    if crs is not None and (own := height_unit(crs)) is not None:
        return (own if unit is None else unit * (1 if own > 0 else -1)), vertical.of_crs(crs)
    for code in (keys.get(_VERTICAL_CRS), keys.get(_VERTICAL_DATUM)):
        if code == _ON_WGS84_ELLIPSOID:
            name = name or datum.ELLIPSOID
        elif isinstance(code, int):
            name = name or vertical.of_epsg_datum(code)
    return unit, name or datum.usual_name(str(keys.get(_VERTICAL_CITATION, "")))


def declared(header: Any) -> Declared:
    """Read a laspy header. With both forms its WKT bit decides, unless that form is unusable."""
    records = _records(header)
    keys = _keys(records)
    from_wkt = _crs(getattr(records.get(_WKT_RECORD), "string", "").strip("\0 '\""))
    from_keys = _keyed_crs(keys)
    z_unit, above = _keyed_vertical(keys)
    if from_wkt is not None and (header.global_encoding.wkt or from_keys is None):
        return Declared(
            from_wkt, None, height_unit(from_wkt) or z_unit, vertical.of_crs(from_wkt) or above
        )
    if from_wkt is not None:
        z_unit, above = z_unit or height_unit(from_wkt), above or vertical.of_crs(from_wkt)
    if from_keys is not None:
        z_unit, above = z_unit or height_unit(from_keys), above or vertical.of_crs(from_keys)
    return Declared(from_keys, _unit(keys, _UNIT), z_unit, above)


def missing(header: Any) -> FormatError:
    problem = "its CRS has no known code, and no WKT that can be read"
    return FormatError(
        f"{problem if _records(header) else 'it names no CRS'}; give one with crs=, such as "
        'crs="EPSG:26917"'
    )
