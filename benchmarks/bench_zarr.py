"""Zarr: reading a volume in either format, decoding single chunks, and validating documents."""

import json
from pathlib import Path

import numpy as np

import leafcube as lc
from benchmarks import harness
from tests.support.webserver import WebServer

SIDE, SHARD, INNER = (128, 64, 32) if harness.QUICK else (512, 256, 32)
RANDOM_CHUNKS = 20 if harness.QUICK else 1000
ZARR_PIPELINES = {
    "zarrs": "zarrs.ZarrsCodecPipeline",
    "zarr-python, fused": "zarr.core.codec_pipeline.FusedCodecPipeline",
}


def _write_volume(path: Path, noise: int) -> None:
    import zarr

    array = zarr.create_array(
        path,
        shape=(SIDE,) * 3,
        dtype="uint16",
        shards=(SHARD,) * 3,
        chunks=(INNER,) * 3,
        compressors=zarr.codecs.ZstdCodec(level=3),
    )
    random = np.random.default_rng(0)
    wave = (300 * np.sin(np.arange(SIDE) / 80) + 400).astype("uint16")
    for z in range(0, SIDE, SHARD):
        field = wave[z : z + SHARD, None, None] + wave[:, None] + wave
        array[z : z + SHARD] = field + random.integers(0, noise, field.shape, "uint16")


def volume(kind: str = "noisy") -> Path:
    """A smooth field. With detector noise zstd halves it, and takes most of any reader's time."""
    noise = {"noisy": 16, "smooth": 1}[kind]
    return harness.generated(f"volume-{kind}-{SIDE}.zarr", lambda path: _write_volume(path, noise))


def blosc_volume(order: str = "C") -> Path:
    """The noisy field in Zarr 2, with that format's usual compressor, in chunks of 512 KiB."""
    source = volume()

    def write(path: Path) -> None:
        import numcodecs
        import zarr

        options = {"chunks": (2 * INNER,) * 3, "compressors": numcodecs.Blosc(), "order": order}
        zarr.create_array(path, data=lc.open_array(source)[...], zarr_format=2, **options)

    return harness.generated(f"volume-blosc-{order}-{SIDE}.zarr", write)


def random_corners() -> np.ndarray:
    return INNER * np.random.default_rng(1).integers(0, SIDE // INNER, (RANDOM_CHUNKS, 3))


def random_chunks() -> list[tuple[slice, ...]]:
    return [tuple(slice(at, at + INNER) for at in row) for row in random_corners().tolist()]


def _tensorstore(path: Path, driver="zarr3"):
    kvstore = {"driver": "file", "path": str(path)}
    return harness.peer("tensorstore").open({"driver": driver, "kvstore": kvstore}).result()


def _peer_readers(path: Path) -> dict:
    import zarr

    stored = _tensorstore(path)
    readers = {"tensorstore": lambda selection: stored[selection].read().result()}
    harness.peer("zarrs")
    for name, pipeline in ZARR_PIPELINES.items():
        with zarr.config.set({"codec_pipeline.path": pipeline}):
            readers[name] = zarr.open_array(path, mode="r").__getitem__
    return readers


def _reading(kind, selections):
    """Every contender opens the array once, outside the timing, and must give the same values."""

    def prepare():
        wanted = selections()
        ours, peers = lc.open_array(volume(kind)).__getitem__, _peer_readers(volume(kind))
        for read in peers.values():
            assert np.array_equal(ours(wanted[0]), read(wanted[0]))

        def job(read):
            def run():
                for selection in wanted:
                    read(selection)

            return run

        return job(ours), {name: job(read) for name, read in peers.items()}

    return prepare


def _batched():
    array, stored = lc.open_array(volume()), _tensorstore(volume())
    corners, chunks = random_corners(), random_chunks()

    def theirs():
        with harness.peer("tensorstore").Batch() as batch:
            futures = [stored[selection].read(batch=batch) for selection in chunks]
        return [future.result() for future in futures]

    return lambda: array.read_tiles(corners, (INNER,) * 3), {"tensorstore": theirs}


def _against_tensorstore(path, driver, selection):
    def prepare():
        array, stored, key = lc.open_array(path()), _tensorstore(path(), driver), selection()
        assert np.array_equal(array[key], stored[key].read().result())
        theirs = {"tensorstore": lambda: stored[key].read(order="C").result()}
        return lambda: array[key], theirs

    return prepare


def random_points() -> tuple[np.ndarray, ...]:
    return tuple(np.random.default_rng(3).integers(0, SIDE, (3, RANDOM_CHUNKS)))


def _validating(documents):
    def prepare():
        read = harness.peer("zarr_metadata.model").read_array_metadata_v3
        batch, validate = documents(), lc.metadata.validate_array_metadata_v3
        theirs = {"zarr-metadata": lambda: [read(document).problems for document in batch]}
        return lambda: [validate(document) for document in batch], theirs

    return prepare


def _verdict_documents() -> list:
    lines = harness.outside("zarr", "verdicts.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line)["document"] for line in lines]


def _volume_document() -> dict:
    return json.loads((volume() / "zarr.json").read_bytes())


_READS = (
    ("full read", lambda: [...], 1.1),
    ("1,000 inner chunks, one at a time", random_chunks, 2),
    ("one plane", lambda: [SIDE // 2 + 7], 1.1),
    ("one plane across rows", lambda: [(..., SIDE // 2 + 7)], 1.1),
)

COMPARISONS = (
    *(
        harness.Comparison(f"Zarr, {kind} 512^3: {job}", _reading(kind, selections), target)
        for kind in ("noisy", "smooth")
        for job, selections, target in _READS
    ),
    harness.Comparison("Zarr, noisy 512^3: 1,000 inner chunks in one batch", _batched),
    harness.Comparison(
        "Zarr, noisy 512^3: 1,000 scattered points",
        _against_tensorstore(volume, "zarr3", random_points),
    ),
    harness.Comparison(
        "Zarr 2, blosc 512^3: full read", _against_tensorstore(blosc_volume, "zarr", tuple), 1
    ),
    harness.Comparison(
        "Zarr 2, blosc 512^3 in Fortran order: full read",
        _against_tensorstore(lambda: blosc_volume("F"), "zarr", tuple),
    ),
    harness.Comparison("Zarr: validate 368 documents", _validating(_verdict_documents), 2),
    harness.Comparison(
        "Zarr: validate a sharded array's document 100 times",
        _validating(lambda: [_volume_document()] * 100),
        2,
    ),
)


class ZarrRatios(harness.Ratios):
    comparisons = COMPARISONS


class ReadVolume:
    def setup(self):
        self.array = lc.open_array(volume())
        self.corners, self.chunks = random_corners(), random_chunks()
        self.array[0, 0, 0]

    def time_full(self):
        self.array[...]

    def time_plane(self):
        self.array[SIDE // 2]

    def time_chunks_one_at_a_time(self):
        for selection in self.chunks:
            self.array[selection]

    def time_chunks_batched(self):
        self.array.read_tiles(self.corners, (INNER,) * 3)

    def time_points(self):
        self.array[random_points()]

    def peakmem_points(self):
        self.array[random_points()]

    def time_open_and_read_one_value(self):
        lc.open_array(volume())[5, 5, 5]

    def peakmem_full(self):
        self.array[...]

    def peakmem_plane(self):
        self.array[SIDE // 2]


class RemoteVolume:
    """What a first read costs over HTTP, the document included."""

    params = (("chunk", "plane"),)
    param_names = ("selection",)

    def setup(self, selection):
        with WebServer(volume()) as self.server:
            lc.open_array(self.server.url)[random_chunks()[0] if selection == "chunk" else 7]

    def track_requests(self, selection):
        return len(self.server.requests)

    def track_bytes(self, selection):
        return self.server.bytes_sent

    track_requests.unit, track_bytes.unit = "requests", "bytes"


class Documents:
    def setup(self):
        self.document = _volume_document()
        self.meta = lc.metadata.ArrayMetadata(self.document)
        self.index = lc.shard.pack(self.meta, [b"x"] * (SHARD // INNER) ** 3)[
            (SHARD // INNER) ** 3 :
        ]

    def time_validate(self):
        lc.metadata.validate_array_metadata_v3(self.document)

    def time_parse(self):
        lc.metadata.ArrayMetadata(self.document)

    def time_place_and_extent(self):
        lc.shard.extent(self.meta, self.index, lc.shard.place(self.meta, "", (1, 2, 3)).slot)


class CastValue:
    params = (("nearest-even", "nearest-away"), ("int16", "float32"))
    param_names = ("rounding", "target")

    def setup(self, rounding, target):
        self.values = np.random.default_rng(2).normal(0, 1000, 2**20)
        document = lc.metadata.default_array_metadata_v3(self.values.shape, "float64")
        cast = {"data_type": target, "rounding": rounding}
        document["codecs"].insert(0, {"name": "cast_value", "configuration": cast})
        self.pipeline = lc.CodecPipeline.resolve(document)
        self.encoded = self.pipeline.encode(self.values)

    def time_encode(self, rounding, target):
        self.pipeline.encode(self.values)

    def time_decode(self, rounding, target):
        self.pipeline.decode(self.encoded)

    def peakmem_encode(self, rounding, target):
        self.pipeline.encode(self.values)
