"""Small leaves written by zarr-python alone, so that the reader is tested on foreign bytes."""

import json

import numpy as np
import zarr
import zstandard
from zarr.codecs import ZstdCodec
from zarr.dtype import VariableLengthBytes


def word_of(decimal):
    """The area word of a decimal id up to order 27, in plain Python."""
    digits = decimal.lstrip("-")
    base = int(digits[0]) - 1 + 6 * decimal.startswith("-")
    path = sum((int(digit) - 1) << (60 - 2 * level) for level, digit in enumerate(digits[1:], 1))
    return (base + 1) << 60 | path | len(digits) - 1


def descendant(decimal, depth, rank):
    """The id of the cell ``depth`` orders below ``decimal`` that has ``rank`` within it."""
    return decimal + "".join(str((rank >> 2 * level & 3) + 1) for level in reversed(range(depth)))


def cell_words(shard, cell_order):
    """Every cell's word in a leaf, or with ``shard=None`` on the whole sphere."""
    if shard is None:
        bases = ["1", "2", "3", "4", "5", "6", "-1", "-2", "-3", "-4", "-5", "-6"]
        return np.concatenate([cell_words(base, cell_order) for base in bases])
    depth = cell_order - (len(shard.lstrip("-")) - 1)
    first = np.uint64(word_of(shard + "1" * depth))
    return first + (np.arange(4**depth, dtype=np.uint64) << np.uint64(60 - 2 * cell_order))


def random_digest(rng, *, whole_weights=True, centre=20.0):
    """A digest that often has tied means, means on bin edges, or hundreds of centroids."""
    size = int(rng.choice([1, 1, 2, 3, 7, 8, 9, 40, 129, 700]))
    means = rng.normal(centre, rng.choice([0.01, 2.0, 9.0]), size)
    if rng.random() < 0.4:
        means = np.round(means * 2) / 2
    if whole_weights:
        weights = rng.integers(1, rng.choice([2, 6, 60]), size)
    else:
        weights = rng.choice([rng.gamma(2, 3, size) + 0.01, 10 ** rng.uniform(-9, 0.5, size)])
    return np.stack([np.sort(means), weights], 1).astype(np.float32)


def write_ragged(group, name, values, *, length, layout, attributes, compress=True):
    """Write ``{cell: array or bytes}`` as one ragged array."""
    payloads = np.full(length, b"", object)
    for cell, value in values.items():
        payloads[cell] = value if isinstance(value, bytes) else np.asarray(value).tobytes()
    group.create_array(
        name,
        dtype=VariableLengthBytes(),
        fill_value=b"",
        attributes=attributes,
        compressors=ZstdCodec(level=3) if compress else None,
        **layout,
    )[:] = payloads


def ragged_attributes(dtype="float32", shape=(-1, 2), **more):
    return {"ragged": {"spec": "zagg-ragged/1", "element": {"dtype": dtype, "shape": shape}}} | more


def write_leaf(
    path,
    digests,
    *,
    shard="43314",
    cell_order=8,
    chunk=16,
    shard_cells="all",
    observed=None,
    coverage="bitmap",
    attributes=None,
    separator="/",
    stamped=True,
    compress=True,
    morton=None,
):
    """Write ``{cell index: digest}`` as the field ``h_tdigest``, and return ``path``.

    ``shard=None`` makes a flat store and ``shard_cells=None`` plain geometry. ``morton`` is
    written only in chunks with a digest, unless it is given.
    """
    words = cell_words(shard, cell_order)
    length = len(words)
    if morton is None:
        written = np.isin(np.arange(length) // chunk, [cell // chunk for cell in digests])
        morton = np.where(written, words, np.uint64(0))
    shard_cells = length if shard_cells == "all" else shard_cells
    layout = {
        "shape": (length,),
        "chunks": (chunk,),
        "shards": shard_cells and (shard_cells,),
        "chunk_key_encoding": {"name": "default", "separator": separator},
    }
    leaf = zarr.create_group(path, overwrite=True)
    dggs = {"name": "morton", "refinement_level": cell_order, "latitude": "authalic-wgs84"}
    group = leaf.create_group(str(cell_order), attributes={"dggs": dggs})
    write_ragged(
        group,
        "h_tdigest",
        digests,
        length=length,
        layout=layout,
        attributes=attributes or ragged_attributes(),
        compress=compress,
    )
    group.create_array("morton", dtype="uint64", compressors=None, **layout)[:] = morton
    if shard is None or not stamped:
        return path
    record = {"spec": "morton-moc/1", "box": [shard, None, None, None], "cell_order": cell_order}
    if coverage == "bitmap":
        seen = np.isin(np.arange(length), [*digests, *(observed or ())])
        (path / "coverage.moc").write_bytes(zstandard.compress(np.packbits(seen).tobytes()))
        record |= {"encoding": "bitmap", "sidecar": "coverage.moc"}
    elif coverage == "full":
        record["encoding"] = "full"
    leaf.attrs["morton_hive_commit"] = {
        "spec": "morton-hive/1",
        "complete": True,
        "cells_with_data": len(digests),
        "granule_count": 1,
        "written_at": "2026-01-01T00:00:00+00:00",
        "coverage": record,
    }
    return path


def edit_json(path, change):
    """Apply ``change(document)`` to a JSON file in place."""
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def assert_same_blocks(ours, theirs):
    """Tensors, masks, windows and ids agree to the bit."""
    ours, theirs = list(ours), list(theirs)
    assert [block[3] for block in ours] == [block[3] for block in theirs]
    for (tensor, mask, window, _), expected in zip(ours, theirs, strict=True):
        assert np.array(window).tobytes() == np.array(expected[2]).tobytes()
        for got, wanted in ((tensor, expected[0]), (mask, expected[1])):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            assert got.tobytes() == wanted.tobytes()


def drop_checksums(root):
    """Take the checksums out of a written hive, so that a test can edit it as if it were zagg's."""

    def drop(document):
        attributes = document.get("attributes", {})
        for record in (attributes, attributes.get("morton_hive_commit", {})):
            record.get("leafcube", {}).pop("crc32c", None)

    for path in root.rglob("zarr.json"):
        edit_json(path, drop)
