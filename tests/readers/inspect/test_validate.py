import hashlib
import json
import shutil

import numpy as np
import pytest
import zarr

import leafcube as lc
from leafcube.formats.hive.hashes import ContentHash
from tests.formats.zarr.support import document, field, numbered, save, transpose
from tests.readers.inspect.support import report, validate
from tests.support import needs
from tests.support.webserver import WebServer


@pytest.fixture
def hive(tmp_path):
    copy = tmp_path / "hive"
    shutil.copytree(needs.data("hive", "real", "gedi_cerrado"), copy, copy_function=shutil.copyfile)
    for folder in [copy, *(path for path in copy.rglob("*") if path.is_dir())]:
        folder.chmod(0o755)
    return copy


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_document_gives_all_its_problems_however_it_was_saved(tmp_path, encoding):
    path, meta = tmp_path / "draft.json", document([4, 4], "int16") | {"attributes": {"é": np.nan}}

    def write(value):
        path.write_text(json.dumps(value, indent=1, ensure_ascii=False), encoding, newline="\r\n")

    write(meta)
    assert (validate(path).exit_code, validate(path).output) == (
        0,
        "Checked 1 array: no problems.\n",
    )
    write(meta | {"codecs": [transpose(0), "bytes"]})
    result = validate(path)
    assert (result.exit_code, result.output.splitlines()[1:]) == (
        1,
        [
            f"{path}: codecs.1.configuration.endian: is required for int16",
            "Checked 1 array: 2 problems.",
        ],
    )
    first = report(path)["problems"][0]
    assert (first["object"], first["kind"]) == (str(path), "invalid_value")
    assert first["loc"] == ["codecs", 0, "configuration", "order"]


@pytest.mark.parametrize("data", [b"", b"{", b"\xff\xff\xff", b"[" * 100_000, b"9" * 5000], ids=len)
def test_what_is_not_json_is_one_problem(tmp_path, data):
    (problem,) = report(save(tmp_path, {}, {"zarr.json": data}))["problems"]
    assert (problem["object"], problem["kind"]) == (str(tmp_path / "zarr.json"), "invalid_json")


def test_every_array_under_a_group_is_checked(tmp_path):
    zarr.create_group(tmp_path).create_array("a/b/sound", data=numbered((4,)))
    cast = field("cast_value", data_type="uint8")
    save(tmp_path / "a/bad", document([2], "uint8") | {"fill_value": -1})
    save(tmp_path / "lossy", document([2], "int16", [cast, "bytes"], fill=-1))
    save(tmp_path / "odd", document([2], "uint8", ["example.codec"]))
    save(tmp_path / "orphan", {}, {"c/0": b""}).joinpath("zarr.json").unlink()
    zarr.create_array(tmp_path / "old", shape=(2,), dtype="u1", zarr_format=2)

    def names(findings):
        return {entry["object"].removeprefix(f"{tmp_path}/") for entry in findings}

    found = report(tmp_path)
    assert names(found["problems"]) == {"a/bad/zarr.json", "lossy/zarr.json", "orphan"}
    assert names(found["warnings"]) == {"odd/zarr.json"}
    assert found["checked"] == {"arrays": 5, "groups": 3, "chunks": 0, "hashes": 0}
    assert "odd/zarr.json" in names(report(tmp_path, "--deep")["problems"])


def test_nothing_to_check_is_an_error(tmp_path):
    zarr.create_group(tmp_path / "group").create_array("a", data=numbered((4,)))
    with WebServer(tmp_path) as server:
        for target, text in [
            (tmp_path / "absent", "no Zarr array, group or hive"),
            (tmp_path / "absent/zarr.json", "no Zarr array, group or hive"),
            (f"{server.url}/group", "found no array"),
        ]:
            result = validate(target)
            assert (result.exit_code, text in result.stderr) == (1, True), result.output
        with pytest.warns(UserWarning, match="Consolidated metadata"):
            zarr.consolidate_metadata(tmp_path / "group")
        assert report(f"{server.url}/group", "--deep")["checked"]["chunks"] == 1


def test_every_outside_array_and_hive_passes_deeply():
    assert report(needs.data("zarr", "arrays"), "--deep")["checked"]["arrays"] == 52
    for name in ("spec", "strata_hive", "multiproduct_hive"):
        found = report(needs.data("hive", name), "--deep")
        assert (found["problems"], found["checked"]["chunks"] > 0) == ([], True)


def test_deep_names_each_damaged_index_and_chunk(tmp_path):
    zarr.create_array(tmp_path, data=numbered((12,)), shards=(4,), chunks=(2,))
    for key, at in [("c/0", -1), ("c/2", 0)]:
        data = bytearray((tmp_path / key).read_bytes())
        data[at] ^= 1
        (tmp_path / key).write_bytes(data)
    assert report(tmp_path)["valid"]
    found = report(tmp_path / "zarr.json", "--deep")
    index, chunk = found["problems"]
    assert (index["object"], chunk["object"]) == (f"{tmp_path}/c/0", f"{tmp_path}/c/2")
    assert "crc32c checksum fails" in index["message"]
    assert chunk["message"].startswith("inner chunk [0]: zstd data is damaged")
    assert found["checked"]["chunks"] == 3


def test_deep_visits_only_the_stored_chunks_of_a_vast_array(tmp_path):
    objects = {"c/5/7": b"\0", "c/999999/3": b"", "c/5/notes": b"", "c/5/07": b""}
    found = report(save(tmp_path, document([10**9] * 2, "uint8", chunks=[1, 1]), objects), "--deep")
    assert [problem["object"] for problem in found["problems"]] == [f"{tmp_path}/c/999999/3"]
    assert found["checked"]["chunks"] == 1


@pytest.mark.parametrize("served", [False, True])
def test_deep_sees_a_changed_value_that_still_decodes(hive, served):
    (flux,) = hive.rglob("rx_flux")
    with WebServer(hive) as server:
        target = server.url if served else hive
        assert report(target, "--deep")["checked"]["hashes"] == 3
        cells = lc.open_array(flux)[:]
        cell = int(np.flatnonzero(cells)[0])
        changed = bytes([cells[cell][0] ^ 1]) + cells[cell][1:]
        zarr.open_array(flux, mode="r+")[cell : cell + 1] = np.array([changed], object)
        assert report(target)["valid"]
        problems = report(target, "--deep")["problems"]
    assert {(problem["loc"][-1], problem["kind"]) for problem in problems} == {
        ("18/rx_flux", "damaged")
    }


def test_a_lost_array_version_or_manifest_is_a_problem(hive):
    (version,) = hive.rglob("run-*")
    shutil.rmtree(version / "18/count")
    assert {problem["loc"][-1] for problem in report(hive, "--deep")["problems"]} == {"18/count"}
    shutil.rmtree(version)
    (hive / "morton_hive.json").write_text("{}")
    manifest, pointer = report(hive)["problems"]
    assert (manifest["object"], pointer["loc"][-1]) == (f"{hive}/morton_hive.json", "current")


@pytest.mark.parametrize("unit", [1, 2, 4, 8])
def test_a_ragged_hash_is_each_cells_length_and_then_its_bytes(unit):
    cells = [bytes(range(unit * count)) for count in (0, 3, 0, 0, 1, 5, 0)]
    digest = ContentHash()
    for part in (cells[:3], cells[3:4], [], cells[4:]):
        digest.add_ragged(b"".join(part), list(map(len, part)))
    framed = b"".join(len(cell).to_bytes(8, "little") + cell for cell in cells)
    assert digest.hexdigest() == hashlib.sha256(framed).hexdigest()
