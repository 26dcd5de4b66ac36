"""What each NASA product gives alone, and the filters that must not lapse."""

import io
import zipfile

import h5py
import numpy as np
import pytest

import leafcube as lc
from tests.readers.points import tracks
from tests.readers.points.support import COARSE, digests, heights, save
from tests.readers.points.test_gedi import l1b
from tests.readers.points.test_icesat2 import photons
from tests.support import needs


def real(pattern):
    (path,) = needs.data("lidar").glob(pattern)
    return path


def nasa(pattern, *names):
    """Return columns of all beams of a real granule, as h5py reads them."""
    path = real(pattern)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            path = io.BytesIO(archive.read(next(n for n in archive.namelist() if n.endswith("h5"))))
    with h5py.File(path) as file:
        beams = [file[beam] for beam in file if beam.startswith(("BEAM", "gt"))]
        return [np.concatenate([beam[name][:] for beam in beams]) for name in names]


def shots(flag="quality_flag", **changes):
    """An L2A whose shot ``i`` has its ground at ``i``. Shot 0 is good; 1 to 4 each fail once."""
    arrays = {
        "shot_number": 2**57 + 1 + np.arange(5, dtype="u8"),
        "lon_lowestmode": 10.0 * np.arange(5),
        "lat_lowestmode": np.full(5, 20.0),
        "elev_lowestmode": np.arange(5.0),
        "rh": np.tile(np.linspace(-2, 30, 101), (5, 1)),
        "delta_time": 4e7 + np.arange(5) / 242,
        flag: [1, 0, 1, 1, 1],
        "degrade_flag": [0, 0, 3, 0, 0],
        "sensitivity": [0.95, 0.95, 0.95, 0.6, 0.95],
        "digital_elevation_model": [-999999, 0, 0, 0, -400],
    } | changes
    return {f"BEAM0101/{name}": values for name, values in arrays.items() if values is not None}


@pytest.mark.parametrize("flag", ["quality_flag", "l2a_quality_flag_rel3", "l2a_quality_flag_rel2"])
def test_every_version_of_the_quality_flag_filters(tmp_path, flag):
    l2a = save(tmp_path / "2a.h5", shots(flag))
    assert heights(l2a, value="elev_lowestmode") == [0]
    assert heights([l2a, save(tmp_path / "1b.h5", l1b([[200, 250]] * 5))]) == [0]


def test_version_3s_own_flag_comes_before_the_older_one(tmp_path):
    path = save(
        tmp_path / "a.h5", shots("l2a_quality_flag_rel3", l2a_quality_flag_rel2=[0, 1, 0, 0, 0])
    )
    assert heights(path, value="elev_lowestmode") == [0]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"keep_flagged": True}, [0, 1, 3]),
        ({"keep_degraded": True}, [0, 2]),
        ({"sensitivity": 0.5}, [0, 3]),
        ({"keep_cloud": True}, [0, 4]),
    ],
)
def test_each_filter_of_shots_can_be_lifted(tmp_path, options, kept):
    assert heights(save(tmp_path / "a.h5", shots()), value="elev_lowestmode", **options) == kept


def test_a_filter_whose_flag_is_missing_never_lapses_silently(tmp_path):
    waveforms = save(tmp_path / "1b.h5", l1b([[200, 250]] * 5))
    unflagged = save(tmp_path / "a.h5", shots(quality_flag=None))
    for paths in ([unflagged], [waveforms, unflagged]):
        with pytest.raises(lc.FormatError, match=r"has no .*quality_flag.*keep_flagged=True"):
            heights(paths)
    assert heights([waveforms, unflagged], keep_flagged=True) == [0, 100, 300]
    with pytest.raises(lc.FormatError, match="has no sensitivity"):
        heights(save(tmp_path / "b.h5", shots(sensitivity=None)), sensitivity=0.95)
    unplaced = save(tmp_path / "c.h5", shots(degrade_flag=None))
    with pytest.raises(lc.FormatError, match="has no degrade_flag.*keep_degraded=True"):
        heights(unplaced)
    assert heights(unplaced, value="elev_lowestmode", keep_degraded=True) == [0, 2]
    with pytest.warns(lc.LeafcubeWarning, match="has no stale_return_flag"):
        heights(real("gedi/redwood_GEDI01_B*"), beam="BEAM0000")
    arrays = {name: values for name, values in photons().items() if "quality" not in name}
    with pytest.warns(lc.LeafcubeWarning, match="has no quality_ph.*keep_echoes=True"):
        heights(save(tmp_path / "d.h5", arrays))


def test_a_shot_of_l2a_counts_once_though_it_fills_two_fields(tmp_path):
    def count():
        return lc.open_hive(root).cell_metrics(None, "count")["count"].tolist()

    first, root = save(tmp_path / "a.h5", shots()), {}
    later = save(tmp_path / "b.h5", shots(delta_time=5e7 + np.arange(5), quality_flag=[1] * 5))
    lc.ingest(first, root)
    assert count() == [1]
    lc.ingest(later, root, if_exists="append")
    assert sorted(count()) == [1, 2]
    lc.remove(root, "b.h5", field="rh")
    assert sorted(count()) == [1, 2]  # its grounds are left
    lc.remove(root, "b.h5")
    assert count() == [1]


@pytest.mark.filterwarnings("ignore:.*has no stale_return_flag")
@pytest.mark.parametrize(
    ("patterns", "options", "least", "most"),
    [
        (["redwood_GEDI01_B*", "redwood_GEDI02_A*"], {}, 318, 318),
        (["redwood_GEDI01_B*"], {}, 310, 318),
        (["redwood_GEDI01_B*"], {"clip_sigma": "zagg"}, 260, 280),
    ],
)
def test_a_real_shot_lies_at_its_lowest_mode_except_for_zagg(patterns, options, least, most):
    names = "lon_lowestmode", "lat_lowestmode", "quality_flag"
    lon, lat, flags = nasa("gedi/redwood_GEDI02_A*", *names)
    lc.ingest([real(f"gedi/{pattern}") for pattern in patterns], root := {}, **options)
    theirs = lc.morton.from_lonlat(lon[flags == 1], lat[flags == 1], 18).tolist()
    assert least <= len(digests(root, "rx_flux").keys() & theirs) <= most


def test_a_shot_may_slant_across_the_antimeridian(tmp_path):
    arrays = l1b([[200, 250, 200, 230, 240, 220, 200, 200, 200]], longitude_bin0=[179.9999])
    last = {"longitude_lastbin": [-179.9995], "latitude_lastbin": [20.0008]}
    arrays |= {f"BEAM0101/geolocation/{name}": value for name, value in last.items()}
    lc.ingest(save(tmp_path / "a.h5", arrays), root := {})
    assert list(digests(root, "rx_flux")) == [lc.morton.from_lonlat(-179.9998, 20.0004, 18)]


def test_l2a_moves_no_shot_far_and_is_needed_only_in_the_area(tmp_path):
    l2a = save(tmp_path / "2a.h5", shots(lon_lowestmode=[0.0005, 0, 0, 0, 0]))
    near = save(tmp_path / "near.h5", l1b([[200, 250]] * 2))
    other = {"shot_number": np.array([7], "u8"), "longitude_bin0": [100.0]}
    far = save(tmp_path / "far.h5", l1b([[200, 250]], **other))
    lc.ingest([near, far, l2a], root := {}, bbox=(-1, 19, 11, 21), keep_flagged=True)
    assert set(digests(root, "rx_flux")) == set(lc.morton.from_lonlat([0.0005, 10], 20, 18))


def test_real_values_are_nasas():
    agbd, flags = nasa("gedi/GEDI04_A*", "agbd", "l4_quality_flag")
    assert heights(real("gedi/GEDI04_A*")) == sorted(agbd[flags == 1])
    for name, scale in (("cover", 1), ("rh100", 0.01)):
        (wanted,) = nasa("gedi/GEDI02_B*", name)
        found = heights(real("gedi/GEDI02_B*"), value=name)
        np.testing.assert_allclose(found, np.sort(wanted) * scale, rtol=1e-6)
    (rh,) = nasa("gedi/GEDI02_A*", "rh")
    assert heights(real("gedi/GEDI02_A*"), value="rh75") == sorted(rh[:, 75].astype("f4"))
    for name in ("canopy/h_canopy", "terrain/h_te_best_fit", "canopy/h_canopy_20m"):
        (wanted,) = nasa("icesat2/atl08*", f"land_segments/{name}")
        found = heights(real("icesat2/atl08*"), value=name.partition("/")[2])
        assert found == sorted(wanted[wanted < 1e38])


@pytest.mark.parametrize(
    ("patterns", "options", "message"),
    [
        (["gedi/GEDI02_B*"], {}, "name its variable with value=, such as cover"),
        (["gedi/GEDI02_B*"], {"value": "covers"}, "no variable 'covers'"),
        (["gedi/GEDI02_B*"], {"value": "cover_z"}, r"cover_z has shape \(16, 30\)"),
        (["gedi/GEDI04_A*", "las/Megaplot.laz"], {}, "cannot share a field"),
        (["icesat2/atl03*", "icesat2/atl08*"], {"value": "h_canopy"}, "ATL03 has none to choose"),
        (["gedi/GEDI04_A*"], {"value": "agbd", "z_unit": "ft"}, "does not go with z_unit="),
    ],
)
def test_values_that_cannot_be_had_are_refused(patterns, options, message):
    with pytest.raises(ValueError, match=message):
        heights([real(pattern) for pattern in patterns], **options)


def test_cloud_is_dropped_and_counted_but_a_cliff_stays(tmp_path):
    arrays = tracks.atl03(metres=3000, beams=["gt1l"])
    z, dem = arrays["gt1l/heights/h_ph"], arrays["gt1l/geophys_corr/dem_h"]
    segment = np.repeat(np.arange(dem.size), arrays["gt1l/geolocation/segment_ph_cnt"])
    z[segment >= 100] += 400
    dem[103:] += 400  # the DEM has the cliff 60 m late
    dem[120:140] = np.finfo("f4").max
    clear = sorted(tracks.good_photons(arrays)[2])
    is_cloud = (segment > 20) & (segment < 70) & (np.arange(z.size) % 2 == 0)
    z[is_cloud] += np.linspace(200, 1000, is_cloud.sum())
    cloudy, path = tracks.good_photons(arrays)[2], tracks.save_chunked(tmp_path / "a.h5", arrays)
    kept = sorted(set(cloudy) & set(clear))
    assert heights(path) == kept
    assert (
        f"{cloudy.size - len(kept)} cloud, over 150 m"
        in lc.ingest(path, {}, orders=COARSE).notes[0]
    )
    assert heights(path, keep_cloud=True) == sorted(cloudy)


@pytest.mark.parametrize("start", [1_282_008_000, -1e9, 1.6e9, 1e30])
def test_an_impossible_delta_time_is_refused(tmp_path, start):
    path = save(tmp_path / "a.h5", photons(start=start))
    with pytest.raises(lc.FormatError, match=r"a\.h5: its delta_time of .* times=False"):
        heights(path)
    assert heights(path, times=False) == list(range(8))
