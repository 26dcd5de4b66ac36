"""``xarray.open_dataset(root, engine="leafcube")``.

xarray loads every installed backend whenever it opens anything, so the rest of leafcube, and
Numba with it, is imported only once a hive is opened.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

from leafcube import _checks

_METHODS = {
    "cube": "cube",
    "quantiles": "quantiles",
    "canopy": "canopy",
    "metrics": "pixel_metrics",
    "pixel_metrics": "pixel_metrics",
    "variables": "variables",
}
_OPENING = ("product", "window", "latitude", "listing", "missing", "storage_options")
_NARROWING = ("when", "straddling", "order")
_NOTHING_TO_DECODE = ("decode_times", "decode_timedelta", "use_cftime", "concat_characters")


def _decoded(dataset: xr.Dataset, mask_and_scale: Any, decode_coords: Any) -> xr.Dataset:
    """Return the result as xarray would give a saved copy of it."""
    if decode_coords not in (True, False, "coordinates", "all"):
        raise ValueError(
            f"decode_coords must be True, False, 'coordinates' or 'all', got {decode_coords!r}"
        )
    for name, variable in dataset.variables.items():
        masked = (
            mask_and_scale.get(name, True)
            if isinstance(mask_and_scale, Mapping)
            else mask_and_scale
        )
        if not masked and variable.encoding.get("_FillValue") is not None:
            variable.attrs["_FillValue"] = variable.encoding.pop("_FillValue")
        for key in (
            {"grid_mapping", "bounds"} & set(variable.attrs) if decode_coords == "all" else ()
        ):
            variable.encoding[key] = variable.attrs.pop(key)
    if decode_coords:
        return dataset
    for name, array in dataset.items():
        listed = sorted(str(key) for key in array.coords if key not in array.dims)
        dataset.variables[name].attrs["coordinates"] = " ".join(listed)
    return dataset.reset_coords()


class HiveBackend(BackendEntrypoint):
    """Opens a hive as a cube or as maps. Only what is indexed is computed."""

    description = "Open a morton-hive store as a height cube, or maps of quantiles or metrics"
    open_dataset_parameters = (
        *("filename_or_obj", "drop_variables", "field", "kind"),
        *("mask_and_scale", "decode_coords", *_NOTHING_TO_DECODE),
    )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        # Unlike pathlib's, this test never raises, whatever string xarray was given.
        return os.path.isfile(f"{os.fsdecode(filename_or_obj)}/morton_hive.json")  # noqa: PTH113

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        field: Any = None,
        kind: str = "cube",
        mask_and_scale: Any = True,
        decode_coords: Any = True,
        **options: Any,
    ) -> xr.Dataset:
        """Return what the `Hive` method ``kind`` gives.

        ``options`` go to that method, to `open_hive` or to `Hive.select`, and ``to_datum`` to
        `Hive.to_datum`.
        """
        from leafcube.analysis.targets.grid.lazy import OnDemand
        from leafcube.hive import open_hive

        method = _METHODS[_checks.choice("kind", kind, _METHODS)]
        opening, narrowing, _ = (
            {name: options.pop(name) for name in names if name in options}
            for names in (_OPENING, _NARROWING, _NOTHING_TO_DECODE)
        )
        hive = open_hive(filename_or_obj, **opening).select(**narrowing)
        if (datum := options.pop("to_datum", None)) is not None:
            hive = hive.to_datum(datum)
        first = () if field is None else (field,)
        dataset: xr.Dataset = getattr(hive, method)(*first, chunks=OnDemand({}), **options)
        dataset = dataset.drop_vars(drop_variables or (), errors="ignore")
        dataset = _decoded(dataset, mask_and_scale, decode_coords)
        dataset.encoding["source"] = hive._catalog.store.name  # or xarray records a password
        return dataset
