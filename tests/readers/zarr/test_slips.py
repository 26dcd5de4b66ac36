"""Reading forgives what other readers forgive, where the meaning is plain; validation does not."""

import json

import numpy as np
import pytest
import zarr

import leafcube as lc
from tests.formats.zarr.support import LITTLE, document, field, numbered, records, sharded

pytestmark = pytest.mark.kernels


def opened(meta, key="zarr.json", **chunks):
    return lc.open_array({key: json.dumps(meta).encode(), **chunks})


NOT_HARMLESS = {
    *("doc/shape-bool", "fill/float32-7", "type/struct-blank", "type/utf32-length-6", "grid/zero"),
    *("vlen/utf8-on-int", "vlen/bytes-on-int", "cast/map-stray", "shard/inner-order"),
    *("shard/index-empty", "shard/index-only-crc", "shard/index-transpose-rank"),
    "shard/transposed-bad",
}


def test_the_invalid_documents_that_a_peer_opens():
    refused = set()
    for record in records("verdicts.jsonl"):
        meta, opens = record["document"], record.get("opens") or {}
        if True in opens.values() and lc.metadata.validate_array_metadata_v3(meta):
            try:
                opened(meta)
            except lc.FormatError:
                refused.add(record["id"])
    assert refused == NOT_HARMLESS


@pytest.mark.parametrize(
    ("data_type", "fill", "expected"),
    [
        *[("bool", 0, False), ("bool", 1, True), ("int8", 3.0, 3), ("int8", "-3", -3)],
        *[
            ("float32", np.nan, np.nan),
            ("float32", "nan", np.nan),
            ("float64", "+Infinity", np.inf),
        ],
        *[("float16", "0x3fc00000", 1.5), ("complex64", [np.inf, "1"], complex(np.inf, 1))],
        ("string", 0, "0"),
    ],
)
def test_a_fill_value_spelled_loosely(data_type, fill, expected):
    meta = document([2], data_type) | {"fill_value": fill}
    assert lc.metadata.validate_array_metadata_v3(meta)
    np.testing.assert_array_equal(opened(meta)[:], [expected] * 2)


@pytest.mark.parametrize("fill", [2, 0.5, "x", None, [1]])
def test_a_fill_value_in_doubt_is_refused(fill):
    with pytest.raises(lc.FormatError, match="fill_value"):
        opened(document([2], "bool") | {"fill_value": fill})


def test_values_are_right_under_many_slips_at_once():
    store, values = {}, numbered((4, 6))
    options = {"filters": zarr.codecs.TransposeCodec(order=(1, 0)), "shards": (4, 6)}
    zarr.create_array(store, data=values, chunks=(2, 3), **options)
    meta = json.loads(store["zarr.json"].to_bytes())
    codecs = [field("transpose", order="F"), LITTLE, {"name": "zstd", "configuration": None}]
    meta |= {"dimension_names": None, "attributes": None, "shape": [4.0, 6]}
    meta["codecs"] = [sharded([2.0, 3], codecs)]
    del meta["codecs"][0]["configuration"]["index_codecs"]
    assert (opened(meta, **{"c/0/0": store["c/0/0"]})[...] == values).all()


def test_zarr_2_as_netcdf_and_gdal_spell_it():
    store = {}
    zarr.create_array(store, data=numbered((4,), "u1"), compressors={"id": "blosc"}, zarr_format=2)
    meta = json.loads(store[".zarray"].to_bytes()) | {"dtype": "u1", "fill_value": 0.0}
    meta["compressor"] |= {"clevel": "5", "shuffle": "BYTE"}
    del meta["filters"]
    assert opened(meta, ".zarray", **{"0": store["0"]})[:].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("values", "rounded"),
    [
        (
            np.uint8([0, 1, 10, 11, 100, 123, 200, 208, 209, 255]),
            [0, 1, 10, 12, 96, 128, 192, 192, 224, 224],
        ),
        (np.int16([-11, -32768, 32767, 9]), [-12, -32768, 28672, 8]),
        (
            np.float32([0.1, 1.2, 12.3, 1234.5, np.nan, -np.inf]),
            [0.1015625, 1.25, 12, 1280, np.nan, -np.inf],
        ),
        (np.complex64([1.2 + 12.3j]), [1.25 + 12j]),
    ],
)
def test_the_registered_bitround_codec(values, rounded):
    meta = document(values.shape, values.dtype, [field("bitround", keepbits=3), LITTLE])
    assert not lc.metadata.validate_array_metadata_v3(meta)
    chunk = lc.CodecPipeline.resolve(meta).encode(values)
    np.testing.assert_array_equal(
        opened(meta, **{"c/0": chunk})[:], np.array(rounded, values.dtype)
    )
