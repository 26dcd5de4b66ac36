"""What a hive makes of granules: their identity, their fields, a reference, and a cluster."""

import sys

import h5py
import numpy as np
import pytest
import shapely

import leafcube as lc
from leafcube.writers.ingest import cluster
from tests.readers.points import tracks
from tests.readers.points.support import array_attributes, digests
from tests.readers.points.test_products import nasa, real
from tests.support.webserver import WebServer
from tests.writers.support import files, run

SMALL = (11, 13, 17)
"""Leaves of 3 km, so that a track crosses several tiles of a cluster."""


def heights(root, field="h_tdigest"):
    return {word: rows[:, 0].tolist() for word, rows in digests(root, field).items()}


def cells(arrays):
    return tracks.by_cell(*tracks.good_photons(arrays), SMALL[2])


def raised(arrays, metres):
    return {k: v + np.float32(metres) if k.endswith("h_ph") else v for k, v in arrays.items()}


def subset(arrays, first, last):
    """Cut a granule by its segments, as NSIDC's service does."""
    cut = {}
    for name, values in arrays.items():
        counts = arrays[f"{name.partition('/')[0]}/geolocation/segment_ph_cnt"]
        ends = (counts[:first].sum(), counts[:last].sum()) if "heights" in name else (first, last)
        cut[name] = values[slice(*ends)]
    return cut


@pytest.fixture(scope="module")
def arrays():
    return tracks.atl03(metres=4000)


@pytest.mark.parametrize("calls", [[[6, 7]], [[7, 6]], [[6], [7]], [[7], [6]]])
def test_of_two_releases_the_newer_counts_whatever_their_names(tmp_path, arrays, calls):
    newer, root = raised(arrays, 0.25), {}
    paths = {
        6: tracks.save_chunked(tmp_path / "z.h5", arrays, version="006"),
        7: tracks.save_chunked(tmp_path / "a.h5", newer, version="007"),
    }
    for call in calls:
        lc.ingest([paths[release] for release in call], root, orders=SMALL, if_exists="append")
    assert heights(root) == cells(newer)
    sources = lc.open_hive(root).sources
    assert sources[["name", "product", "version"]].to_numpy().tolist() == [["a.h5", "ATL03", "007"]]


def test_overlapping_areas_and_subsets_give_each_photon_once(tmp_path, arrays):
    whole = tracks.save_chunked(tmp_path / "whole.h5", arrays, version="006")
    part = tracks.save_chunked(tmp_path / "part.h5", subset(arrays, 30, 120), version="006")
    root, options = {}, {"orders": SMALL, "if_exists": "append"}
    lc.ingest(part, root, **options)
    lc.ingest([whole, part], root, bbox=(9, 44, 11, 45.02), **options)
    lc.ingest(whole, root, bbox=(9, 45.012, 11, 46), **options)
    assert heights(root) == cells(arrays)


def test_a_renamed_copy_at_a_url_is_nothing_to_do(tmp_path, arrays):
    lc.ingest(tracks.save_chunked(tmp_path / "a.h5", arrays), root := {}, orders=SMALL)
    tracks.save_chunked(tmp_path / "b.h5", arrays, 77)
    before = dict(root)
    with WebServer(tmp_path) as server:
        done = lc.ingest(f"{server.url}/b.h5", root)
    assert done.unchanged == len(done.leaves)
    assert root == before


@pytest.mark.parametrize(
    ("name", "attributes", "version"),
    [
        ("ATL03_20200101000000_01230405_006_02.h5", {}, "006_02"),
        ("a.h5", {"identifier_product_doi": "doi:10.5067/ATLAS/ATL03.007"}, "007"),
        ("2020.h5", {}, None),
    ],
)
def test_a_version_is_found_wherever_a_subset_keeps_it(tmp_path, arrays, name, attributes, version):
    with h5py.File(tracks.save_chunked(tmp_path / name, subset(arrays, 0, 9)), "r+") as file:
        file.attrs.update(attributes)
    lc.ingest(tmp_path / name, root := {}, orders=SMALL)
    assert lc.open_hive(root).sources["version"].dropna().tolist() == [version][: bool(version)]


@pytest.mark.parametrize("pattern", ["gedi/redwood_GEDI02_A*", "gedi/GEDI02_A*"])
def test_l2a_alone_gives_nasas_ground_and_heights(pattern):
    names = "lon_lowestmode", "lat_lowestmode", "elev_lowestmode", "rh", "quality_flag"
    *columns, flags = nasa(pattern, *names)
    lon, lat, ground, rh = (column[flags == 1] for column in columns)
    lc.ingest(real(pattern), root := {})
    hive = lc.open_hive(root)
    found = hive.point_metrics(lon=lon, lat=lat)
    np.testing.assert_allclose(found["ground"], ground, atol=0.005)
    np.testing.assert_allclose(found["canopy_height"], rh[:, 98], atol=0.005)
    each = hive.cell_metrics(names=["rh25", "rh50", "rh98", "rh100"])
    assert len(each) == lon.size
    for percent in (25, 50, 98, 100):
        np.testing.assert_allclose(
            np.sort(each[f"rh{percent}"]), np.sort(rh[:, percent]), atol=0.005
        )


def test_biomass_for_a_polygon_is_two_calls():
    lc.ingest(real("gedi/GEDI04_A*"), root := {})
    hive, world = lc.open_hive(root), [shapely.box(-179, -60, 0, 60), shapely.box(0, -60, 179, 60)]
    assert hive.polygon_metrics(polygons=world)["mean"].max() == pytest.approx(35.476, abs=1e-3)
    assert array_attributes(root, "agbd")["units"] == "Mg/ha"
    assert hive.sources[["product", "version"]].to_numpy().tolist() == [["GEDI04_A", "002_002_01"]]
    with pytest.raises(ValueError, match="agbd"):
        hive.cell_metrics(names=["canopy_height"])


def test_a_reference_is_taken_off_each_point_and_recorded(tmp_path, arrays):
    def slope(lon, lat):
        return np.where(lat < 45.03, 100 + 30_000 * (lat - 45), np.nan)

    lon, lat, z = tracks.good_photons(arrays)
    path = tracks.save_chunked(tmp_path / "a.h5", arrays)
    done = lc.ingest(path, root := {}, orders=SMALL, reference=slope)
    above, known = (z - slope(lon, lat)).astype("f4"), lat < 45.03
    assert heights(root) == tracks.by_cell(lon[known], lat[known], above[known], SMALL[2])
    assert f"{np.count_nonzero(~known):,} without a height of the reference" in done.notes[0]
    attributes = array_attributes(root)
    assert (attributes["reference_surface"], attributes["vertical_datum"]) == (
        "a function",
        "ground",
    )
    with pytest.raises(ValueError, match="ground"):
        lc.ingest(path, root, if_exists="append")


def test_a_reference_leaves_shots_whole_and_fills_as_they_are(tmp_path):
    lc.ingest(real("gedi/GEDI02_A*"), plain := {})
    lc.ingest(real("gedi/GEDI02_A*"), lowered := {}, reference=700)
    for field in ("rh", "rh_ground"):
        ours, theirs = (np.concatenate(list(digests(r, field).values())) for r in (lowered, plain))
        np.testing.assert_allclose(ours, theirs - [700, 0], atol=1e-4)
    (table := tmp_path / "a.csv").write_text("lon,lat,z\n1,2,13\n1,2,-9999\n")
    result = run("ingest", table, "-o", tmp_path / "hive", "--reference", 10)
    assert list(heights(tmp_path / "hive").values()) == [[3]], result.output
    with pytest.raises(ValueError, match="agbd holds other values"):
        lc.ingest(real("gedi/GEDI04_A*"), {}, reference=1)


@pytest.fixture(scope="module")
def scheduler():
    import distributed

    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as running:
        yield running.scheduler_address


def test_a_cluster_writes_what_one_process_does_and_resumes(tmp_path, scheduler, monkeypatch):
    first, second = tracks.atl03(metres=20_000), tracks.atl03((10.05, 45), -20, 15_000, seed=1)
    second = {k: v + 1e6 if k.endswith("delta_time") else v for k, v in second.items()}
    paths = [
        tracks.save_chunked(tmp_path / "old.h5", raised(first, 1), version="006"),
        tracks.save_chunked(tmp_path / "new.h5", first, version="007"),
        tracks.save_chunked(tmp_path / "other.h5", second),
    ]
    options, root = {"orders": SMALL, "bbox": (9, 45.01, 11, 46)}, tmp_path / "hive"
    alone = lc.ingest(paths, single := {}, **options)
    tasks = cluster._tasks
    with monkeypatch.context() as patch:  # a run that stops after one tile
        patch.setattr(cluster, "_tasks", lambda *given: tasks(*given)[:1])
        patch.setattr(cluster, "finish_parts", lambda *_, **__: sys.exit())
        with pytest.raises(SystemExit):
            lc.ingest(paths, root, **options, scheduler=scheduler)
    assert 0 < len(heights(root)) < len(heights(single))
    with WebServer(tmp_path) as server:
        urls = [f"{server.url}/{path.name}" for path in paths]
        shared = lc.ingest(urls, root, **options, scheduler=scheduler)
    assert heights(root) == heights(single)
    assert (shared.points, shared.leaves) == (alone.points, alone.leaves)
    assert [n.partition(".h5")[2] for n in shared.notes] == [
        n.partition(".h5")[2] for n in alone.notes
    ]
    assert lc.open_hive(root).sources.equals(lc.open_hive(single).sources)
    before = files(root)
    assert lc.ingest(paths, root, **options, scheduler=scheduler).unchanged == len(alone.leaves)
    assert files(root) == before


@pytest.mark.parametrize("pattern", ["gedi/redwood_GEDI02_A*", "gedi/redwood_GEDI0[12]_[AB]*"])
@pytest.mark.filterwarnings("ignore:.*is passed over")
def test_a_cluster_reads_real_shots(tmp_path, scheduler, pattern):
    paths, orders = real("gedi").joinpath(pattern.partition("/")[2]), (12, 14, 18)
    field = lc.ingest(paths, single := {}, orders=orders).field
    lc.ingest(paths, tmp_path, orders=orders, scheduler=scheduler)
    for name in [field, *["rh_ground"] * (field == "rh")]:
        assert heights(tmp_path, name) == heights(single, name)


def test_what_a_cluster_cannot_do_is_refused(tmp_path, scheduler, arrays):
    path = tracks.save_chunked(tmp_path / "a.h5", arrays)
    for paths, root, options, message in [
        (real("las/Megaplot.laz"), tmp_path, {}, "Megaplot.laz is LAS"),
        (real("gedi/GEDI04_A*"), tmp_path, {}, "workers cannot open"),
        (path, {}, {}, "workers cannot write"),
        (path, "memory://hive", {}, "workers cannot write"),
        (path, tmp_path / "hive", {"bbox": (0, 0, 1, 1)}, r"a\.h5 lies within \(10\.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            lc.ingest(paths, root, scheduler=scheduler, **options)
