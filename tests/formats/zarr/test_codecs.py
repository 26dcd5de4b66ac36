import bz2
import gzip
import json
import lzma
import tracemalloc
import zlib

import numcodecs
import numpy as np
import pytest
import zarr
import zstandard

import leafcube as lc
from tests.formats.zarr.support import (
    BIG,
    CRC,
    LITTLE,
    ZSTD,
    document,
    field,
    numbered,
    rectilinear,
    save,
    transpose,
)
from tests.support import needs

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore:Numcodecs codecs are not")]

BLOSC = field("blosc", cname="zstd", clevel=3, shuffle="bitshuffle", typesize=4, blocksize=0)
GZIP = field("gzip", level=1)
SQUEEZERS = {
    "zstd": (ZSTD, zstandard.compress),
    "zstd without a size": (ZSTD, zstandard.ZstdCompressor(write_content_size=False).compress),
    "gzip": (GZIP, gzip.compress),
    "blosc": (BLOSC, numcodecs.Blosc().encode),
    "zlib": (field("numcodecs.zlib"), zlib.compress),
    "bz2": (field("numcodecs.bz2"), bz2.compress),
    "lzma": (field("numcodecs.lzma"), lambda data: lzma.compress(data, preset=0)),
    "lz4": (field("numcodecs.lz4"), numcodecs.LZ4().encode),
}


def wrapped(name, **settings):
    return field(f"numcodecs.{name}", **settings)


def exchange(folder, values, codecs, fill=None):
    """Write with each of leafcube and zarr-python; return what zarr-python reads of its own."""
    meta = document(values.shape, values.dtype, codecs, fill=fill)
    key, pipeline = "/".join(["c", *"0" * values.ndim]), lc.CodecPipeline.resolve(meta)
    theirs = zarr.open_array(save(folder / "theirs", meta), mode="r+")
    theirs[...] = values
    expected = theirs[...]
    decoded = pipeline.decode((folder / "theirs" / key).read_bytes())
    assert (decoded.dtype, decoded.flags.writeable) == (values.dtype, True)
    np.testing.assert_array_equal(decoded, expected)
    save(folder / "ours", meta, {key: pipeline.encode(values)})
    np.testing.assert_array_equal(zarr.open_array(folder / "ours", mode="r")[...], expected)
    np.testing.assert_array_equal(lc.open_array(folder / "ours")[...], expected)
    return expected


@pytest.mark.parametrize(
    "codec",
    [
        *(GZIP, BLOSC, CRC, field("zstd", level=-5, checksum=True)),
        *(wrapped(name) for name in ("zlib", "gzip", "bz2", "lzma", "lz4", "zstd", "blosc")),
        *(wrapped(name) for name in ("crc32", "adler32", "crc32c", "fletcher32")),
        *(wrapped("crc32", location="end"), wrapped("crc32c", location="start")),
        *(wrapped("jenkins_lookup3", initval=7), wrapped("shuffle", elementsize=4)),
        wrapped("lzma", format=3, filters=[{"id": lzma.FILTER_LZMA2, "preset": 1}]),
    ],
    ids=lambda codec: codec["name"],
)
def test_byte_codecs_agree_with_zarr_python(tmp_path, codec):
    values = numbered((5, 6, 7), "int32")
    assert (exchange(tmp_path, values, [transpose(1, 2, 0), BIG, codec]) == values).all()


@pytest.mark.parametrize(
    ("dtype", "codec"),
    [
        ("int32", wrapped("delta", dtype="<i4")),
        ("int32", wrapped("delta", dtype="<i4", astype="<i2")),
        ("float64", wrapped("fixedscaleoffset", offset=1, scale=10, dtype="<f8", astype="<i2")),
        ("float64", wrapped("astype", encode_dtype="<f4", decode_dtype="<f8")),
        ("float32", wrapped("bitround", keepbits=5)),
        ("float32", wrapped("bitround", keepbits=23)),
        ("float64", wrapped("quantize", digits=1, dtype="<f8")),
        ("bool", wrapped("packbits")),
    ],
)
def test_numcodecs_filters_agree_with_zarr_python(tmp_path, dtype, codec):
    values = (numbered((5, 7), "float64") % 5 * 3.217).astype(dtype)
    found = exchange(tmp_path, values, [codec, LITTLE, ZSTD])
    np.testing.assert_allclose(found.astype(float), values.astype(float), atol=0.3)


@pytest.mark.parametrize("name", ["pcodec", "zfpy"])
def test_number_compressors_agree_with_zarr_python_and_check_the_count(tmp_path, name):
    needs.peer(name)
    values = numbered((5, 7), "float32")
    assert (exchange(tmp_path, values, [wrapped(name)]) == values).all()
    stored = (tmp_path / "ours" / "c/0/0").read_bytes()
    for shape in [(5, 6), (5, 8)]:
        with pytest.raises(lc.FormatError, match="data (holds|does not hold)"):
            lc.CodecPipeline.resolve(document(shape, "float32", [wrapped(name)])).decode(stored)


@pytest.mark.parametrize("dtype", ["bool", "f2", "c8", "u8", "M8[s]", "U2", "S3"])
def test_types_agree_with_zarr_python(tmp_path, dtype):
    values = numbered((3, 4), dtype)
    assert (exchange(tmp_path, values, [BIG]) == values).all()


def test_strings_and_byte_strings_agree_with_zarr_python(tmp_path):
    texts = np.array([["", "é\0"], ["snow ☃", "x" * 300]], np.dtypes.StringDType())
    assert (exchange(tmp_path, texts, [field("vlen-utf8"), ZSTD]) == texts).all()
    blobs, meta = [b"", b"\0\xff\0"], document([2], "variable_length_bytes")
    stored = lc.CodecPipeline.resolve(meta).encode(blobs)
    assert stored == bytes(numcodecs.VLenBytes().encode(np.array(blobs, object)))
    assert lc.CodecPipeline.resolve(meta).decode(stored).tolist() == blobs


def test_tensorstore_reads_what_encode_wrote(tmp_path):
    values = numbered((5, 6), "complex64") * (1 + 2j)
    for codec in (GZIP, BLOSC, ZSTD):
        meta = document(values.shape, "complex64", [transpose(1, 0), BIG, codec, CRC])
        save(tmp_path, meta, {"c/0/0": lc.CodecPipeline.resolve(meta).encode(values)})
        kvstore = {"driver": "file", "path": str(tmp_path)}
        stored = needs.peer("tensorstore").open({"driver": "zarr3", "kvstore": kvstore}).result()
        np.testing.assert_array_equal(stored.read().result(), values)


@pytest.fixture(params=["pipeline", "array"])
def decode(request):
    """Decode by either public route."""

    def run(meta, data):
        if request.param == "pipeline":
            return lc.CodecPipeline.resolve(meta).decode(data)
        return lc.open_array({"zarr.json": json.dumps(meta).encode(), "c/0": bytes(data)})[...]

    return run


@pytest.mark.parametrize("name", SQUEEZERS)
def test_a_bomb_is_refused_before_its_memory_is_taken(name, decode):
    codec, squeeze = SQUEEZERS[name]
    meta, bomb = document([100], "uint8", ["bytes", codec]), squeeze(bytes(2**23))
    assert not decode(meta, squeeze(bytes(100))).any()
    tracemalloc.start()
    try:
        with pytest.raises(lc.FormatError, match="more than the 100 bytes"):
            decode(meta, bomb)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", SQUEEZERS)
def test_cut_padded_and_short_streams_are_refused(name, decode):
    codec, squeeze = SQUEEZERS[name]
    meta, raw = document([100], "uint8", ["bytes", codec]), bytes(range(50)) * 2
    whole = bytes(squeeze(raw))
    for data in [*(whole[:n] for n in range(len(whole))), whole + b"junk", squeeze(raw[:-1])]:
        with pytest.raises(lc.FormatError):
            decode(meta, data)


@pytest.mark.parametrize("name", ["zstd", "zstd without a size", "gzip", "bz2"])
def test_streams_may_follow_each_other(name, decode):
    codec, squeeze = SQUEEZERS[name]
    raw = np.random.default_rng(0).bytes(200_000) + bytes(200_000)
    parts = [squeeze(part) for part in (b"", raw[:7], raw[7:], b"")]
    skippable = bytes.fromhex("5a2a4d18 02000000 abcd") if codec is ZSTD else b""
    meta = document([len(raw)], "uint8", ["bytes", codec])
    assert decode(meta, skippable.join(parts)).tobytes() == raw
    assert decode(meta, skippable.join([b"", *parts[1:3]])).tobytes() == raw


def test_checksums_are_always_verified(decode):
    values = np.frombuffer(np.random.default_rng(0).bytes(64), "uint8")
    names = ("crc32", "adler32", "fletcher32", "jenkins_lookup3")
    for codec in [CRC, field("zstd", level=1, checksum=True), *map(wrapped, names)]:
        meta = document([64], "uint8", ["bytes", codec])
        data = bytearray(lc.CodecPipeline.resolve(meta).encode(values))
        for cut in (data[:-2], data[:-4], data[:3]):
            with pytest.raises(lc.FormatError):
                decode(meta, cut)
        data[30] ^= 1
        with pytest.raises(lc.FormatError, match="checksum"):
            decode(meta, data)


@pytest.mark.parametrize(
    ("data_type", "data", "text"),
    [
        ("int16", "000000", "3 bytes where 4"),
        ("int16", "0000000000", "5 bytes where 4"),
        ("bool", "0102", "neither 0 nor 1"),
        ("?,u1", "00090200", "neither 0 nor 1"),
        ("U1", "41000000 00001100", "no code point"),
        ("string", "02000000 00000000 01000000 ff", "utf-8"),
        ("string", "ffffffff 00000000 00000000", "counts 4294967295"),
        ("bytes", "02000000 ffffffff 00000000", "past the end"),
        ("bytes", "02000000 00000000 00000000 00", "after its last"),
    ],
)
def test_bytes_that_are_no_chunk_are_refused(data_type, data, text, decode):
    with pytest.raises(lc.FormatError, match=text):
        decode(document([2], data_type), bytes.fromhex(data))


def test_the_limit_holds_for_vlen_and_for_declared_shapes():
    meta = document([1], "bytes", ["vlen-bytes", ZSTD])
    stored = lc.CodecPipeline.resolve(meta).encode([bytes(5000)])
    with pytest.raises(lc.FormatError, match="more than the 1000 bytes"):
        lc.CodecPipeline.resolve(meta, max_chunk_bytes=1000).decode(stored)
    with pytest.raises(lc.FormatError, match="raise max_chunk_bytes"):
        lc.CodecPipeline.resolve(document([1], "uint8", ["bytes", ZSTD], [2**40])).decode(stored)


def test_encode_converts_only_what_loses_nothing():
    def encode(data_type, values):
        return lc.CodecPipeline.resolve(document([2], data_type)).encode(values)

    assert encode("uint8", [1.0, 255]) == encode("uint8", np.array([1, 255], ">i4")) == b"\x01\xff"
    assert encode("float32", [np.nan, 0.5]) == np.array([np.nan, 0.5], "<f4").tobytes()
    assert encode("complex64", [1, 2]) == np.array([1, 2], "<c8").tobytes()
    assert encode("string", np.array(["a", "b"], object)) == encode("string", np.array(["a", "b"]))
    for data_type, values in [
        *(("uint8", [1, bad]) for bad in (256, -1, 0.5, np.nan)),
        *(("uint64", [1, -1]), ("float32", [0, 0.1]), ("float64", [0, 2**53 + 1])),
        *(("U1", ["a", "bc"]), ("S1", [b"a", b"bc"]), ("M8[s]", np.array([0, 1], "M8[ms]"))),
    ]:
        with pytest.raises(ValueError, match="cannot hold"):
            encode(data_type, values)
    for data_type, values in [("uint8", ["1", "2"]), ("bytes", ["a", "b"]), ("string", [1, None])]:
        with pytest.raises(TypeError):
            encode(data_type, values)
    with pytest.raises(ValueError, match=r"shape \(2,\), got \(3,\)"):
        encode("uint8", [1, 2, 3])


def test_chunks_that_differ_in_shape_are_named_by_index():
    meta = document([5, 4], "uint8") | rectilinear([2, 3], 4)
    assert lc.CodecPipeline.resolve(meta, chunk_index=(1, 0)).shape == (3, 4)
    with pytest.raises(ValueError, match="give chunk_index"):
        lc.CodecPipeline.resolve(meta)
