"""ATL03, its classes from ATL08, and ATL06."""

import json

import h5py
import numpy as np
import pytest

import leafcube as lc
from leafcube.readers.points import granule
from tests.readers.points.support import COARSE, array_attributes, digests, heights, save
from tests.support import needs
from tests.writers.support import run

FILL = np.finfo("f4").max


def photons(beam="gt1l", start=1e8, **changes):
    """Photon ``i`` has height ``i``. They lie in segments of three, none, two and three."""
    arrays = {
        "heights/lon_ph": np.full(8, 10.0),
        "heights/lat_ph": np.full(8, 20.0),
        "heights/h_ph": np.arange(8, dtype="f4"),
        "heights/delta_time": start + np.arange(8) * 1e-4,
        "heights/signal_conf_ph": np.full((8, 5), 4, "i1"),
        "heights/quality_ph": np.zeros(8, "i1"),
        "geolocation/segment_id": [70, 71, 72, 73],
        "geolocation/segment_ph_cnt": [3, 0, 2, 3],
        "geolocation/ph_index_beg": [1, 0, 4, 6],
        "geolocation/podppd_flag": [0, 0, 0, 0],
    }
    return {f"{beam}/{k}": changes.get(k.split("/")[1], values) for k, values in arrays.items()}


def listed(codes, start=1e8):
    """ATL08's record of photons 1, 3 and 7, and of one in a segment that ATL03 lacks."""
    columns = {
        "ph_segment_id": [70, 72, 73, 74],
        "classed_pc_indx": [2, 1, 3, 1],
        "classed_pc_flag": [*codes, 1],
        "delta_time": start + np.array([1, 3, 7, 8]) * 1e-4,
    }
    return {f"gt1l/signal_photons/{name}": values for name, values in columns.items()}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, request):
    monkeypatch.setattr(granule, "BATCH_POINTS", 1000 if "real" in request.node.name else 3)


@pytest.mark.parametrize("counts", [[3, 0, 2, 3], [9, 0, 2, 3]])
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [0, 5, 6]),
        ({"keep_echoes": True}, [0, 1, 2, 5, 6, 7]),
        ({"keep_degraded": True}, [0, 3, 5, 6]),
        ({"confidence": -2}, list(range(8))),
    ],
)
def test_echoes_and_degraded_segments_go_but_saturation_stays(tmp_path, counts, options, kept):
    flags = {"quality_ph": [0, 1, 2, 0, 3, 10, 20, 21], "podppd_flag": [0, 0, 2, 0]}
    path = save(tmp_path / "a.h5", photons(**flags, segment_ph_cnt=counts))
    assert heights(path, **options) == kept


def test_surfaces_add_up(tmp_path):
    flags = np.full((8, 5), -1, "i1")
    flags[0, 0] = flags[1, 4] = flags[2, 1] = 4
    path, root = save(tmp_path / "a.h5", photons(signal_conf_ph=flags)), tmp_path / "hive"
    both = ["--surface", "land", "--surface", "inland-water"]
    assert run("ingest", path, "-o", root, "--orders", "0,2,4", *both).exit_code == 0
    assert [rows[:, 0].tolist() for rows in digests(root).values()] == [[0, 1]]


@pytest.mark.parametrize(("facing", "strong"), [(0, 0), (1, 100)])
def test_beams_are_chosen_by_strength(tmp_path, facing, strong):
    right = photons("gt1r", h_ph=np.arange(100, 108.0))
    path = save(tmp_path / "a.h5", photons() | right | {"orbit_info/sc_orient": [facing]})
    assert heights(path, beam="strong") == list(range(strong, strong + 8))
    assert heights(path, beam=["weak"]) == list(range(100 - strong, 108 - strong))


def test_empty_beams_and_granules_are_skipped_with_a_note(tmp_path):
    hollow = {name: np.zeros(0) for name in photons("gt2l")}
    paths = [
        save(tmp_path / "a.h5", hollow),
        save(tmp_path / "b.h5", {"orbit_info/rgt": [1]}),
        save(tmp_path / "c.h5", {}, short_name="ATL03"),
        save(tmp_path / "d.h5", photons() | hollow | {"gt3l/geolocation/segment_id": [1]}),
    ]
    done = lc.ingest(paths, root := {}, orders=COARSE)
    assert done.points == 8
    assert all("skipped, with no photons" in note for note in done.notes[:3])
    assert "empty, and skipped: gt2l, gt3l" in done.notes[3]
    assert array_attributes(root)["vertical_datum"] == "WGS84 ellipsoid"


@pytest.mark.parametrize(
    "changes", [{}, {"ph_index_beg": [1, 0, 3, 5]}, {"segment_ph_cnt": [4, 0, 2, 3]}]
)
def test_each_pass_takes_the_classes_of_its_own_atl08(tmp_path, changes):
    later = photons(start=2e8, h_ph=np.arange(100, 108.0), **changes)
    granules = [listed([1, 2, 3], 2e8), photons(**changes), listed([3, 1, 1]), later]
    paths = [save(tmp_path / f"{i}.h5", arrays) for i, arrays in enumerate(granules)]
    assert heights(paths, classes="ground") == [3, 7, 101]
    assert heights(paths, classes=["canopy", 3]) == [1, 103, 107]


def test_classes_that_cannot_be_joined_are_refused(tmp_path):
    atl03 = save(tmp_path / "3.h5", photons())
    atl08 = save(tmp_path / "8.h5", listed([1, 1, 1], 1e8 + 1e-4))
    for paths, classes, message in [
        ([atl03, atl08], "ground", "do not have the times"),
        ([atl03], "ground", "needs the ATL08"),
        ([atl08], None, "give the ATL03"),
        ([atl03, atl08], "building", "ATL08 has no class 'building'"),
    ]:
        with pytest.raises(ValueError, match=message):
            heights(paths, classes=classes)


def test_another_product_is_named(tmp_path):
    path = save(tmp_path / "a.h5", {"gt1l/sea_ice_segments/x": [1]}, short_name="ATL07")
    with pytest.raises(ValueError, match="is ATL07"):
        heights(path)


@pytest.mark.parametrize(("code", "name"), list(enumerate(["noise", "ground", "canopy", "top"])))
def test_real_classes_match_one_for_one_in_spite_of_a_faulty_index(code, name):
    paths = [needs.data("lidar", "icesat2", f"atl0{n}_clip.h5") for n in (3, 8)]
    with h5py.File(paths[0]) as atl03, h5py.File(paths[1]) as atl08:
        z, segments = atl03["gt1r/heights/h_ph"][:], atl03["gt1r/geolocation"]
        ids = np.repeat(segments["segment_id"], segments["segment_ph_cnt"])
        by_segment = {i: z[ids == i] for i in segments["segment_id"][:]}
        names = ("ph_segment_id", "classed_pc_indx", "classed_pc_flag")
        rows = zip(*(atl08["gt1r/signal_photons"][column][:] for column in names), strict=True)
        wanted = [by_segment[i][n - 1] for i, n, c in rows if c == code and i in by_segment]
    assert heights(paths, classes=name) == sorted(wanted)
    assert len(wanted) > 100


def test_real_photons_warn_of_a_filter_that_keeps_almost_none():
    path = needs.data("lidar", "icesat2", "atl03_clip.h5")
    with pytest.warns(UserWarning, match="only 54 of 6,809 photons .* confidence="):
        heights(path, confidence=3)


def test_real_land_ice_loses_its_fills_and_poor_segments():
    path = needs.data("lidar", "icesat2", "processed_ATL06_20181015100401_02560110_003_01.h5")
    with h5py.File(path) as file:
        beams = [file[f"{name}/land_ice_segments"] for name in file if name.startswith("gt")]
        z, flags = (
            np.concatenate([b[c] for b in beams]) for c in ("h_li", "atl06_quality_summary")
        )
    assert heights(path) == sorted(z[(z < FILL) & (flags == 0)])
    assert heights(path, keep_flagged=True) == sorted(z[z < FILL])


def test_real_windows_cells_and_weights_are_zaggs(tmp_path):
    given = np.load(needs.data("hive", "pipeline", "photons.npz"))
    names = {"lon_ph": "lon", "lat_ph": "lat", "h_ph": "h", "delta_time": "delta_time"}
    arrays = {f"gt1l/heights/{ours}": given[f"yearly_hive.{its}"] for ours, its in names.items()}
    root, options = tmp_path / "hive", ["--schedule", "yearly", "--orders", "2,3,5"]
    result = run(
        "ingest", save(tmp_path / "a.h5", arrays), "-o", root, "--confidence", -2, *options
    )
    assert result.exit_code == 0, result.output
    expected = json.loads(needs.data("hive", "pipeline", "yearly_hive.expected.json").read_text())
    moczarr = needs.peer("moczarr")
    for year in ("2019", "2020", "2021"):
        counts = {i: cell["count"] for i, cell in expected["windows"][year]["5"]["cells"].items()}
        ours = digests(root, window=year)
        assert {lc.morton.to_decimal(w): rows[:, 1].sum() for w, rows in ours.items()} == counts
        assert moczarr.open_hive(str(root), window=year)["count"].sum() == sum(counts.values())
