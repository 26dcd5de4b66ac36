"""Hive format 3 against zagg's rules, and damage to it."""

import base64
import json
import re
import shutil
import warnings
import zlib

import google_crc32c
import numpy as np
import pytest
import zstandard

import leafcube as lc
from leafcube.writers import cell_arrays as arrays
from tests.support import needs
from tests.writers.hive.support import counts, hashes, write
from tests.writers.support import cloud, committed, files, pointer, run, stored

HERE, AGAIN = cloud(1, 30, spread=0.2), cloud(2, 30, spread=0.2)
TIMES = np.datetime64("2020") + np.arange(30).astype("m8[D]")


def only_leaf(root):
    (leaf,) = committed(root).values()
    return leaf, leaf / pointer(leaf)["current"]


def layout(path):
    document = json.loads((path / "zarr.json").read_text())
    inner = document["codecs"][0]["configuration"]["codecs"]
    return document["data_type"], [(c["name"], c.get("configuration", {})) for c in inner]


def test_format_3_is_spelled_as_zagg_spells_it(tmp_path):
    write(tmp_path, HERE)
    leaf, version = only_leaf(tmp_path)
    (theirs,) = needs.data("hive", "real", "gedi_cerrado").glob("**/run-*/18")
    assert layout(version / "9/h_tdigest") == layout(theirs / "rx_flux")
    codecs = [("bytes", {"endian": "little"}), ("zstd", {"level": 1, "checksum": False})]
    assert layout(version / "9/count") == ("int64", codecs)
    assert layout(version / "9/morton") == ("uint64", codecs)
    assert not zstandard.get_frame_parameters(
        (version / "9/h_tdigest/c/0").read_bytes()
    ).has_checksum
    assert re.fullmatch("run-[0-9a-f]{32}-[0-9a-f]{8}", version.name)
    assert pointer(leaf) == pointer(version) | {"current": version.name}
    assert "run_id" not in pointer(leaf)
    manifest = json.loads((tmp_path / "morton_hive.json").read_text())
    assert manifest["pyramid"] == {"spec": "zagg-pyramid/1", "overview": {"orders": []}}
    assert manifest["leafcube"]["format"] == 3


def test_each_chunk_has_its_crc32c(tmp_path):
    write(tmp_path, HERE)
    for array in only_leaf(tmp_path)[1].glob("9/*/"):
        data = (array / "c/0").read_bytes()
        index = np.frombuffer(data[-16 * 16 - 4 : -4], "<i8").reshape(16, 2)
        expected = [google_crc32c.value(data[at : at + n]) if at >= 0 else 0 for at, n in index]
        text = json.loads((array / "zarr.json").read_text())["attributes"]["leafcube"]["crc32c"]
        assert np.frombuffer(base64.b64decode(text), "<u4").tolist() == expected


def test_a_stamped_version_is_never_altered(tmp_path):
    class Strict(dict):
        def __setitem__(self, key, value):
            version = re.match(r".*/run-[^/]*", key)
            assert not version or f"{version[0]}/zarr.json" not in self
            super().__setitem__(key, value)

    store = Strict()
    write(store, HERE)
    write(store, cloud(centre=(-60, -30), spread=0.01), field="other")
    write(store, AGAIN, if_exists="append")
    assert sum(key.endswith("/9/other/zarr.json") for key in store) == 2


def test_an_append_encodes_only_the_chunks_that_get_points(tmp_path, monkeypatch):
    write(tmp_path, HERE, delta=1)
    write(tmp_path, AGAIN, field="noise")
    before, framed, join = stored(tmp_path), [], arrays.vlen.join
    monkeypatch.setattr(arrays.vlen, "join", lambda *given: framed.append(1) or join(*given))
    write(tmp_path, ([HERE[0][0]], [HERE[1][0]], [5.0]), if_exists="append")
    assert len(framed) == 1
    assert sum(rows != before[word] for word, rows in stored(tmp_path).items()) == 1


@pytest.mark.parametrize("damage", ["lost", "cut short", "flipped"])
def test_damage_to_any_object_is_refused_or_does_no_harm(tmp_path, damage):
    root, sound = tmp_path / "hive", tmp_path / "sound"
    write(root, HERE, times=TIMES)
    write(root, HERE[:2] + AGAIN[2:], times=TIMES, source="second", if_exists="append")
    write(root, AGAIN, field="noise")
    options = {"if_exists": "append", "times": TIMES}
    write(shutil.copytree(root, sound), AGAIN, **options)
    leaf, version = only_leaf(root)
    rebuilt = {version / key for key in ("coverage.moc", "temporal.toc", "9/zarr.json")}
    rebuilt |= set(version.glob("9/morton/**/*"))
    for path in [path for path in leaf.rglob("*") if path.is_file() and path not in rebuilt]:
        data = path.read_bytes()
        if damage == "lost":
            path.unlink()
        else:
            flipped = bytes([data[0] ^ 1]) + data[1:]
            path.write_bytes(flipped if damage == "flipped" else data[:-1])
        before = files(root)
        with pytest.raises(lc.FormatError, match=leaf.name):
            write(root, AGAIN, **options)
        assert {k: v for k, v in files(root).items() if k != "coverage.moc"} == {
            k: v for k, v in before.items() if k != "coverage.moc"
        }
        path.write_bytes(data)
    for path in rebuilt:
        path.is_file() and path.unlink()
    write(root, AGAIN, **options)
    assert hashes(root) == hashes(sound)


@pytest.mark.parametrize("lost", ["stamp", "both documents", "leaf", "folder"])
def test_a_leaf_that_had_data_is_not_started_anew_unasked(tmp_path, lost):
    write(tmp_path, HERE)
    leaf, version = only_leaf(tmp_path)
    if lost == "stamp":
        (leaf / "zarr.json").write_text('{"zarr_format": 3, "node_type": "group"}')
    elif lost == "both documents":
        for path in (leaf / "zarr.json", version / "zarr.json", leaf.with_name("stats.json")):
            path.unlink()
    else:
        shutil.rmtree(leaf if lost == "leaf" else leaf.parent)
    with pytest.raises(lc.FormatError, match="restore it"):
        write(tmp_path, AGAIN, if_exists="append")
    shutil.rmtree(leaf, ignore_errors=True)
    write(tmp_path, HERE, if_exists="replace")
    assert sum(counts(tmp_path).values()) == 30


def flipped_results(store, key, bits):
    """Yield what is read, or None for an error or a warning, with each of ``bits`` flipped."""
    for bit in bits:
        data = bytearray(store[key])
        if bit is not None:
            data[bit >> 3] ^= 1 << (bit & 7)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                hive = lc.open_hive(store | {key: bytes(data)})
                early = hive.select(when=("2020-01-01", "2020-01-15"))
                blocks = [*early.read_tensors("h_tdigest")]
                found = [(b.tensor.tobytes(), b.mask.tobytes(), b[2:]) for b in blocks]
                yield found, hive.variables(["count"])["count"].values.tobytes()
            except (lc.FormatError, OSError, UserWarning):
                yield None


@pytest.mark.exhaustive
def test_no_flipped_bit_changes_a_result_silently():
    store, rng = {}, np.random.default_rng(0)
    write(store, HERE, times=TIMES)
    (expected,) = flipped_results(store, "coverage.moc", [None])
    assert expected[0]
    for key in [key for key in store if ".zarr/" in key]:
        bits = rng.integers(0, 8 * len(store[key]), 8).tolist()
        assert all(found in (None, expected) for found in flipped_results(store, key, bits)), key


@pytest.mark.exhaustive
def test_zagg_builds_a_pyramid_that_an_append_keeps_fresh(tmp_path):
    names = "config", "sweep_overview", "column_backfill", "sweep_stages", "pyramid_check"
    config, overview, columns, stages, check = (needs.peer(f"zagg.{name}") for name in names)
    root, orders = str(tmp_path), (2, 4, 6)
    leaves = write(root, cloud(spread=4), orders=orders).leaves
    template = config.default_config("atl03_tdigest_healpix_hive")
    template.output["grid"].update(parent_order=2, chunk_inner=4, child_order=6)
    template.output["pyramid"] = {"overviews": [4]}
    del template.output["windowing"]
    overview.declare_pyramid(root, template)
    manifest = json.loads((tmp_path / "morton_hive.json").read_text())
    columns.backfill_columns(root, manifest, {leaf: {None} for leaf in leaves})
    stages.run_stage_sweep(root, [(int(lc.morton.from_decimal(leaf)), None) for leaf in leaves])
    for total in (2000, 2030):
        assert "VERDICT: PASS" in check.format_report(check.validate_pyramid(root))
        assert run("validate", root, "--deep").exit_code == 0
        assert lc.open_hive(root).select(order=2).variables(["count"])["count"].sum() == total
        if total == 2000:
            write(root, AGAIN, orders=orders, if_exists="append")


@pytest.mark.parametrize("photons_a_pulse", [0.5, 4])
def test_a_tracks_hive_is_little_larger_than_its_gzipped_photons(photons_a_pulse):
    """A pair of beams for 25 km, over a dark forest and over snow."""
    rng, pulses = np.random.default_rng(0), np.arange(36_000)
    beams = [pulses.repeat(rng.poisson(photons_a_pulse * n, pulses.size)) for n in (0.25, 1)]
    pulse, side = np.concatenate(beams), np.repeat([0, 0.001], list(map(len, beams)))
    z = (300 + 20 * np.sin(pulse / 900) + rng.uniform(0, 25, pulse.size)).astype("f4")
    along = 6.3e-6 * pulse + 4e-8 * z
    lon, lat, seconds = -75 + side - 0.1 * along, 27 + along, 1e8 + 1e-4 * pulse
    times = lc.times.to_datetime64(lc.times.from_delta_time(seconds))
    lc.write_hive(store := {}, lon, lat, z, times=times)
    gzipped = sum(len(zlib.compress(column.tobytes(), 6)) for column in (lon, lat, z, seconds))
    assert sum(map(len, store.values())) <= 1.5 * gzipped
