"""What one call of write_hive stores, against NumPy, zarr-python and the peers."""

import collections
import json

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from leafcube.writers.demo import demo_surfaces
from tests.support import needs
from tests.writers.support import SMALL, arrays_of, cloud, committed, files, pointer, stored

pytestmark = pytest.mark.kernels


def naive(lon, lat, z, weights=None, order=9, latitude="authalic"):
    cells = collections.defaultdict(list)
    words = lc.morton.from_lonlat(lon, lat, order, latitude=latitude).tolist()
    rows = np.stack([z, np.ones(len(z)) if weights is None else weights], 1).astype("f4").tolist()
    for word, row in zip(words, rows, strict=True):
        cells[word].append(row)
    return {word: sorted(rows) for word, rows in cells.items()}


@pytest.mark.parametrize(
    ("orders", "centre", "spread"),
    [
        (SMALL, (10, 20), 2),
        ((0, 1, 3), (0, 0), 89),
        ((3, 3, 4), (180, -70), 4),
        ((2, 6, 6), (-45, 89.5), 0.5),
        ((24, 26, 28), (-44, -13), 3e-6),
        ((25, 27, 29), (100, -60), 2e-6),
    ],
)
def test_each_cell_holds_its_sorted_points(tmp_path, orders, centre, spread):
    points = cloud(centre=centre, spread=spread)
    written = lc.write_hive(tmp_path, *points, orders=orders)
    assert stored(tmp_path) == naive(*points, order=orders[2])
    assert (written.points, written.dropped) == (2000, 0)
    assert written.leaves == tuple(leaf.id for leaf in lc.open_hive(tmp_path).leaves())


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(
            st.floats(-360, 360),
            st.floats(-90, 90),
            st.floats(-1e4, 1e4, width=32),
            st.floats(0.25, 8, width=32),
        ),
        min_size=1,
        max_size=30,
    )
)
def test_any_points_read_back(rows):
    hive, columns = {}, np.array(rows).T
    lc.write_hive(hive, *columns, orders=(0, 1, 2), nodata=None)
    leaves = lc.open_hive(hive).leaves()
    found = {w: d.tolist() for leaf in leaves for w, d in lc.read_ragged(leaf.store, "h_tdigest")}
    assert found == naive(*columns, order=2)


def test_stamp_coverage_and_counts_describe_the_cells(tmp_path):
    lc.write_hive(tmp_path, *cloud(count=60), orders=SMALL)
    expected = naive(*cloud(count=60))
    for name, leaf in committed(tmp_path).items():
        stamp, group = pointer(leaf), arrays_of(leaf)
        counts = [len(expected.get(word, ())) for word in group["morton"][:].tolist()]
        assert group["count"][:].tolist() == counts
        sidecar = (leaf / stamp["current"] / "coverage.moc").read_bytes()
        bits = np.unpackbits(np.frombuffer(zstandard.decompress(sidecar), "u1"))
        assert bits.tolist() == [count > 0 for count in counts]
        assert stamp["cells_with_data"] == bits.sum()
        ids = lc.morton.to_decimal(group["morton"][:][bits > 0]).tolist()
        box = tuple(filter(None, stamp["coverage"]["box"]))
        assert all(cell.startswith(box) and cell.startswith(name) for cell in ids)
        for member in box:  # no child of a member would do in its place
            under = {cell[: len(member) + 1] for cell in ids if cell.startswith(member)}
            assert len(under) > 1 or member in ids


@pytest.mark.parametrize("weighted", [False, True])
def test_moczarr_opens_reads_and_verifies(tmp_path, weighted):
    moczarr = needs.peer("moczarr")
    weights = np.random.default_rng(1).gamma(2, 3, 2000) if weighted else None
    written = lc.write_hive(tmp_path, *cloud(), weights, orders=SMALL)
    assert moczarr.open_hive(str(tmp_path))["count"].values.sum() == 2000
    options = {"dtype": "float32" if weighted else "uint32", "fit": "degrade_resolution"}
    for name in written.leaves:
        report = moczarr.verify_arrays(str(tmp_path), name)
        assert (report["match"], report["combined_match"]) == (True, True)
        leaf = moczarr.open_leaf(str(tmp_path), name)
        assert moczarr.has_exact_occupancy(leaf)
        theirs = moczarr.read_tensors(leaf, "9/h_tdigest", **options)
        ours = lc.read_tensors(leaf, "h_tdigest", fit="degrade_resolution")
        for one, other in zip(ours, theirs, strict=True):
            assert one.tensor.dtype == other[0].dtype
            assert all(map(np.array_equal, one, other))


def test_crowded_cells_are_compressed_as_zagg_does(tmp_path):
    build = needs.peer("zagg.stats.tdigest").build_tdigest
    points = cloud(count=20_000, spread=0.2)
    lc.write_hive(tmp_path, *points, orders=SMALL, delta=64)
    raw = naive(*points)
    assert max(map(len, raw.values())) > 500
    assert stored(tmp_path) == {w: build(np.array(r)[:, 0], 64).tolist() for w, r in raw.items()}
    assert sum(arrays_of(leaf)["count"][:].sum() for leaf in committed(tmp_path).values()) == 20_000


def test_arrays_depend_on_neither_threads_nor_the_order_of_points(tmp_path):
    points = np.array(cloud(count=250_000))
    lc.write_hive(tmp_path / "a", *points, orders=SMALL, threads=1, delta=50)
    lc.write_hive(tmp_path / "b", *points[:, ::-1], orders=SMALL, threads=3, delta=50)
    first, second = ([pointer(p) for p in committed(tmp_path / name).values()] for name in "ab")
    for key in ("content_hashes", "leafcube"):
        assert [stamp[key] for stamp in first] == [stamp[key] for stamp in second]


def test_the_stored_fingerprint_of_points_never_changes(tmp_path):
    """Hives written today recognise their points by it."""
    lc.write_hive(tmp_path, [10.0, 10.1], [20.0, 20.1], [1.5, -2.0], orders=SMALL)
    (leaf,) = committed(tmp_path).values()

    def mix(value):
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    pairs = ((w, np.array(rows, "<f4").view("<u8").item()) for w, rows in stored(tmp_path).items())
    total = sum(mix(mix(word) ^ pair) for word, pair in pairs) % 2**64
    entries = json.loads((leaf / pointer(leaf)["current"] / "sources.json").read_text())
    assert entries["h_tdigest"][0]["fingerprints"] == [f"{total:016x}"]


def test_the_latitude_convention_is_used_and_declared(tmp_path):
    points = cloud(centre=(10, 45))
    lc.write_hive(tmp_path, *points, orders=SMALL, latitude="geodetic-spherical")
    assert stored(tmp_path) == naive(*points, latitude="geodetic-spherical") != naive(*points)
    for leaf in committed(tmp_path).values():
        assert arrays_of(leaf).attrs["dggs"]["latitude"] == "geodetic-spherical"


def test_unusable_points_are_dropped_and_counted(tmp_path):
    lon, lat, z = cloud(count=20)
    weights, z = np.full(20, 2.0), np.ma.masked_array(z, np.arange(20) == 5)
    lon[0], lat[1], z[2], weights[3], weights[4] = np.nan, np.inf, -np.inf, np.nan, 0
    with pytest.warns(UserWarning, match="dropped 6 of 20") as caught:
        written = lc.write_hive(tmp_path, lon, lat, z, weights, orders=SMALL)
    assert caught[0].filename == __file__
    assert (written.points, written.dropped) == (14, 6)
    assert stored(tmp_path) == naive(lon[6:], lat[6:], z.data[6:], weights[6:])


@pytest.mark.filterwarnings("error")
def test_scattered_points_are_warned_of_before_the_long_wait(tmp_path):
    with pytest.raises(UserWarning, match="2,000 points are scattered"):
        lc.write_hive(tmp_path, *cloud(spread=60))
    assert not files(tmp_path)


def test_awkward_arrays_are_read_and_left_alone(tmp_path):
    lon, lat, z = (values.reshape(4, 5).T for values in cloud(count=20))
    given = lon.astype(">f8"), lat.tolist(), np.rint(z).astype("i2"), np.full((5, 4), 3, "u1")
    before = [np.copy(values) for values in given]
    lc.write_hive(tmp_path, *given, orders=np.array(SMALL), field="9/z")
    assert stored(tmp_path, "z") == naive(*map(np.ravel, given))
    assert all(map(np.array_equal, given, before))


@pytest.mark.parametrize(
    ("weights", "asked", "kind", "count"),
    [
        (None, None, "counts", 2),
        ([2.0, 3.0], None, "counts", 5),
        ([2.5, 3.0], None, "flux", 2),
        ([2**25, 1], None, "flux", 2),
        ([2, 3], "flux", "flux", 2),
    ],
)
def test_whole_weights_are_counts_and_others_flux(tmp_path, weights, asked, kind, count):
    lc.write_hive(tmp_path, [1, 1], [2, 2], [3, 4], weights, orders=SMALL, weight_kind=asked)
    (group,) = map(arrays_of, committed(tmp_path).values())
    assert (group["h_tdigest"].attrs["weights"], group["count"][:].sum()) == (kind, count)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"lat": [20, 90.01]}, ValueError, "latitude 90.01 at 1 is beyond 90"),
        ({"lat": [20, 95], "z": [1, np.nan]}, ValueError, "beyond 90"),
        ({"lon": [np.nan, 500_000]}, ValueError, "longitude 500000.0 at 1"),
        ({"z": [1, 1e39]}, ValueError, "float32"),
        ({"z": [1]}, ValueError, r"one shape, got lon \(2,\), lat \(2,\), z \(1,\)"),
        ({"z": ["1", "2"]}, TypeError, "z must hold real numbers"),
        ({"z": [np.nan] * 2}, ValueError, "none of the 2"),
        ({"lon": [], "lat": [], "z": []}, ValueError, "no points"),
        ({"weights": [1, -1]}, ValueError, "weight -1 at 1"),
        ({"weights": [1, 0.5], "weight_kind": "counts"}, ValueError, "whole weights"),
        ({"orders": (9, 19)}, ValueError, "three integers"),
        ({"orders": (19, 13, 9)}, ValueError, "must rise"),
        ({"orders": (0, 13, 29)}, ValueError, "at most 12"),
        ({"orders": (9.0, 13, 19)}, TypeError, "orders"),
        ({"delta": 0}, ValueError, "delta"),
        ({"field": "count"}, ValueError, "field must be"),
        ({"field": "../x"}, ValueError, "field must be"),
        ({"if_exists": "overwrite"}, ValueError, "'replace', 'append'"),
        ({"latitude": "geocentric"}, ValueError, "latitude"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, change, error, message):
    with pytest.raises(error, match=message):
        lc.write_hive(tmp_path, **{"lon": [10, 11], "lat": [20, 21], "z": [1, 2]} | change)
    assert not files(tmp_path)


@pytest.mark.parametrize(("sensor", "filled"), [("atl03", 50_000), ("gedi", 6_000)])
def test_the_demo_hive_shows_its_scene(tmp_path, sensor, filled):
    demo = lc.write_demo_hive(tmp_path, sensor=sensor)
    hive = lc.open_hive(tmp_path)
    assert [leaf.id for leaf in hive.leaves(bbox=demo.bbox)] == list(demo.leaves)
    assert sum((block.mask == 2).sum() for block in hive.read_tensors(demo.field)) > filled
    cells = list(lc.read_ragged(hive.leaves()[0].store, demo.field))[::20]
    ground, canopy = demo_surfaces(*lc.morton.to_lonlat([word for word, _ in cells]))
    low, high = np.transpose([lc.tdigest.quantile(d, [0.1, 0.98], clamp=True) for _, d in cells])
    assert np.median(np.abs(low - ground)) < 1
    assert np.median(np.abs(high - ground - canopy)) < 3
    assert (canopy == 0).any()
    assert canopy.max() > 20


@pytest.mark.parametrize("sensor", ["atl03", "gedi"])
def test_a_timed_demo_has_the_same_points_and_a_pass_for_each_track(sensor):
    tables = []
    for times in (False, True):
        lc.write_demo_hive(store := {}, sensor=sensor, scene="rugged", times=times)
        tables.append((hive := lc.open_hive(store)).cell_metrics(names=["weight", "p50"]))
    assert tables[0].equals(tables[1])
    # Tracks lie 150 m apart in two directions, so about eight cross a circle 600 m wide.
    circle = hive.point_metrics(lon=[-76.5527], lat=[38.9032], names="n_passes", radius=300)
    assert 7 <= circle.n_passes.item() <= 10
