"""The CRS, units and vertical datum that a LAS file declares, as WKT or as GeoTIFF keys."""

import contextlib
from dataclasses import dataclass
from typing import Any

from leafcube.errors import FormatError
from leafcube.formats.hive import datum
from leafcube.geo import vertical
from leafcube.geo.crs import epsg_unit, height_unit, parse
from leafcube.geo.geokeys import spelled_out

_WKT_RECORD = 2112
_KEY_RECORDS = _KEYS_RECORD, _NUMBERS_RECORD, _TEXT_RECORD = 34735, 34736, 34737
_RECORDS = (_WKT_RECORD, *_KEY_RECORDS)
_MODEL, _GEOGRAPHIC_CRS, _DATUM, _ELLIPSOID, _SEMI_MAJOR_AXIS = 1024, 2048, 2050, 2056, 2057
_PROJECTION_KEYS = _PROJECTED_CRS, _PROJECTION, _METHOD = 3072, 3074, 3075
_UNIT, _MERIDIAN_KEYS = 3076, (3080, 3084, 3088, 3095)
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
    """libLAS kept its WKT under a name of its own. The standard's record outranks it."""
    records = [*header.vlrs, *(header.evlrs or ())]
    return {
        record.record_id: record
        for user in ("liblas", "LASF_Projection")
        for record in records
        if record.user_id == user and record.record_id in _RECORDS
    }


def _bytes(records: dict[int, Any], record_id: int) -> bytes:
    return bytes(records[record_id].record_data_bytes()) if record_id in records else b""


def _keys(records: dict[int, Any]) -> dict[int, Any]:
    """Return the GeoTIFF keys: each one's code or text, or None for a number."""
    text = "\0".join(getattr(records.get(_TEXT_RECORD), "strings", ()))
    keys: dict[int, Any] = {}
    for key in getattr(records.get(_KEYS_RECORD), "geo_keys", ()):
        if key.tiff_tag_location == _TEXT_RECORD:
            keys[key.id] = text[key.value_offset : key.value_offset + key.count]
        elif key.tiff_tag_location == 0 and key.value_offset:
            keys[key.id] = key.value_offset
        elif key.tiff_tag_location == _NUMBERS_RECORD:
            keys[key.id] = None
    return keys


def _crs(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return parse(text)
    return None


def _coded(keys: dict[int, Any], key: int) -> Any:
    return None if keys.get(key, _USER_DEFINED) == _USER_DEFINED else _crs(f"EPSG:{keys[key]}")


def _unit(keys: dict[int, Any], key: int) -> float | None:
    return epsg_unit(keys[key]) if isinstance(keys.get(key), int) else None


def _coded_crs(keys: dict[int, Any]) -> Any:
    # A projection of the file's own still names the geographic CRS that it is based on.
    is_projected = keys.get(_MODEL) == _IS_PROJECTED or keys.keys() & _PROJECTION_KEYS
    return _coded(keys, _PROJECTED_CRS if is_projected else _GEOGRAPHIC_CRS)


def _spelled_crs(records: dict[int, Any], keys: dict[int, Any]) -> Any:
    """GDAL would assume WGS84, metres and Greenwich, so the keys must state all three."""
    coded = {key for key, value in keys.items() if value != _USER_DEFINED}
    has_datum = coded & {_GEOGRAPHIC_CRS, _DATUM, _ELLIPSOID} or _SEMI_MAJOR_AXIS in keys
    is_projected = keys.get(_MODEL) == _IS_PROJECTED or keys.keys() & _PROJECTION_KEYS
    has_plane = _PROJECTION in coded or (_METHOD in coded and keys.keys() & _MERIDIAN_KEYS)
    if not has_datum or (is_projected and not (has_plane and _UNIT in keys)):
        return None
    crs = spelled_out(*(_bytes(records, record) for record in _KEY_RECORDS))
    return crs if crs is not None and crs.is_projected == bool(is_projected) else None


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


def declared(header: Any, *, needs_crs: bool) -> Declared:
    """Read a laspy header. With both forms its WKT bit decides, unless that form is unusable."""
    records = _records(header)
    keys = _keys(records)
    wkt = _bytes(records, _WKT_RECORD).decode(errors="replace")
    from_wkt, from_keys = _crs(wkt.strip("\0 '\"\r\n")), _coded_crs(keys)
    if from_wkt is not None and not (from_wkt.is_projected or from_wkt.is_geographic):
        upright, from_wkt = from_wkt, None  # such as a local system, or only a vertical one
    else:
        upright = from_wkt
    if from_wkt is None and from_keys is None and needs_crs:
        from_keys = _spelled_crs(records, keys)
    z_unit, above = _keyed_vertical(keys)
    if from_wkt is not None and (header.global_encoding.wkt or from_keys is None):
        return Declared(
            from_wkt, None, height_unit(from_wkt) or z_unit, vertical.of_crs(from_wkt) or above
        )
    for crs in filter(None, (upright, from_keys)):
        z_unit, above = z_unit or height_unit(crs), above or vertical.of_crs(crs)
    return Declared(from_keys, _unit(keys, _UNIT), z_unit, above)


def missing(header: Any) -> FormatError:
    problem = "its CRS has no known code, and no WKT or keys that define it"
    return FormatError(
        f"{problem if _records(header) else 'it names no CRS'}; give one with crs=, such as "
        'crs="EPSG:26917"'
    )
