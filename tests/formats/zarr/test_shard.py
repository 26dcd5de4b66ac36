import itertools
import json

import numpy as np
import pytest
import zarr

import leafcube as lc
from tests.formats.zarr.support import (
    BIG,
    CRC,
    LITTLE,
    ZSTD,
    document,
    field,
    numbered,
    records,
    rectilinear,
    save,
    sharded,
    transpose,
)
from tests.support import needs


def answer(call):
    meta, level = call["meta"], call["level"]
    if call["op"] == "place":
        return lc.shard.place(meta, call["path"], call["inner_index"], level)._asdict()
    if call["op"] == "extent":
        index = bytes.fromhex(call["index_bytes"])
        return lc.shard.extent(meta, index, call["slot"], level)._asdict()
    entries = [None if entry is None else bytes.fromhex(entry) for entry in call["entries"]]
    return lc.shard.pack(meta, entries, level).hex()


def test_every_call_gets_libzarrs_answer():
    calls = records("shard_calls.jsonl")
    assert len(calls) == 53
    for call in calls:
        if call.get("error"):
            with pytest.raises(ValueError):
                answer(call)
        else:
            assert answer(call) == call["result"], call


def fetch_by_hand(folder, meta, index, inner_shapes):
    """Return an innermost chunk's bytes, with one index and one range for each level."""
    first = np.multiply(index, inner_shapes[-1])
    for level, inner_shape in enumerate(inner_shapes):
        where = lc.shard.place(meta, "", first // inner_shape, level)
        if level == 0:
            if not (folder / where.shard_key).exists():
                return None
            data = (folder / where.shard_key).read_bytes()
        table = data[-where.index_size :] if where.index_at_end else data[: where.index_size]
        found = lc.shard.extent(meta, table, where.slot, level)
        if found.missing:
            return None
        data = data[found.offset : found.offset + found.nbytes]
    return data


def inner_shapes_of(meta):
    """Each level's inner shape in the array's axes, worked out apart from leafcube."""
    codecs, axes, shapes = list(meta["codecs"]), np.arange(len(meta["shape"])), []
    while codecs:
        codec = codecs.pop(0)
        if codec["name"] == "transpose":
            axes = axes[codec["configuration"]["order"]]
        elif codec["name"] == "sharding_indexed":
            shapes.append(np.array(codec["configuration"]["chunk_shape"])[np.argsort(axes)])
            codecs = list(codec["configuration"]["codecs"])
    return shapes


@pytest.mark.parametrize(
    "name",
    [
        *("shard_basic", "shard_start_missing", "shard_big_endian", "shard_index_transposed"),
        *("shard_nested", "shard_nested3", "libzarr_nested", "transpose_before_shard"),
        *("transpose_between_levels", "rectilinear_sharded", "scale_cast_before_shard"),
    ],
)
def test_a_caller_with_its_own_io_reads_every_chunk(name):
    folder = needs.data("zarr", "arrays", name)
    expected = np.load(needs.data("zarr", "expected.npz"))[name]
    plain = json.loads((folder / "zarr.json").read_text())
    meta, shapes = lc.metadata.ArrayMetadata(plain), inner_shapes_of(plain)
    pipeline = lc.CodecPipeline.resolve(meta)
    assert pipeline.shape == tuple(shapes[-1])
    for index in np.ndindex(*-(-np.array(expected.shape) // shapes[-1])):
        part = expected[
            tuple(slice(i * n, i * n + n) for i, n in zip(index, shapes[-1], strict=True))
        ]
        data = fetch_by_hand(folder, meta, index, shapes)
        chunk = np.full(part.shape, meta.fill_value) if data is None else pipeline.decode(data)
        np.testing.assert_array_equal(chunk[tuple(map(slice, part.shape))], part)


def write_by_hand(folder, meta, values, absent):
    """Store ``values`` with place, encode and pack; return what should read back."""
    shapes, pipeline = inner_shapes_of(meta), lc.CodecPipeline.resolve(meta)
    expected, bodies = values.copy(), {}
    for number, index in enumerate(np.ndindex(*np.array(values.shape) // shapes[-1])):
        first = np.multiply(index, shapes[-1])
        box = tuple(map(slice, first, first + shapes[-1]))
        bodies[tuple(first)] = None if number in absent else pipeline.encode(values[box])
        if number in absent:
            expected[box] = meta["fill_value"]
    for level in reversed(range(len(shapes))):
        shards = {}
        for first, body in bodies.items():
            where = lc.shard.place(meta, "", np.array(first) // shapes[level], level)
            shards.setdefault(where.shard_key, (first, {}))[1][where.slot] = body
        packed = {
            key: lc.shard.pack(meta, [slots[i] for i in range(len(slots))], level) or None
            for key, (_, slots) in shards.items()
        }
        bodies = {shards[key][0]: body for key, body in packed.items()}
    save(folder, meta, {key: body for key, body in packed.items() if body})
    return expected


INDEXES = [[LITTLE, CRC], [BIG], [transpose(3, 1, 0, 2), LITTLE, CRC, CRC]]


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")
@pytest.mark.parametrize(
    ("location", "index", "layout"),
    list(itertools.product(["start", "end"], INDEXES, ["flat", "nested", "transposed"])),
)
def test_the_peers_read_what_pack_and_encode_wrote(tmp_path, location, index, layout):
    leaf = [transpose(2, 0, 1), BIG, ZSTD]
    codecs = {
        "flat": [sharded([2, 3, 2], leaf, index, location)],
        "nested": [sharded([2, 6, 4], [sharded([2, 3, 2], leaf, index, location)], index)],
        "transposed": [transpose(1, 2, 0), sharded([2, 2, 2], leaf, index, location)],
    }[layout]
    meta = document([8, 6, 16], "uint16", codecs, [4, 6, 8], fill=9)
    expected = write_by_hand(tmp_path, meta, numbered((8, 6, 16)), absent={0, 1, 8, 9, 13, 30})
    kvstore = {"driver": "file", "path": str(tmp_path)}
    stored = needs.peer("tensorstore").open({"driver": "zarr3", "kvstore": kvstore}).result()
    np.testing.assert_array_equal(stored.read().result(), expected)
    np.testing.assert_array_equal(zarr.open_array(tmp_path, mode="r")[...], expected)
    np.testing.assert_array_equal(lc.open_array(tmp_path)[...], expected)


def test_a_codec_after_the_shard_leaves_no_ranges():
    meta = document([4], "uint8", [sharded([2]), field("gzip", level=1)])
    with pytest.raises(lc.FormatError, match="gzip encodes the shard as a whole"):
        lc.shard.place(meta, "", [0])


def test_transposed_indexes_of_one_size_need_the_shard_named():
    codecs = [sharded([1, 1], index=[transpose(1, 0, 2), LITTLE])]
    meta = document([5, 5], "uint8", codecs) | rectilinear([2, 3], [2, 3])
    entries = [bytes([i]) for i in range(6)]
    with pytest.raises(ValueError, match="give inner_index"):
        lc.shard.pack(meta, entries)
    shard = lc.shard.pack(meta, entries, inner_index=(0, 4))
    assert np.frombuffer(shard[6:], "<u8")[::2].tolist() == [0, 3, 1, 4, 2, 5]
    assert lc.shard.extent(meta, shard[6:], 4, inner_index=(1, 2)) == (4, 1, False)


def test_bad_arguments_are_named():
    meta = document([4], "uint8", [sharded([2])])
    index = lc.shard.pack(meta, [np.zeros((1, 1), "u2"), None])[2:]
    for error, text, call in [
        (IndexError, "grid of", lambda: lc.shard.place(meta, "", [-1])),
        (IndexError, "level", lambda: lc.shard.place(meta, "", [0], -1)),
        (IndexError, "slot", lambda: lc.shard.extent(meta, index, -1)),
        (TypeError, "inner_index", lambda: lc.shard.place(meta, "", [0.0])),
        (TypeError, "inner_index", lambda: lc.shard.place(meta, "", 0)),
        (TypeError, "path", lambda: lc.shard.place(meta, None, [0])),
        (TypeError, "meta", lambda: lc.shard.place("zarr.json", "", [0])),
        (TypeError, "index_bytes", lambda: lc.shard.extent(meta, "text", 0)),
        (TypeError, "entry", lambda: lc.shard.pack(meta, ["text", None])),
    ]:
        with pytest.raises(error, match=text):
            call()
