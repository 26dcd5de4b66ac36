"""From folded cells to the objects of a column or an overview. Nothing here touches a store."""

import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leafcube import morton, pool
from leafcube.errors import FormatError
from leafcube.formats.hive import composition
from leafcube.formats.hive.leaf_documents import cell_group, dense_array, ragged_array
from leafcube.formats.hive.manifest import MANIFEST
from leafcube.formats.hive.pyramid import COMPOSITION, DIGEST, Fold
from leafcube.formats.hive.ragged import RAGGED_SPEC
from leafcube.formats.zarr.nodes import DOCUMENT, Document, dumped
from leafcube.tdigest.folding import Runs
from leafcube.writers.cell_arrays import ArrayFormat, EncodedArray
from leafcube.writers.overviews.slabs import Folds, Slab

Traits = dict[tuple[str, str], Any]
"""What derived arrays take over from their sources, by what it is and the field it is of."""
LATITUDE = ("latitude convention", "")

_SHARDED_DEPTH, _LARGEST_CHUNK = 5, 1024
_SIBLING_ATTRIBUTES = {
    "locations": ("located", "zagg-located/1", "mortie-morton/1"),
    "times": ("temporal", "zagg-toc/1", "mortie-toc/1"),
}


class Encoded(NamedTuple):
    """All of a column or an overview but its own ``zarr.json``."""

    objects: dict[str, bytes]
    hashes: dict[str, str]
    cells_with_data: int


class _Array(NamedTuple):
    path: str
    attributes: Document
    chunk: int
    values: NDArray[Any]
    """One for each cell, or the rows of a ragged array."""
    fill: Any = 0
    sizes: NDArray[np.int64] | None = None
    """The number of rows in each cell of a ragged array."""


def sibling_names(name: str, fold: Fold) -> dict[str, str]:
    """Return the arrays that go with a folded digest field, by their kind."""
    declared = {"locations": fold.locations, "times": fold.times}
    return {kind: f"{name}_{kind}" for kind, has in declared.items() if has}


@functools.lru_cache(maxsize=128)
def _format(cells: int, chunk: int, data_type: str | None, fill_and_attributes: str) -> ArrayFormat:
    fill, attributes = json.loads(fill_and_attributes)
    inner = chunk if chunk < cells else None
    if data_type is None:
        return ArrayFormat(ragged_array(cells, inner, attributes))
    return ArrayFormat(dense_array(cells, inner, data_type, fill) | {"attributes": attributes})


def _encode(array: _Array) -> EncodedArray:
    cells, data_type = (
        (array.values.size, array.values.dtype.name)
        if array.sizes is None
        else (array.sizes.size, None)
    )
    form = _format(cells, array.chunk, data_type, json.dumps([array.fill, array.attributes]))
    return form.encode_whole(array.values, array.sizes)


def _digest_columns(
    name: str, fold: Fold, runs: Runs, traits: Traits
) -> dict[str, tuple[Document, NDArray[Any]]]:
    """Return the attributes and the rows of a digest field and of each of its siblings."""
    siblings = sibling_names(name, fold)
    ragged: Document = {"spec": RAGGED_SPEC, "element": {"dtype": "float32", "shape": [-1, 2]}}
    attributes: Document = {"ragged": ragged}
    attributes |= {key: fold.record[key] for key in ("weights", "gain") if key in fold.record}
    attributes |= {key: value for (key, owner), value in traits.items() if owner == name}
    columns: dict[str, tuple[Document, NDArray[Any]]] = {name: (attributes, runs.pairs)}
    for kind, sibling in siblings.items():
        (ragged if kind == "locations" else attributes)[kind] = sibling
        key, spec, grammar = _SIBLING_ATTRIBUTES[kind]
        own = {
            "ragged": {"spec": RAGGED_SPEC, "element": {"dtype": "uint64", "shape": [-1]}},
            key: {"spec": spec, "shape": "per-centroid", "grammar": grammar},
        }
        columns[sibling] = own, getattr(runs, kind)
    return columns


def _dense_attributes(fold: Fold) -> Document:
    if fold.method != COMPOSITION:
        return {}
    declared = {"of": fold.of, "threshold": fold.record.get("threshold")}
    return {composition.KEY: declared | {"spec": composition.SPEC, "lanes": composition.LANES}}


def encode(
    node: str, groups: Mapping[int, Slab], folds: Folds, traits: Traits, *, role: str, threads: int
) -> Encoded:
    """Return the groups of the column or overview of the decimal id ``node``."""
    index, node_order = map(int, morton.to_nested(morton.from_decimal(node)))
    objects: dict[str, bytes] = {}
    arrays: list[_Array] = []
    for order, slab in groups.items():
        depth = order - node_order
        length, first = 4**depth, index << 2 * depth
        sharded = role == "column" and depth >= _SHARDED_DEPTH
        chunk = min(_LARGEST_CHUNK, length // 4) if sharded else length
        objects[f"{order}/{DOCUMENT}"] = dumped(cell_group(order, traits[LATITUDE]))
        for name, fold in folds.items():
            if fold.method == DIGEST:
                runs, sizes = slab.digests[name], np.zeros(length, np.int64)
                sizes[runs.cells - first] = np.diff(runs.offsets)
                for own, (attributes, rows) in _digest_columns(name, fold, runs, traits).items():
                    arrays.append(_Array(f"{order}/{own}", attributes, chunk, rows, "", sizes))
            else:
                values, (cells, given, _) = np.full(length, fold.fill, fold.dtype), slab.dense[name]
                values[cells - first] = given
                if values.dtype != given.dtype and (values[cells - first] != given).any():
                    raise FormatError(
                        f"{name} at order {order} under {node} is too large for {fold.dtype}, "
                        f"which the pyramid declares; declare int64 in {MANIFEST}"
                    )
                attributes = _dense_attributes(fold)
                arrays.append(_Array(f"{order}/{name}", attributes, chunk, values, fold.fill))
        words = morton.from_nested(np.arange(first, first + length), order)
        arrays.append(_Array(f"{order}/morton", {}, chunk, words))
    large = sum(array.values.nbytes for array in arrays) > 2**20
    hashes = {}
    encoded = pool.each(_encode, arrays, threads=threads if large else 1)
    for array, found in zip(arrays, encoded, strict=True):
        objects |= found.objects(array.path)
        hashes[array.path] = found.content_hash
    finest = groups[max(groups)]
    filled = [field.cells for fields in finest for field in fields.values()]
    return Encoded(objects, dict(sorted(hashes.items())), np.unique(np.concatenate(filled)).size)
