"""Every case, error and query that luxar's own run left in the reference data."""

import json
import warnings

import numpy as np
import pytest
import zarr

import leafcube as lc
from tests.support import needs

pytestmark = pytest.mark.kernels

FOLDER = needs.data("encodings")
INDEX = json.loads((FOLDER / "index.json").read_text())
INPUTS = dict(np.load(FOLDER / "inputs.npz"))
DECODED = np.load(FOLDER / "decoded.npz")
OUTPUTS = [(case["store"], output) for case in INDEX["cases"] for output in case["outputs"]]
WRITTEN = [case for case in INDEX["cases"] if case["call"]]


def arguments(entry):
    given = {k: tuple(v) if isinstance(v, list) else v for k, v in entry["args"].items()}
    if given.get("compressor") == "width_aware":
        given["compressor"] = lc.encoding.WIDTH_AWARE_DEFAULT
    if "semantic_type" in given:
        given["semantic_type"] = lc.encoding.SemanticType(given["semantic_type"])
    return given


def data_of(entry):
    return INPUTS[entry["input"]] if "input" in entry else entry["scalar"]


def run(case, encoder, root):
    if case["call"] == "encode_cholesky_split":
        halves = INPUTS[case["diag"]], INPUTS[case["offdiag"]]
        return encoder.encode_cholesky_split(root, *halves, **arguments(case))
    parent, _, name = case["path"].rpartition("/")
    group = root.require_group(parent) if parent else root
    return (encoder.encode(data_of(case), group, name, **arguments(case)),)


def assert_decodes_as_luxar(array, root, output):
    ours, theirs = lc.encoding.ArrayDecoder().decode(array, root), DECODED[output["decoded"]]
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if "log" in str(output["encoding"]) or output["encoding"] == "array_ref":
        np.testing.assert_array_max_ulp(ours, theirs, 1)  # NumPy's exp depends on the processor
    else:
        np.testing.assert_array_equal(ours, theirs)


def test_the_reference_data_is_complete():
    assert [len(INDEX[part]) for part in ("cases", "errors", "queries")] == [124, 21, 135]
    assert len({output["encoding"] for _, output in OUTPUTS} - {None}) == 27


@pytest.mark.parametrize(("store", "output"), OUTPUTS, ids=[o["decoded"] for _, o in OUTPUTS])
def test_decoding_gives_luxars_values(store, output):
    root = zarr.open_group(FOLDER / store, mode="r")
    assert_decodes_as_luxar(root[output["path"]], root, output)


@pytest.mark.parametrize("case", WRITTEN, ids=lambda case: case["outputs"][0]["decoded"])
def test_encoding_gives_luxars_metadata_and_codes(case, capsys):
    expected = zarr.open_group(FOLDER / case["store"], mode="r")
    root = zarr.group(zarr_format=expected.metadata.zarr_format)
    encoder = lc.encoding.ArrayEncoder(**case.get("encoder", {}))
    for earlier in WRITTEN[: WRITTEN.index(case)]:
        if earlier.get("shared_encoder", "") == case.get("shared_encoder"):
            run(earlier, encoder, root)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reports = run(case, encoder, root)
    assert [warning.category for warning in caught] == [lc.LeafcubeWarning] * ("warns" in case)
    assert capsys.readouterr() == ("", "")
    for output, report in zip(case["outputs"], reports, strict=True):
        ours, theirs = root[output["path"]], expected[output["path"]]
        assert report.encoding == output["encoding"]
        # As text, so that 0 and 0.0 differ.
        assert json.dumps(ours.attrs["encoding"], sort_keys=True) == json.dumps(
            theirs.attrs["encoding"], sort_keys=True
        )
        extra = {"leafcube_checksum"} if report.encoding == "array_ref" else set()
        assert set(ours.attrs) == {"encoding"} | extra
        layout = ours.metadata.to_dict() | {"attributes": None}
        assert layout == theirs.metadata.to_dict() | {"attributes": None}
        assert ours.nchunks_initialized == theirs.nchunks_initialized
        np.testing.assert_array_equal(ours[...], theirs[...])
        assert_decodes_as_luxar(ours, root, output)


@pytest.mark.parametrize("entry", INDEX["errors"], ids=str)
def test_what_luxar_refuses_is_refused(entry):
    root = zarr.group()
    with pytest.raises(ValueError):
        lc.encoding.ArrayEncoder().encode(data_of(entry), root, "x", **arguments(entry))
    assert list(root) == []


@pytest.mark.parametrize("query", INDEX["queries"], ids=lambda q: f"{q['call']}-{q['input']}")
def test_queries_give_luxars_answers(query):
    data, expected = INPUTS[query["input"]], query["result"]
    if query["call"] == "gridded_axis_step":
        answer = lc.encoding.gridded_axis_step(data[:, query["column"]], **query["args"])
        assert answer == (expected and tuple(expected))
        return
    answer = getattr(lc.encoding.ArrayEncoder(), query["call"])(data, **arguments(query))
    if expected is None or isinstance(expected, bool):
        assert answer is expected
    elif query["call"] == "coordinate_round_trip_slack":
        final_cast = np.spacing(abs(data).max(axis=0).astype("float32")) / 2
        assert (answer >= expected).all()
        assert (answer <= expected + 1.000001 * final_cast.astype("float64")).all()
        np.testing.assert_array_equal(answer == 0, np.equal(expected, 0))
    else:
        assert answer == pytest.approx(expected, rel=1e-14)
