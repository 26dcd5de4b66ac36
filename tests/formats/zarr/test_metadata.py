import json
import pickle
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import leafcube as lc
from leafcube.metadata import Chunk, Problem, validate_array_metadata_v3
from tests.formats.zarr.support import (
    CRC,
    LITTLE,
    ZSTD,
    document,
    field,
    located,
    records,
    save,
    sharded,
    spoiled,
    transpose,
)
from tests.support import needs

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def verdicts():
    return records("verdicts.jsonl")


def listed(problems):
    return {(tuple(problem["loc"]), problem["kind"]) for problem in problems}


def test_every_verdict(verdicts):
    assert len(verdicts) == 368
    found = {v["id"]: located(validate_array_metadata_v3(v["document"])) for v in verdicts}
    assert found == {v["id"]: listed(v.get("better", v["problems"])) for v in verdicts}


def test_the_fill_round_trip_of_every_case_and_reading_warns(verdicts):
    cases = [v for v in verdicts if v["id"].startswith("roundtrip/")]
    assert len(cases) == 15
    for case in cases:
        expected = listed(case.get("round_trip", []))
        assert located(lc.metadata.check_fill_round_trip(case["document"])) == expected, case["id"]
        with warnings.catch_warnings(record=True, action="always") as caught:
            lc.CodecPipeline.resolve(case["document"])
        assert ["fill value" in str(w.message) for w in caught] == [True] * len(expected)


def spelled(stage):
    chunk, handed = stage.incoming, None
    if chunk is not None:
        lengths = None if chunk.lengths is None else [a and sorted(a) for a in chunk.lengths]
        handed = {"lengths": lengths, "data_type": chunk.data_type and chunk.data_type.name}
    return {"handed": handed} | {key: list(map(spelled, s)) for key, s in stage.inner.items()}


def test_every_codec_is_handed_the_recorded_chunk(verdicts):
    cases = [v for v in verdicts if "stages" in v]
    assert len(cases) > 100
    for case in cases:
        meta, lengths = case["document"], None
        if isinstance(meta["shape"], list):
            lengths, _ = lc.metadata.chunk_grid_lengths(meta["chunk_grid"], meta["shape"])
        stages, _ = lc.metadata.read_pipeline(meta["codecs"], Chunk(lengths, meta["data_type"]))
        assert list(map(spelled, stages)) == case["stages"], case["id"]


def test_a_valid_document_is_readable_unless_it_has_unknown_parts(verdicts):
    for case in verdicts:
        valid = not case.get("better", case["problems"])
        try:
            with warnings.catch_warnings(action="ignore"):
                meta = lc.metadata.ArrayMetadata(case["document"])
        except lc.FormatError:
            assert not valid or case.get("unknown") or "better" in case, case["id"]
        else:
            assert valid, case["id"]
            assert "example." not in json.dumps(case["document"]), case["id"]
            copy = pickle.loads(pickle.dumps(meta))
            assert (copy, copy.dtype, copy.inner_shape) == (meta, meta.dtype, meta.inner_shape)


def test_spoiled_documents_get_zarr_metadatas_problems(verdicts):
    theirs = needs.peer("zarr_metadata.model").read_array_metadata_v3
    only_ours = ("vlen", "numcodecs", "utf32", "structured", "_bytes")
    seeds = [v["document"] for v in verdicts if v["valid"] and "better" not in v]
    seeds = [seed for seed in seeds if not any(word in json.dumps(seed) for word in only_ours)]
    generator, invalid = random.Random(0), 0
    for _ in range(2500):
        meta = spoiled(generator.choice(seeds), generator)
        problems = validate_array_metadata_v3(meta)
        # The two documented differences: a zero scale, and waived codecs and transformers.
        ours = located(problem for problem in problems if "is zero" not in problem.message)
        expected = located(theirs(meta).problems)
        waived = {p for p in expected - ours if p[0][-1:] == ("must_understand",) and len(p[0]) > 2}
        assert ours == expected - waived, meta
        invalid += bool(ours)
    assert 1500 < invalid < 2400


@given(st.randoms(use_true_random=True), st.lists(JSON, min_size=1, max_size=4))
def test_no_value_anywhere_makes_a_check_raise(verdicts, generator, values):
    for _ in range(20):
        meta = spoiled(generator.choice(verdicts[2:])["document"], generator, values)
        problems = validate_array_metadata_v3(meta) + lc.metadata.check_fill_round_trip(meta)
        assert all(str(problem).endswith(problem.message) for problem in problems)


@pytest.mark.parametrize("depth", [300, 100_000])
@pytest.mark.parametrize("member", ["attributes", "codecs", "data_type", "fill_value"])
def test_deep_nesting_is_one_problem(member, depth):
    value = "uint8"
    for _ in range(depth):
        if member == "codecs":
            value = [field("sharding_indexed", codecs=value)]
        else:
            value = field("struct", fields=[{"name": "a", "data_type": value}])
    (problem,) = validate_array_metadata_v3(document([4], "uint8") | {member: value})
    assert (problem.loc, problem.message) == ((member,), "nested more than 256 levels deep")


def test_the_deepest_shards_allowed_validate_and_parse():
    codec = LITTLE
    for _ in range(83):
        codec = sharded([2], [codec])
    meta = document([4], "uint8", [codec])
    assert validate_array_metadata_v3(meta) == ()
    assert lc.shard.place(meta, "", [1], level=82).slot == 0


def test_python_values_that_json_cannot_hold_are_located():
    attributes = {"nan": float("nan"), "set": {1}, "keys": {1: 2}}
    meta = document([4], "float32") | {"fill_value": float("nan"), "attributes": attributes}
    places = [("fill_value",), ("attributes", "set"), ("attributes", "keys")]
    assert located(validate_array_metadata_v3(meta)) == {(loc, "invalid_json") for loc in places}
    meta["attributes"] = {"self": meta}
    assert "nested" in validate_array_metadata_v3(meta)[0].message


def test_huge_numbers_and_runs_cost_nothing():
    grid = field("rectilinear", kind="inline", chunk_shapes=[[[3, 10**5000]]])
    meta = document([4], "int8") | {"shape": [10**6000], "chunk_grid": grid, "fill_value": 10**5000}
    assert [str(problem) for problem in validate_array_metadata_v3(meta)] == [
        "fill_value: expected an integer in -128..127, got an integer of 16610 bits",
        "chunk_grid.configuration.chunk_shapes.0: covers an integer of 16612 bits of "
        "an integer of 19932 bits elements",
    ]


def test_validation_and_shard_arithmetic_import_no_heavy_library():
    script = (
        "import sys, leafcube as lc; from leafcube.cli import validate\n"
        f"meta = {document([4], 'bytes', [sharded([2], ['vlen-bytes', ZSTD])])!r}\n"
        "assert not lc.metadata.validate_array_metadata_v3(meta)\n"
        "lc.shard.place(meta, '', [0]), lc.CodecPipeline.resolve(meta)\n"
        "print(sorted({'numba', 'zarr', 'numcodecs'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("data_type", "name", "settings", "at"),
    [
        ("int16", "delta", {}, "dtype"),
        ("int16", "delta", {"dtype": "<f4"}, "dtype"),
        ("int16", "delta", {"dtype": "O"}, "dtype"),
        ("int16", "astype", {"encode_dtype": "<i3", "decode_dtype": "<i2"}, "encode_dtype"),
        ("float32", "fixedscaleoffset", {"offset": 0, "scale": 0, "dtype": "f4"}, "scale"),
        ("float32", "bitround", {"keepbits": 24}, "keepbits"),
        ("int16", "bitround", {"keepbits": 3}, None),
        ("int16", "packbits", {}, None),
        ("float32", "quantize", {"digits": 1, "dtype": "<f4", "x": 1}, "x"),
    ],
)
def test_numcodecs_filters_are_judged(data_type, name, settings, at):
    meta = document([4], data_type, [field(f"numcodecs.{name}", **settings), LITTLE])
    (problem,) = validate_array_metadata_v3(meta)
    assert problem.loc == ("codecs", 0, "configuration", *([at] if at else []))


def test_a_numcodecs_filter_hands_on_its_type_and_pickle_is_never_run():
    widen = field("numcodecs.astype", encode_dtype="<i4", decode_dtype="|u1")
    (problem,) = validate_array_metadata_v3(document([4], "uint8", [widen, "bytes"]))
    assert str(problem) == "codecs.1.configuration.endian: is required for int32"
    with pytest.raises(lc.FormatError, match="codecs.0: the codec 'numcodecs.pickle' is unknown"):
        lc.CodecPipeline.resolve(document([4], "uint8", ["numcodecs.pickle"]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "dtype",
    ["bool", "u1", ">i4", "f2", "c16", "M8[10ms]", "m8[D]", "U3", "S3", "V4", str, "i2,f8"],
)
def test_default_documents_and_zarr_pythons_own_are_valid_and_agree(tmp_path, dtype):
    theirs = zarr.create_array(tmp_path / "theirs", shape=(3, 0), chunks=(2, 2), dtype=dtype)
    stored = json.loads((tmp_path / "theirs" / "zarr.json").read_text())
    assert validate_array_metadata_v3(stored) == ()
    assert validate_array_metadata_v3(theirs.metadata.to_dict()) == ()
    ours = json.loads(json.dumps(lc.metadata.default_array_metadata_v3((3, 0), dtype)))
    parsed = lc.metadata.ArrayMetadata(ours)
    assert parsed.dtype == lc.metadata.ArrayMetadata(stored).dtype
    assert parsed.dtype == (theirs.dtype if dtype is str else theirs.dtype.newbyteorder("="))


def test_default_chunks_are_moderate_and_bad_arguments_are_named():
    make = lc.metadata.default_array_metadata_v3
    meta = lc.metadata.ArrayMetadata(make((10**6, 3000), "uint8", inner_shape=(100, 7)))
    assert 2**20 < np.prod(meta.chunk_shape) <= 2**22
    for options, text in [
        ({"fill_value": 256}, "fill_value"),
        ({"chunk_shape": (2, 2)}, "chunk_shape"),
        ({"chunk_shape": (4,), "inner_shape": (3,)}, "does not divide"),
        ({"inner_shape": (2, 2)}, "axes"),
    ]:
        with pytest.raises(ValueError, match=text):
            make((4,), "uint8", **options)
    with pytest.raises(ValueError, match="no data type for NumPy's object"):
        make((4,), object)
    assert make((4,), "float32", fill_value=np.nan)["fill_value"] == "NaN"


@pytest.mark.parametrize(
    ("data_type", "fill", "bits"),
    [
        ("float32", "0x7f800001", "7f800001"),
        ("float32", "NaN", "7fc00000"),
        ("float16", 1e10, "7c00"),
        ("float64", -(10**400), "fff0000000000000"),
        ("float32", 2**60 + 2**36 + 1, "5d800001"),
        ("uint64", 2**64 - 1, "ffffffffffffffff"),
    ],
    ids=range(6),
)
def test_fill_values_keep_their_bits(data_type, fill, bits):
    value = lc.metadata.ArrayMetadata(document([1], data_type, fill=fill)).fill_value
    assert value.tobytes()[::-1].hex() == bits


def test_storage_classes():
    def struct(*types):
        return field(
            "struct", fields=[{"name": f"f{i}", "data_type": t} for i, t in enumerate(types)]
        )

    cases = [struct("int8", "bool"), struct("r16", "int16"), struct("r16", "int8"), "r12", "x.y", 7]
    assert list(map(lc.metadata.storage_of, cases)) == ["single_byte", "multi_byte", *[None] * 4]


class Celsius(lc.metadata.DataType):
    name, storage, family, dtype = "example.celsius", "multi_byte", "integer", np.dtype("int16")

    def check_fill(self, value):
        if not isinstance(value, int) or value < -273:
            yield Problem((), "is below absolute zero")


class Flatten(lc.metadata.ArrayToArrayCodec):
    name = "example.flatten"

    def configure(self, config):
        self.rank = config.integer("rank", 1, 4)
        self.target = config.field("data_type", lc.metadata.DataType)

    def check_chunk(self, chunk):
        if chunk.rank not in (None, self.rank):
            yield Problem(("rank",), "is not the chunk's")

    def hands_on(self, chunk):
        return Chunk([int(np.prod(chunk.shape))], self.target)

    def encode(self, array, chunk):
        return array.ravel().astype(self.target.dtype)

    def decode(self, array, chunk):
        return array.reshape(chunk.shape)


@pytest.fixture
def registered():
    yield [lc.metadata.register(definition) for definition in (Celsius, Flatten)]
    for definition in (Celsius, Flatten):
        lc.metadata.unregister(definition)


def test_registered_definitions_validate(registered):
    def places(flatten, fill=0, after=(LITTLE,)):
        codecs = [field("example.flatten", **flatten), *after]
        meta = document([2, 3], "example.celsius", codecs) | {"fill_value": fill}
        return {".".join(map(str, p.loc)) for p in validate_array_metadata_v3(meta)}

    sound, first = {"rank": 2, "data_type": "int32"}, "codecs.0.configuration"
    assert places(sound) == set()
    assert places(sound | {"rank": 3}, -300) == {"fill_value", f"{first}.rank"}
    assert places({"rank": 9, "data_type": "r12", "x": 1}) == {
        f"{first}.{key}" for key in ("rank", "data_type", "x")
    }
    assert places(sound, after=[transpose(1, 0), "bytes"]) == {
        "codecs.1.configuration.order",
        "codecs.2.configuration.endian",
    }


def test_registered_definitions_read_and_pickle(registered, tmp_path):
    codecs = [field("example.flatten", rank=2, data_type="int32"), LITTLE, CRC]
    meta = document([4, 3], "example.celsius", codecs, [2, 3], fill=-40)
    pipeline = pickle.loads(pickle.dumps(lc.CodecPipeline.resolve(meta)))
    stored = pipeline.encode([[1, 2, 3], [4, 5, 6]])
    assert stored[:-4] == np.arange(1, 7, dtype="<i4").tobytes()
    array = lc.open_array(save(tmp_path, meta, {"c/0/0": stored}))
    assert (array.dtype, array[1:3, 1].tolist()) == (np.int16, [5, -40])
    stages, _ = lc.metadata.read_pipeline(codecs, Chunk([2, 3], "int16"))
    assert pickle.loads(pickle.dumps((registered, stages))) == (registered, stages)


def test_bad_definitions_are_refused():
    def defined(name):
        return type("Mine", (lc.metadata.BytesToBytesCodec,), {"name": name})

    for name, text in [("zstd", "leafcube itself"), ("Bad Name", "lower-case"), ("", "lower-case")]:
        with pytest.raises(ValueError, match=text):
            lc.metadata.register(defined(name))
    with pytest.raises(TypeError, match="subclass"):
        lc.metadata.register(dict)
    with pytest.raises(TypeError, match="subclass"):
        lc.metadata.register(type("Kindless", (lc.metadata.Codec,), {"name": "example.x"}))
    with pytest.raises(ValueError, match="not registered"):
        lc.metadata.unregister(defined("example.never"))
