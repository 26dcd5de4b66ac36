"""Heights are converted wherever two known datums meet, and never pass through unconverted."""

import pickle

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import leafcube as lc
from leafcube.cli import main
from leafcube.geo.vertical import Shift
from tests.support import geoids as grids
from tests.support import needs

FIELD, ELLIPSOID = "h_tdigest", "WGS84 ellipsoid"
LON, LAT = -76.56, 38.89
NAVD88 = 34.628
"""A height above NAVD88 less the same above the ellipsoid, here."""

pytestmark = pytest.mark.filterwarnings("error::leafcube.LeafcubeWarning")


def one_point(lon, lat, datum, height=0.0):
    lc.write_hive(root := {}, [lon], [lat], [height], vertical_datum=datum)
    return lc.open_hive(root)


@pytest.mark.parametrize(
    ("datum", "lon", "lat", "expected"),
    [
        ("EGM96", 0, 0, -17.162),
        ("EPSG:5773", LON, LAT, 34.386),
        ("egm 2008", LON, LAT, 34.204),
        (pyproj.CRS("EPSG:4326+3855"), LON, LAT, 34.204),
        ("NAVD88", LON, LAT, NAVD88),
        ("EPSG:6360", LON, LAT, NAVD88),
        ("EPSG:6319", LON, LAT, 1.292),
        ("EPSG:7912", LON, LAT, 0),
    ],
)
def test_the_check_values_to_a_centimetre_and_back(geoids, datum, lon, lat, expected):
    there = one_point(lon, lat, "ellipsoid").to_datum(datum).cell_metrics(FIELD, "p50")
    assert there.p50.item() == pytest.approx(expected, abs=0.01)
    back = one_point(lon, lat, datum, expected).to_datum("ellipsoid").cell_metrics(FIELD, "p50")
    assert back.p50.item() == pytest.approx(0, abs=0.01)
    assert back.attrs["vertical_datum"] == ELLIPSOID


@given(st.floats(-360, 360), st.floats(-90, 90))
def test_a_global_geoid_matches_proj_everywhere(lon, lat):
    with grids.installed():
        shift = Shift.between("EGM96", ELLIPSOID)
    path = needs.data("lidar", "geoids", "us_nga_egm96_15.tif")
    proj = pyproj.Transformer.from_pipeline(f'+proj=vgridshift +grids="{path}" +multiplier=1')
    assert pickle.loads(pickle.dumps(shift))(lon, lat) == pytest.approx(
        proj.transform(lon, lat, 0)[2], abs=1e-6
    )


def test_atl03s_own_geoid_to_a_centimetre(geoids):
    path = needs.data("lidar", "icesat2", "atl03_clip.h5")
    with needs.peer("h5py").File(path) as file:
        lat, geoid = (
            file[f"gt1r/{name}"][:]
            for name in ("geolocation/reference_photon_lat", "geophys_corr/geoid")
        )
    lc.ingest(path, root := {})
    hive, north = lc.open_hive(root), np.argsort(lat)
    stored, shifted = (h.cell_metrics(FIELD, "p50") for h in (hive, hive.to_datum("EGM2008")))
    expected = np.interp(stored.lat, lat[north], geoid[north])
    np.testing.assert_allclose(stored.p50 - shifted.p50, expected, atol=0.01)


def test_values_that_are_elevations_are_converted_and_others_are_not(geoids):
    path = needs.data("lidar", "icesat2", "atl08_clip.h5")
    for value, lift in (("h_te_best_fit", 1), ("h_canopy", 0)):
        lc.ingest(path, root := {}, value=value)
        hive = lc.open_hive(root)
        stored, shifted = (h.cell_metrics(names="p50") for h in (hive, hive.to_datum("EGM96")))
        geoid = Shift.between(ELLIPSOID, "EGM96")(stored.lon, stored.lat)
        np.testing.assert_allclose(shifted.p50 - stored.p50, lift * geoid, atol=1e-3)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """The roots of one forest, above the ellipsoid and as a survey above NAVD88 would give it."""
    rng, roots = np.random.default_rng(0), {}
    lon, lat = rng.uniform(-4e-4, 4e-4, (2, 6000)) + np.array([[LON], [LAT]])
    z = 10.1 + rng.normal(0, 0.01, lon.size) + 20 * (rng.random(lon.size) < 0.3)
    for name, datum, lift in (("orbit", ELLIPSOID, 0), ("air", "EPSG:6347+5703", NAVD88)):
        roots[name] = tmp_path_factory.mktemp(name)
        lc.write_hive(roots[name], lon, lat, z + lift, vertical_datum=datum)
    return roots


def _lowest(weight, z):
    return float(np.asarray(z)[np.flatnonzero(np.asarray(weight).sum(axis=(0, 1)))[0]])


def _of_patch(patch, end=""):
    return _lowest(patch[f"weight{end}"], patch["z0"] + 0.05 * (np.arange(1024) + 0.5))


def _command(root, *words):
    out = root.parent / "out.csv"
    result = CliRunner().invoke(main, ["metrics", str(root), "-o", str(out), *words])
    if result.exit_code:
        raise ValueError(result.output)
    return pd.read_csv(out)


def _paired(orbit, air, **options):
    return lc.pair(orbit, FIELD, air, FIELD, resolution=0.05, **options)


def _appended(orbit, air):
    root = {}
    lc.write_hive(root, [LON + 1], [LAT], [0.0], vertical_datum=ELLIPSOID)
    lc.write_hive(root, [LON], [LAT], [10.1 + NAVD88], vertical_datum="NAVD88", if_exists="append")
    return lc.open_hive(root).point_metrics(FIELD, LON, LAT, "p50").p50


BINS = {"n_bins": 1024, "resolution": 0.05}
SURVEYED = lc.Surface(10.1 + NAVD88, vertical_datum="NAVD88")
ROADS = {
    "cells": lambda o, a: a.to_datum(ELLIPSOID).cell_metrics(FIELD, "ground", ground="p20").ground,
    "selected": lambda o, a: a.to_datum(ELLIPSOID).select(order=15).quantiles(q=0.2).height,
    "lazy": lambda o, a: a.to_datum(ELLIPSOID).quantiles(q=0.2, chunks=4).height.compute(),
    "tensors": lambda o, a: [
        _of_patch({"weight": block.tensor, "z0": block.window[0]})
        for block in a.to_datum(ELLIPSOID).read_tensors(**BINS)
    ],
    "crs": lambda o, a: a.pixel_metrics(FIELD, "p20", crs=pyproj.CRS(32618).to_3d()).p20,
    "compound crs": lambda o, a: o.quantiles(q=0.2, crs="EPSG:6347+5703").height - NAVD88,
    "pair": lambda o, a: _lowest((both := _paired(o, a)).weight_b, both.z),
    "pair's grounds": lambda o, a: _paired(o, a, ground="p20").ground_b,
    "cubes": lambda o, a: _of_patch(lc.CubeDataset(a.to_datum(ELLIPSOID), **BINS)[0]),
    "pairs": lambda o, a: _of_patch(lc.PairDataset(o, FIELD, a, FIELD, **BINS)[0], "_b"),
    "ground": lambda o, a: o.canopy(ground=a.canopy(ground="p20", crs="auto").ground).ground,
    "reference": lambda o, a: o.cell_metrics(ground=0, reference=SURVEYED).dh * -1,
    "append": _appended,
    "xarray": lambda o, a: (
        xr.open_dataset(
            a.root, engine="leafcube", kind="quantiles", q=0.2, to_datum="ellipsoid"
        ).height
    ),
    "command": lambda o, a: _command(a.root, "-m", "p20", "--to-datum", "ellipsoid").p20,
}


def _opened(scenes):
    hives = [lc.open_hive(root) for root in scenes.values()]
    for hive, root in zip(hives, scenes.values(), strict=True):
        hive.root = root
    return hives


@pytest.mark.parametrize("road", ROADS)
def test_a_survey_in_navd88_meets_the_same_scene_on_the_ellipsoid(scenes, geoids, road):
    assert np.nanmedian(ROADS[road](*_opened(scenes))) == pytest.approx(10.1, abs=0.05)


@pytest.mark.parametrize("road", ROADS)
def test_without_the_grid_every_road_refuses(scenes, road):
    with pytest.raises(ValueError, match=r"us_noaa_g2018u0.tif.*pyproj sync"):
        ROADS[road](*_opened(scenes))


def test_results_carry_the_datum_that_they_are_in(scenes, geoids):
    orbit, air = _opened(scenes)
    assert "EGM96" in repr(air.to_datum("EGM96"))
    for result in (
        orbit.to_datum("EGM96").to_datum("NAVD88").canopy(ground="p20"),
        orbit.canopy(ground="p20", crs="EPSG:6347+6360"),
    ):
        assert result.vertical_datum == result.ground.vertical_datum == "NAVD88"
        assert (result.ground.units, result.height_reference) == ("m", "above NAVD88")
    both = _paired(air, orbit, ground="p20")
    assert both.ground_a.vertical_datum == both.ground_b.vertical_datum == "NAVD88"
    assert lc.PairDataset(air, FIELD, orbit, FIELD).vertical_datum == "NAVD88"


def test_a_place_outside_a_grid_is_refused(geoids):
    for lon, lat, grid in (
        (10, 50, "outside the grid"),
        (-100, 40, "outside"),
        (-150, 61, "2012b"),
    ):
        with pytest.raises(ValueError, match=grid):
            one_point(lon, lat, ELLIPSOID).to_datum("NAVD88").quantiles()


@pytest.mark.parametrize(
    ("own", "wanted", "message"),
    [
        (None, "EGM96", "unknown|not known"),
        ("ground", "EGM96", "no fixed datum"),
        (ELLIPSOID, "harbour zero", "not a datum of the EPSG registry"),
        (ELLIPSOID, "EPSG:5714", "no geoid model"),
        (ELLIPSOID, "EPSG:4326", "says nothing of heights"),
        (ELLIPSOID, None, "datum must"),
        ("Ordnance Datum Newlyn", ELLIPSOID, "uk_os_OSGM15_GB.tif"),
    ],
)
def test_what_cannot_be_converted_is_refused_at_the_call(geoids, own, wanted, message):
    with pytest.raises(ValueError, match=message):
        one_point(LON, LAT, own).to_datum(wanted)


def test_a_label_needs_no_grid_to_meet_itself_and_a_normalised_cloud_pairs_above_ground():
    assert (
        one_point(LON, LAT, "harbour zero", 3).to_datum("Harbour Zero").quantiles(q=0).height == 3
    )
    assert one_point(0, 52, "ODN", 3).to_datum("EPSG:5701").quantiles(q=0).height == 3
    orbit, flat = one_point(LON, LAT, ELLIPSOID, 50), one_point(LON, LAT, "ground", 2)
    with pytest.raises(ValueError, match="above_ground=True"):
        _paired(orbit, flat)
    both = _paired(orbit, flat, ground="p5")
    assert (both.ground_a.item(), both.ground_b.item()) == (50, 2)
    assert _paired(orbit, one_point(LON, LAT, None, 51)).weight_b.sum() == 1
