"""The change between two results, with its interval."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from leafcube.analysis.estimates import half_width
from leafcube.analysis.measures import ABSOLUTE, ROLE
from leafcube.analysis.origin import SELECTION
from leafcube.analysis.summary import PASSES
from leafcube.formats.hive import datum

Result = TypeVar("Result", xr.Dataset, pd.DataFrame)

_SHARED = {
    "grid": "grids",
    "crs": "grids",
    "pixel_size": "grids",
    "base_cell": "grids",
    "rows": "zones",
    "radius": "zones",
    "cell_order": "cells",
    "latitude": "cells",
    "weights": "definitions",
    "definition": "definitions",
    datum.ATTRIBUTE: "vertical datums",
    "interval": "intervals",
}
"""The attributes in which two results must agree."""
_PLACES = {"cells": ("id", "lon", "lat"), "points": ("lon", "lat", "radius")}
_PERIOD = ("window", "when", "straddling", SELECTION)


def change(before: Result, after: Result) -> Result:
    """Return ``after`` less ``before``, for two maps or two tables of the same metrics.

    Each metric keeps its name and units. If both were made with ``interval=``, there are also
    ``{name}_se``, ``{name}_low``, ``{name}_high`` (by Welch's rule, taking the two periods' passes
    as independent) and ``{name}_significant``, which is true where the interval excludes zero.

    Absolute heights, such as ``ground``, ``top`` and ``pNN``, are left out: two periods' tracks
    cross different parts of a zone's terrain. Use ``dh`` or ``trend`` for those. Tables of cells,
    and rows that were picked from a result made with ``by=``, keep the zones that both have.

    Raises
    ------
    ValueError
        The grids, zones, definitions, datums or intervals differ, or no metric is left.

    Examples
    --------
    >>> import leafcube as lc
    >>> z, years = [0, 0, 0, 20, 20, 0, 0, 0, 15, 15], ["2019-07-01"] * 5 + ["2022-07-01"] * 5
    >>> _ = lc.write_hive("felled", [-76.56] * 10, [38.89] * 10, z, times=years)
    >>> yearly = lc.open_hive("felled").pixel_metrics(ground=0, by="year")
    >>> lc.change(yearly.sel(time="2019"), yearly.sel(time="2022")).canopy_height.item()
    -5.0
    """
    if isinstance(before, xr.Dataset) and isinstance(after, xr.Dataset):
        return _of_maps(before, after)
    if isinstance(before, pd.DataFrame) and isinstance(after, pd.DataFrame):
        return _of_tables(before, after)
    raise TypeError(
        "before and after must be two whole maps (xarray Datasets) or two tables, got "
        f"{type(before).__name__} and {type(after).__name__}"
    )


def _attributes(before: Any, after: Any) -> dict[str, Any]:
    """Check that two results were defined alike, and return what their change says of itself."""
    for name, result in (("before", before), ("after", after)):
        if "definition" not in result.attrs or "change" in result.attrs:
            raise ValueError(
                f"{name} must be a result of the metrics, with its attributes. NetCDF and "
                "GeoParquet files give them back, but other formats do not"
            )
    for key, what in _SHARED.items():
        if (first := before.attrs.get(key)) != (second := after.attrs.get(key)):
            raise ValueError(
                f"before and after have different {what}: {key} is {first!r} and {second!r}. Make "
                "both with the same arguments; like= gives one grid, and to_datum one datum"
            )
    found = {key: value for key, value in after.attrs.items() if key not in _PERIOD}
    for ending, result in (("before", before), ("after", after)):
        found |= {f"{key}_{ending}": result.attrs[key] for key in _PERIOD if key in result.attrs}
    return found | {"change": "after less before"}


def _names(before: Mapping[Any, Any], after: Mapping[Any, Any]) -> list[str]:
    """Choose among the variables, which are given by their attributes."""
    shared = {name: attrs.get(ROLE) for name, attrs in after.items() if name in before}
    if names := [name for name, role in shared.items() if role is None and name != "mask"]:
        return names
    absolute = ", ".join(name for name, role in shared.items() if role == ABSOLUTE)
    raise ValueError(
        "the two results share no metric whose change can be taken"
        + f". Absolute heights ({absolute}) differ wherever two periods' tracks cross different "
        "parts of the terrain: ask for dh, with reference=, or for trend" * bool(absolute)
    )


def _differences(before: Any, after: Any, described: Mapping[str, Any], level: float | None) -> Any:
    """Yield the name, values and attributes of each new variable. Results may be lazy."""
    for name, given in described.items():
        long_name = f"change in {given.get('long_name', name)}"
        attrs = {key: given[key] for key in ("units", "grid_mapping") if key in given}
        difference = after[name].astype(float) - before[name].astype(float)
        yield name, difference, attrs | {"long_name": long_name, "change": "after less before"}
        if level is None or f"{name}_se" not in before or f"{name}_se" not in after:
            continue
        variances = [result[f"{name}_se"] ** 2 for result in (before, after)]
        passes = [result[PASSES].where(result[PASSES] > 1) for result in (before, after)]
        total = variances[0] + variances[1]
        shares = [(variance / total.where(total > 0)).fillna(0.5) for variance in variances]
        freedom = 1 / (shares[0] ** 2 / (passes[0] - 1) + shares[1] ** 2 / (passes[1] - 1))
        error = (total**0.5).where(difference.notnull())
        if isinstance(error, xr.DataArray):
            half = xr.apply_ufunc(half_width, level, error, freedom, dask="parallelized")
        else:
            half = half_width(level, error, freedom)
        for ending, values, words in (
            ("se", error, "standard error of"),
            ("low", difference - half, "lower bound of"),
            ("high", difference + half, "upper bound of"),
        ):
            yield f"{name}_{ending}", values, attrs | {"long_name": f"{words} {long_name}"}
        attrs.pop("units", None)
        is_significant = abs(difference) > half
        yield (
            f"{name}_significant",
            is_significant,
            attrs | {"long_name": f"significant {long_name}"},
        )


def _one_time(name: str, count: int) -> None:
    if count > 1:
        raise ValueError(f"{name} has {count} times for a zone; pick one of them")


def _of_maps(before: xr.Dataset, after: xr.Dataset) -> xr.Dataset:
    attrs, maps = _attributes(before, after), []
    for name, result in (("before", before), ("after", after)):
        reads = {array.attrs[SELECTION] for array in result.values() if SELECTION in array.attrs}
        attrs |= {f"{SELECTION}_{name}": reads.pop()} if len(reads) == 1 else {}
        if "time" in result.coords:
            if not result["time"].size:
                raise ValueError(f"{name} has no time: nothing was measured in that period")
            _one_time(name, result["time"].size)
            attrs[f"when_{name}"] = str(result["time"].to_numpy().astype("M8[s]").ravel()[0])
            result = result.squeeze("time") if "time" in result.dims else result
        maps.append(result.drop_vars("time", errors="ignore"))
    try:
        before, after = xr.align(*maps, join="exact")
    except ValueError:
        raise ValueError(
            "before and after have different grids. Ask for the same area, or pass like=before"
        ) from None
    # Their lon and lat are the same, and comparing lazy ones would compute them.
    coordinates = after.coords
    before, after = before.reset_coords(drop=True), after.reset_coords(drop=True)
    known = ({name: array.attrs for name, array in m.items()} for m in (before, after))
    described = {name: after[name].attrs for name in _names(*known)}
    origins = {key: attrs[key] for key in attrs if key.startswith((f"{SELECTION}_", "when_"))}
    found = {
        name: values.drop_attrs(deep=False).assign_attrs(own | origins).variable
        for name, values, own in _differences(before, after, described, attrs.get("interval"))
    }
    if "mask" in before and "mask" in after:
        found["mask"] = after["mask"].variable.copy(
            data=np.minimum(before.mask.data, after.mask.data)
        )
    return xr.Dataset(found, coordinates, attrs)


def _zones_of(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that say where a table's rows are; without any, its index."""
    kind = table.attrs.get("rows", "")
    if kind == "polygons" and (geometry := getattr(table, "active_geometry_name", None)):
        return pd.DataFrame({"shape": table[geometry].to_wkb().to_numpy()})
    places = {name: table[name].to_numpy() for name in _PLACES.get(kind, ()) if name in table}
    return pd.DataFrame(places or {"label": table.index.to_flat_index()})


def _shared_rows(before: pd.DataFrame, after: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of the zones that both have, in the order of ``after``.

    Zones are matched by their place, since a saved table loses its index.
    """
    places = pd.concat([_zones_of(before), _zones_of(after)], ignore_index=True)
    numbers = places.groupby(list(places), dropna=False, sort=False).ngroup().to_numpy()
    keys = []
    for name, table, zones in zip(
        ("before", "after"), (before, after), np.split(numbers, [len(before)]), strict=True
    ):
        if "by" in table.attrs and "time" in table:
            _one_time(name, table["time"].groupby(zones).nunique().to_numpy().max(initial=0))
        repeats = pd.Series(zones).groupby(zones).cumcount()  # a zone may be given twice
        keys.append(pd.Index(repeats.to_numpy() * numbers.size + zones))
    rows = keys[0].get_indexer(keys[1])
    if len(before) and len(after) and rows.max() < 0 and after.attrs.get("rows") != "cells":
        raise ValueError("before and after have different zones: none has data in both")
    return before.iloc[rows[rows >= 0]], after[rows >= 0]


def _of_tables(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    attrs = _attributes(before, after)
    variables = after.attrs["variables"]
    for name, table in (("before", before), ("after", after)):
        if "by" in table.attrs and "time" in table and table["time"].nunique() == 1:
            attrs[f"when_{name}"] = str(table["time"].to_numpy().astype("M8[s]")[0])
    names = _names(
        *(
            {n: t.attrs["variables"][n] for n in t if n in t.attrs["variables"]}
            for t in (before, after)
        )
    )
    is_of_cells = attrs.get("rows") == "cells" and "id" in before and "id" in after
    if is_of_cells or "by" in before.attrs or "by" in after.attrs:
        before, after = _shared_rows(before, after)
    first, second = (table.reset_index(drop=True) for table in (before, after))
    if not _zones_of(before).equals(_zones_of(after)):
        raise ValueError("before and after have different zones; give both the same, in one order")
    described = {name: variables[name] for name in names}
    found = list(_differences(first, second, described, attrs.get("interval")))
    columns = pd.DataFrame({name: values for name, values, _ in found})
    left_out = [*variables, *["time"] * ("by" in after.attrs)]
    table = pd.concat([second.drop(columns=left_out, errors="ignore"), columns], axis=1)
    table = table if is_of_cells else table.set_axis(after.index)
    table.attrs = attrs | {"variables": {name: described for name, _, described in found}}
    return table
