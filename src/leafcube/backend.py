"""``xarray.open_dataset(root, engine="leafcube")``.

xarray loads every installed backend whenever it opens anything, so the rest of leafcube, and
Numba with it, is imported only once a hive is opened.
"""

import os
from collections.abc import Iterable
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

from leafcube import _checks

_KINDS = ("cube", "quantiles", "canopy")
_OPENING = ("product", "window", "latitude", "listing", "storage_options")


class HiveBackend(BackendEntrypoint):
    """Opens a hive as a cube, quantiles or canopy maps. Only what is indexed is computed."""

    description = "Open a morton-hive store as a height cube, quantiles or canopy maps"
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "field", "kind")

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
        **options: Any,
    ) -> xr.Dataset:
        """Return what the `Hive` method ``kind`` gives; ``options`` go to it or to `open_hive`."""
        from leafcube.analysis.gridded.lazy import OnDemand
        from leafcube.hive import Hive
        from leafcube.readers.hive.catalog import open_catalog
        from leafcube.readers.inspect.summary import hive_fields

        _checks.choice("kind", kind, _KINDS)
        opening = {name: options.pop(name) for name in _OPENING if name in options}
        catalog = open_catalog(filename_or_obj, **opening)
        if field is None:
            names = [found.name for found in hive_fields(catalog) if found.weights]
            if len(names) != 1:
                raise ValueError(
                    f"pass field= to say what to read; the t-digest fields of {catalog.store.name} "
                    f"are: {', '.join(names) or 'none that could be listed'}"
                )
            (field,) = names
        dataset: xr.Dataset = getattr(Hive(catalog), kind)(field, chunks=OnDemand({}), **options)
        dataset = dataset.drop_vars(drop_variables or (), errors="ignore")
        dataset.encoding["source"] = catalog.store.name  # or xarray records a URL's password
        return dataset
