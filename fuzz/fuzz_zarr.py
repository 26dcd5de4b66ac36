"""Coverage-guided fuzzing of the Zarr parsers with atheris. Run it from the repository's root:

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) \\
        python -m fuzz.fuzz_zarr TARGET -max_total_time=120 -timeout=10 -rss_limit_mb=2048

TARGET is metadata, index, vlen or codecs. Any error but ``FormatError`` is a finding, and so are a
hang and a result that disagrees with a plain reference.
"""

import contextlib
import json
import random
import struct
import sys
import warnings

import atheris
import numpy as np

# Numba must see the kernels' own bytecode, so they are loaded before the rest is instrumented.
import leafcube.kernels.ragged
import leafcube.kernels.tiles

with atheris.instrument_imports(include=["leafcube"]):
    import leafcube as lc
    import leafcube.formats.vlen
    import leafcube.readers.zarr.array
    import leafcube.shard
    from leafcube.formats.documents import parse_json
    from tests.formats.zarr import support

LIMIT = 2**20
field, sharded, document = support.field, support.sharded, support.document


def _numcodecs(name, **settings):
    return field(f"numcodecs.{name}", **settings)


_BYTE_CODECS = [
    *(support.ZSTD, support.CRC, field("gzip", level=1)),
    field("blosc", cname="lz4", clevel=1, shuffle="shuffle", typesize=2, blocksize=0),
    *map(_numcodecs, ("zlib", "bz2", "lzma", "lz4", "shuffle", "fletcher32", "jenkins_lookup3")),
]
_FILTERS = [
    _numcodecs("delta", dtype="<f4"),
    _numcodecs("fixedscaleoffset", offset=1, scale=2, dtype="<f4", astype="<i2"),
    _numcodecs("quantize", digits=1, dtype="<f4"),
    _numcodecs("bitround", keepbits=3),
    field("cast_value", data_type="int16", scalar_map={"decode": [[7, "NaN"]]}),
    field("scale_offset", scale=2),
]
_CODED = [
    *(document([16, 8], "float32", [support.LITTLE, codec]) for codec in _BYTE_CODECS),
    *(document([16, 8], "float32", [codec, support.BIG]) for codec in _FILTERS),
    *(document([16, 8], "float32", [sharded([4, 4], [codec, support.BIG])]) for codec in _FILTERS),
    document([16, 8], "bool", [_numcodecs("packbits"), "bytes"]),
]


def _spoil(original, source):
    """Overwrite a few bytes of something sound, and perhaps cut it or add to it."""
    data = bytearray(original)
    for _ in range(source.ConsumeIntInRange(0, 4)):
        at = source.ConsumeIntInRange(0, len(data))
        data[at : at + source.ConsumeIntInRange(0, 8)] = source.ConsumeBytes(
            source.ConsumeIntInRange(0, 8)
        )
    return bytes(data)


def _read_corner(meta, objects):
    store = {"zarr.json": json.dumps(meta).encode(), **objects}
    array = lc.open_array(store, max_chunk_bytes=LIMIT)
    return array[(slice(4 if array.ndim < 5 else 1),) * array.ndim]


def metadata():
    seeds = [case["document"] for case in support.records("verdicts.jsonl")[3:]] + _CODED
    values = [*support.VALUES, *_FILTERS, *_BYTE_CODECS, 2**31, 2**62, 10**30, 1e308, "\ud800"]

    def run(data):
        source = atheris.FuzzedDataProvider(data)
        meta = seeds[source.ConsumeIntInRange(0, len(seeds) - 1)]
        for _ in range(source.ConsumeIntInRange(0, 3)):
            meta = support.spoiled(meta, random.Random(source.ConsumeUInt(2)), values)
        with contextlib.suppress(lc.FormatError):
            meta = parse_json(_spoil(json.dumps(meta).encode(), source), "zarr.json")
        problems = lc.metadata.validate_array_metadata_v3(meta)
        "".join(map(str, problems + lc.metadata.check_fill_round_trip(meta))).encode()
        with contextlib.suppress(lc.FormatError):
            parsed = lc.metadata.ArrayMetadata(meta)
            assert not problems
            key = parsed.chunk_key([0] * len(parsed.shape))
            _read_corner(meta, {})
            _read_corner(meta, {key: bytes(96)})

    return run


def index():
    # Without checksums, a spoiled index reaches the checks behind them.
    plain, turned = [support.LITTLE], [support.transpose(1, 0), support.BIG]
    cases = []
    for outer, inner in [("end", "start"), ("start", "end")]:
        for after in ([], [support.ZSTD]):
            codecs = [sharded([2], [sharded([1], ["bytes"], turned, inner), *after], plain, outer)]
            meta = document([4], "uint8", codecs)
            alone = document([2], "uint8", [sharded([1], ["bytes"], turned, inner)])
            body = lc.shard.pack(alone, [b"a", b"b"])
            if after:
                wrap = lc.CodecPipeline.resolve(document([len(body)], "uint8", ["bytes", *after]))
                body = wrap.encode(np.frombuffer(body, "uint8"))
            cases.append((meta, lc.shard.pack(meta, [body, body])))

    def run(data):
        source = atheris.FuzzedDataProvider(data)
        meta, shard = cases[source.ConsumeIntInRange(0, len(cases) - 1)]
        shard = _spoil(shard, source)
        with contextlib.suppress(lc.FormatError):
            found = lc.shard.extent(meta, shard[:32], 1)
            assert found.missing or found[:2] == struct.unpack_from("<2Q", shard, 16)
        with contextlib.suppress(lc.FormatError):
            _read_corner(meta, {"c/0": shard})

    return run


def _plain_vlen(data, count):
    if data[:4] != struct.pack("<I", count):
        return None
    items, at = [], 4
    for _ in range(count):
        end = at + 4 + int.from_bytes(data[at : at + 4], "little")
        items.append(data[at + 4 : end])
        at = end
    return items if at == len(data) else None


def vlen():
    blobs, texts = (lc.CodecPipeline.resolve(document([3], name)) for name in ("bytes", "string"))
    sound = texts.encode(["", "é", "abc"])

    def run(data):
        for frame in (data, _spoil(sound, atheris.FuzzedDataProvider(data))):
            try:
                items = blobs.decode(frame).tolist()
            except lc.FormatError:
                items = None
            assert items == _plain_vlen(frame, 3)
            with contextlib.suppress(lc.FormatError):
                assert [text.encode() for text in texts.decode(frame)] == items

    return run


def codecs():
    cases = []
    for meta in _CODED:
        pipeline = lc.CodecPipeline.resolve(meta, max_chunk_bytes=LIMIT)
        values = (support.numbered(pipeline.shape) % 5).astype(pipeline.dtype)
        cases.append((meta, pipeline, pipeline.encode(values)))

    def run(data):
        source = atheris.FuzzedDataProvider(data)
        meta, pipeline, sound = cases[source.ConsumeIntInRange(0, len(cases) - 1)]
        stored, results = _spoil(sound, source), []
        with contextlib.suppress(lc.FormatError):
            results.append(pipeline.decode(stored)[:4, :4].tobytes())
        if pipeline.shape == (16, 8):
            with contextlib.suppress(lc.FormatError):
                results.append(_read_corner(meta, {"c/0/0": stored}).tobytes())
            assert len(results) != 1
            assert len(set(results)) < 2

    return run


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    targets = {target.__name__: target for target in (metadata, index, vlen, codecs)}
    if len(sys.argv) < 2 or sys.argv[1] not in targets:
        sys.exit(__doc__)
    atheris.Setup([sys.argv[0], *sys.argv[2:]], atheris.instrument_func(targets[sys.argv[1]]()))
    atheris.Fuzz()
