"""The JSON documents of a leaf, as zagg spells them."""

import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import morton
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.datum import ATTRIBUTE as DATUM_ATTRIBUTE
from leafcube.formats.hive.ragged import RAGGED_SPEC
from leafcube.formats.hive.stamp import COVERAGE_SPEC, SIDECAR
from leafcube.formats.zarr import nodes
from leafcube.formats.zarr.nodes import Document

OWN_FORMAT = 3
"""Raised when an older release must no longer add to what a newer one wrote."""
RAGGED_TYPE = "variable_length_bytes"
TIMES_ATTRIBUTES: Document = {
    "ragged": {"spec": RAGGED_SPEC, "element": {"dtype": "uint64", "shape": [-1]}},
    "temporal": {"spec": "zagg-toc/1", "shape": "per-centroid", "grammar": "mortie-toc/1"},
}

_RAGGED_ZSTD = {"level": 3, "checksum": False}
_DENSE_ZSTD = {"level": 1, "checksum": False}
_CONVENTIONS = [
    {
        "schema_url": "https://raw.githubusercontent.com/zarr-conventions/dggs/refs/tags/v1/schema.json",
        "spec_url": "https://github.com/zarr-conventions/dggs/blob/v1/README.md",
        "uuid": "7b255807-140c-42ca-97f6-7a1cfecdbc38",
        "name": "dggs",
    },
    {
        "schema_url": "https://github.com/espg/mortie/blob/main/docs/specification.md#dggs-attrs",
        "spec_url": "https://github.com/espg/mortie/blob/main/docs/specification.md",
        "uuid": "3e22156d-ea9e-4e01-95fe-e3809a4b41e7",
        "name": "morton-dggs",
    },
]


class Orders(NamedTuple):
    """The HEALPix orders of a leaf, of a read chunk and of a cell."""

    shard: int
    chunk: int
    cell: int

    @property
    def leaf_cells(self) -> int:
        return 1 << 2 * (self.cell - self.shard)

    @property
    def chunk_cells(self) -> int:
        return 1 << 2 * (self.cell - self.chunk)

    @property
    def leaf_chunks(self) -> int:
        return 1 << 2 * (self.chunk - self.shard)


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def placeholder(after: str | None = None) -> bytes:
    """Return a leaf's document before its first commit, or ``after`` its last version is removed.

    It tells a killed write from a lost document.
    """
    own = {"committed": False} | ({} if after is None else {"after": after})
    return nodes.dumped(nodes.group({OWN_KEY: own}))


def cell_group(cell_order: int, latitude: str) -> Document:
    """Return the group that holds a leaf's arrays and says what grid they are on."""
    dggs = {
        "name": "morton",
        "refinement_level": cell_order,
        "spatial_dimension": "cells",
        "ellipsoid": {
            "name": "WGS84",
            "semi_major_axis": 6378137.0,
            "inverse_flattening": 298.257223563,
        },
        "compression": "none",
        "latitude": latitude,
        "coordinate": "morton",
    }
    return nodes.group({"zarr_conventions": _CONVENTIONS, "dggs": dggs})


def dense_array(
    cells: int, inner: int | None, data_type: str, fill: Any = None, *, compressed: bool = False
) -> Document:
    """Return a dense array of one object: a shard of ``inner`` chunks, or a plain one."""
    inner_shape = None if inner is None else [inner]
    sizes, zstd = {"cells": cells}, _DENSE_ZSTD if compressed else None
    return nodes.array(sizes, data_type, [cells], inner_shape, zstd=zstd, fill_value=fill)


def ragged_array(cells: int, inner: int | None, attributes: Document) -> Document:
    """Return a ragged array of one object: a shard of ``inner`` chunks, or a plain one."""
    inner_shape = None if inner is None else [inner]
    document = nodes.array({"cells": cells}, RAGGED_TYPE, [cells], inner_shape, zstd=_RAGGED_ZSTD)
    return document | {"attributes": attributes}


def digest_attributes(
    weight_kind: str, times: str | None = None, datum: str | None = None
) -> Document:
    """Return the attributes of a digest field. ``times`` names its sibling of time words."""
    attributes: Document = {
        "ragged": {"spec": RAGGED_SPEC, "element": {"dtype": "float32", "shape": [-1, 2]}},
        "weights": weight_kind,
    }
    if weight_kind == "flux":
        attributes["gain"] = {"name": "unit", "version": "1", "value": 1.0}
    optional = {"times": times, DATUM_ATTRIBUTE: datum}
    return attributes | {key: value for key, value in optional.items() if value is not None}


def stamp_time(instant: np.datetime64) -> str:
    """Spell a UTC time as a ``time_range`` does, truncated to seconds."""
    return f"{instant.astype('datetime64[s]')}+00:00"


def _box(cells: NDArray[np.int64], order: int) -> list[str | None]:
    """Enclose ascending NESTED indices: split where they first part, then tighten each piece."""

    def levels_apart(part: NDArray[np.int64]) -> int:
        return (int(part[0] ^ part[-1]).bit_length() + 1) // 2

    quarters = cells >> 2 * max(levels_apart(cells) - 1, 0)
    box: list[str | None] = []
    for part in np.split(cells, np.flatnonzero(np.diff(quarters)) + 1):
        up = levels_apart(part)
        box.append(morton.to_decimal(morton.from_nested(part[0] >> 2 * up, order - up)))
    return box + [None] * (4 - len(box))


def coverage(cells: NDArray[np.int64], orders: Orders, sidecar_bytes: int) -> Document:
    """Return the stamp's account of the observed ``cells``, ascending NESTED indices."""
    return {
        "spec": COVERAGE_SPEC,
        "box": _box(cells, orders.cell),
        "cell_order": orders.cell,
        "source": "worker",
        "encoding": "bitmap",
        "sidecar": SIDECAR,
        "nbytes": sidecar_bytes,
        "raw_nbytes": -(-orders.leaf_cells // 8),
    }
