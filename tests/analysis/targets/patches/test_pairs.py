"""Paired patches, heights above the ground and targets, against the photons and the tables."""

import multiprocessing
import pickle

import numpy as np
import pytest

import leafcube as lc
from tests.support import needs
from tests.support.workers import send_all

pytestmark = pytest.mark.kernels
FIELD = "h_tdigest"
AXIS = {"n_bins": 40, "resolution": 1.0}


def terrain(lon, lat):
    return 100 + 2000 * (lon + 76.56)


def photons(seed, count, west):
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform([west, 38.888], [west + 0.006, 38.892], (count, 2)).T
    above = np.where(rng.random(count) < 0.4, 0, rng.uniform(2, 20, count))
    return lon, lat, np.float32(terrain(lon, lat) + above)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Two sensors that half overlap. The coarse one's leaves are smaller than a patch."""
    folder, points = tmp_path_factory.mktemp("pair"), {}
    points["a"], points["b"] = photons(0, 20_000, -76.562), photons(1, 600, -76.559)
    lc.write_hive(folder / "a", *points["a"], orders=(13, 16, 19))
    lc.write_hive(folder / "b", *points["b"], orders=(16, 17, 18))
    return (folder / "a", FIELD, folder / "b", FIELD), points


def pixels(patch, side, lon, lat, order=18):
    """Return which points lie in a patch, and their rows and columns."""
    index, depth = (
        lc.morton.to_nested(lc.morton.from_decimal(patch["id"]))[0],
        side.bit_length() - 1,
    )
    cells = lc.morton.to_nested(lc.morton.from_lonlat(lon, lat, order))[0]
    inside = cells >> 2 * depth == index
    return inside, *lc.rank_to_rowcol(cells[inside] % side**2, depth)


def histogram(patch, side, lon, lat, z, order=18):
    inside, rows, cols = pixels(patch, side, lon, lat, order)
    bins, weight = np.floor(z[inside] - np.float64(patch["z0"])), np.zeros((side, side, 40), "f4")
    kept = (bins >= 0) & (bins < 40)
    np.add.at(weight, (rows[kept], cols[kept], bins[kept].astype(int)), 1)
    return weight, inside.sum() - kept.sum()


def centres(lon, lat, order):
    return lc.morton.to_lonlat(lc.morton.from_lonlat(lon, lat, order))


def ids_of(lon, lat, order):
    return set(lc.morton.to_decimal(lc.morton.from_lonlat(lon, lat, order)).tolist())


@pytest.mark.parametrize("side", [1, 4, 16])
def test_both_sides_are_histograms_on_one_grid(scene, side):
    sides, points = scene
    patches, order = list(lc.PairDataset(*sides, side, **AXIS)), 19 - side.bit_length()
    shared = ids_of(*points["a"][:2], order) & ids_of(*points["b"][:2], order)
    assert [patch["id"] for patch in patches] == sorted(shared)
    for patch in patches[:20]:
        for name, own in points.items():
            weight, clipped = histogram(patch, side, *own)
            np.testing.assert_array_equal(patch[f"weight_{name}"], weight, strict=True)
            assert patch[f"clipped_weight_{name}"] == clipped
            mask = np.zeros((side, side), np.uint8)
            mask[pixels(patch, side, *own[:2])[1:]] = 2
            np.testing.assert_array_equal(patch[f"mask_{name}"], mask, strict=True)


def test_the_fill_is_joint_and_the_splits_are_a_single_sensors(scene):
    sides, _ = scene
    both = {
        patch["id"]: np.mean((patch["mask_a"] > 0) & (patch["mask_b"] > 0))
        for patch in lc.PairDataset(*sides, 4)
    }
    full = {patch["id"] for patch in lc.PairDataset(*sides, 4, min_fill=0.5)}
    assert set() < full == {name for name in both if both[name] >= 0.5} < both.keys()
    for split in ("train", "test"):
        options = {"split": split, "fractions": (0.5, 0, 0.5), "split_order": 16, "seed": 3}
        single = {patch["id"] for patch in lc.CubeDataset(*sides[:2], 8, **options)}
        assert {patch["id"] for patch in lc.PairDataset(*sides, 4, **options)} == single & {*both}


def test_each_fine_cell_stands_on_its_own_ground(scene):
    sides, points = scene
    for patch in lc.PairDataset(*sides, 8, ground=terrain, z_axis="first", dtype="uint16", **AXIS):
        for name, order in (("a", 19), ("b", 18)):
            lon, lat, z = points[name]
            weight, _ = histogram(patch, 8, lon, lat, z - terrain(*centres(lon, lat, order)))
            np.testing.assert_array_equal(patch[f"weight_{name}"], weight.transpose(2, 0, 1))
        _, rows, cols = found = pixels(patch, 8, lon, lat)
        ground = terrain(*centres(lon, lat, 18))[found[0]]
        np.testing.assert_allclose(patch["ground_b"][rows, cols], ground, rtol=1e-6)
        assert np.array_equal(np.isnan(patch["ground_a"]), patch["mask_a"] != 2)


def test_targets_are_the_cells_metrics_whatever_the_patch(scene):
    sides, _ = scene
    names = ["canopy_height", "ground", "weight", "count"]
    table = lc.open_hive(sides[0]).cell_metrics(FIELD, names)
    cubes = lc.CubeDataset(*sides[:2], 16, above_ground=True, targets=[*names, "pavd"])
    for patch in cubes:
        inside, rows, cols = pixels(patch, 16, table["lon"], table["lat"], 19)
        assert patch["targets"]["pavd"].shape == (16, 16, 30)
        np.testing.assert_array_equal(patch["ground"], patch["targets"]["ground"])
        assert patch["weight"].sum() + patch["clipped_weight"] == table["weight"][inside].sum()
        for name in names:
            wanted = np.full((16, 16), 0 if name in ("weight", "count") else np.nan, np.float32)
            wanted[rows, cols] = table[name][inside]
            np.testing.assert_array_equal(patch["targets"][name], wanted, strict=True)
    coarse = table.groupby(table["id"].str[:-1]).agg(
        {"ground": "mean", "weight": "sum", "lon": "first", "lat": "first"}
    )
    for patch in lc.PairDataset(*sides, 8, targets_a=["ground", "weight"]):
        inside, rows, cols = pixels(patch, 8, coarse["lon"], coarse["lat"])
        assert "ground_a" not in patch
        for name, found in patch["targets_a"].items():
            np.testing.assert_allclose(found[rows, cols], coarse[name][inside], rtol=1e-6)


def test_cells_without_a_ground_are_clipped(scene):
    def half(lon, lat):
        return np.where(lat > 38.89, terrain(lon, lat), np.nan)

    sides, points = scene
    patches = list(lc.CubeDataset(*sides[:2], 16, ground=half, z_window=(-5, 1)))
    assert sum(patch["weight"].sum() + patch["clipped_weight"] for patch in patches) == 20_000
    south = centres(*points["a"][:2], 19)[1] <= 38.89
    assert sum(patch["clipped_weight"] for patch in patches) == south.sum()


def test_narrowed_hives(tmp_path):
    lon, lat, z = photons(2, 3000, -76.56)
    times = np.datetime64("2019-01-01") + np.arange(3000) % 730 * np.timedelta64(1, "D")
    lc.write_hive(tmp_path, lon, lat, z, times=times, schedule="yearly", orders=(13, 16, 19))
    whole, early = lc.open_hive(tmp_path, window="all"), times < np.datetime64("2019-07-01")
    spring = whole.select(when=("2019-01-01", "2019-07-01"))
    pairs = lc.PairDataset(spring, FIELD, whole.select(order=17), FIELD, 4, **AXIS)
    assert {patch["id"] for patch in pairs} == ids_of(lon[early], lat[early], 15)
    for patch in pairs:
        weight, _ = histogram(patch, 4, lon[early], lat[early], z[early], 17)
        assert np.array_equal(patch["weight_a"], weight)
        assert np.array_equal(patch["weight_b"], histogram(patch, 4, lon, lat, z, 17)[0])
        assert patch["doubtful_weight_a"] == 0
    one = whole.select(ids=pairs[0]["id"])
    assert len(lc.PairDataset(whole, FIELD, one, FIELD, 16)) == 1
    with pytest.raises(ValueError, match="relief"):
        lc.CubeDataset(whole.select(order=17), FIELD, 4, above_ground=True)


def test_real_waveforms_beside_photons(tmp_path):
    gedi = lc.open_hive(needs.data("hive", "real", "gedi_cerrado"))
    shots = gedi.cell_metrics("rx_flux", ["canopy_height", "top"])
    lc.write_hive(tmp_path, shots["lon"], shots["lat"], shots["top"])
    patches = list(lc.PairDataset(tmp_path, FIELD, gedi, "rx_flux", targets_b="canopy_height"))
    assert sum(patch["weight_a"].sum() + patch["clipped_weight_a"] for patch in patches) == len(
        shots
    )
    found = np.array([patch["targets_b"]["canopy_height"] for patch in patches])
    assert np.nansum(found) == pytest.approx(shots["canopy_height"].sum(), rel=1e-5)
    with pytest.raises(ValueError, match="flux"):
        lc.PairDataset(tmp_path, FIELD, gedi, "rx_flux", dtype="uint32")


def test_hives_that_do_not_go_together(tmp_path):
    lc.write_hive(tmp_path / "a", [-76.56], [38.89], [1.0], vertical_datum="ellipsoid")
    lc.write_hive(tmp_path / "b", [-76.56], [38.89], [1.0], vertical_datum="NAVD88")
    lc.write_hive(tmp_path / "far", [10.0], [38.89], [1.0])
    with pytest.raises(ValueError, match="NAVD88"):
        lc.PairDataset(tmp_path / "a", FIELD, tmp_path / "b", FIELD)
    with pytest.warns(UserWarning, match="share no patch"):
        assert not len(lc.PairDataset(tmp_path / "a", FIELD, tmp_path / "far", FIELD))
    spherical = lc.open_hive(tmp_path / "b", latitude="geodetic-spherical")
    with pytest.raises(ValueError, match="latitude convention"):
        lc.PairDataset(tmp_path / "a", FIELD, spherical, FIELD)


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_the_parent_read(scene, method):
    dataset = lc.PairDataset(*scene[0], 16, ground=100, targets_b="p50")
    expected, context = list(dataset), multiprocessing.get_context(method)
    assert len(pickle.dumps(dataset)) < 8000
    ours, theirs = context.Pipe(duplex=False)
    worker = context.Process(target=send_all, args=(dataset, theirs), daemon=True)
    worker.start()
    theirs.close()
    assert ours.poll(300)
    np.testing.assert_equal(ours.recv(), expected)
    worker.join()
