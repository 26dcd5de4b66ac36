"""Opening hives of every layout, and finding their leaves."""

import json
import pickle

import fsspec
import pytest
import zarr

import leafcube as lc
from tests.readers.hive.trees import STAMP, coverage, decimal, document, folder, group, saved, tree
from tests.support import needs
from tests.support.webserver import WebServer

SHARDS = ["1444", "4111", "4112", "4113", "4114", "4231", "-1111", "-5112", "-6444"]
OUTSIDE = {
    "real/gedi_cerrado": [None],
    "strata_hive": [None],
    "serc_hive": [None],
    "overview_hive/atl06": [None],
    "overview_hive/atl06_windows": ["2019", "2020"],
    "multiproduct_hive/atl06": [None],
    "multiproduct_hive/atl06_pg3": [None],
    "multiproduct_hive/atl06_ragged": [None],
    "multiproduct_hive/atl06_windows": ["2019", "2020", "2021"],
    **{f"spec/{name}": [None] for name in ("minimal", "kitchen_sink", "flux", "column")},
    **{f"spec/{name}": [None] for name in ("pyramid", "raster_toc", "versioned")},
}


def ids(hive, **area):
    return [leaf.id for leaf in hive.leaves(**area)]


def test_the_table_names_every_outside_hive():
    data = needs.data("hive")
    roots = {path.parent.relative_to(data).as_posix() for path in data.rglob("morton_hive.json")}
    assert roots == set(OUTSIDE)


@pytest.mark.filterwarnings("ignore:.*no committed leaves")
@pytest.mark.parametrize("listing", [False, True])
@pytest.mark.parametrize("name", OUTSIDE)
def test_leaves_equal_moczarrs(name, listing):
    moczarr, root = needs.peer("moczarr"), str(needs.data("hive", name))
    for window in OUTSIDE[name]:
        paths = moczarr.candidate_leaves(root, window=window)
        expected = [path for path in paths if moczarr.read_commit(root, path)]
        hive = lc.open_hive(root, window=window, listing=listing)
        assert [leaf.path for leaf in hive.leaves()] == expected


def test_products_and_windows_skip_overviews():
    golden = json.loads(needs.data("hive", "overview_hive.golden.json").read_text())
    for product, record in golden["products"].items():
        for label, source in record["source"].items():
            window = None if label == "all" else label
            hive = lc.open_hive(needs.data("hive", "overview_hive"), product, window, listing=True)
            assert ids(hive) == [leaf["node"] for leaf in source["objects"]]


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("grouping", [1, 2, 3, 7])
@pytest.mark.parametrize(
    ("revision", "name", "window"),
    [
        (1, "{}.zarr", None),
        (2, "{}_2112.zarr", 2112),
        (3, "2112.zarr", "2112"),
        (3, "all.zarr", None),
    ],
)
def test_every_revision_and_grouping(revision, name, window, grouping, listed):
    manifest = {"spec": f"morton-hive/{revision}", "path_grouping": grouping}
    manifest |= {"temporal": {"schedule": "yearly"}} if window else {}
    hive = lc.open_hive(tree(SHARDS, 5, name=name, listed=listed, **manifest), window=window)
    assert ids(hive) == SHARDS
    assert ids(hive, ids=["411", "-511234"]) == ["4111", "4112", "4113", "4114", "-5112"]
    assert hive.windows == (("2112",) if window else ())


@pytest.mark.parametrize("listed", [False, True])
def test_shards_may_be_base_cells(listed):
    assert ids(lc.open_hive(tree(["2", "-3"], 4, listed=listed))) == ["2", "-3"]


@pytest.mark.parametrize("listed", [False, True])
def test_debris_copies_and_loose_files_are_skipped(listed):
    objects = tree(SHARDS, 5, listed=listed)

    def put(shard, data, inside=""):
        objects[f"{folder(shard)}/{shard}.zarr/{inside}zarr.json"] = data

    put("1444", group())
    put("4111", group(morton_hive_commit=STAMP, role="overview"))
    for shard in ("4112", "4113", "4114"):
        put(shard, group(morton_hive_commit={**STAMP, "current": "run-2"}))
        put(shard, group(morton_hive_commit=STAMP), "run-1/")
    put("4113", group(), "run-2/")
    put("4114", group(morton_hive_commit=STAMP), "run-2/")
    put("4114", group(dggs={"latitude": "authalic-wgs84"}), "run-2/5/")
    for stray in ("4/1/all.zarr", "4/4/4/4/all.pyramid.zarr", "4/4/4/3/4442.zarr", "7/1", "4/11/1"):
        objects[f"{stray}/zarr.json"] = group(morton_hive_commit=STAMP)
    objects |= {"4/3": b"", "4/stats.json": b"{", ".DS_Store": b""}
    hive = lc.open_hive(objects, missing="skip")
    with pytest.warns(lc.LeafcubeWarning, match="points to the version run-2"):
        assert ids(hive) == SHARDS[4:]
    assert hive.latitude == "authalic-wgs84"


@pytest.mark.parametrize("data", [b"{", b""])
def test_an_unreadable_stamp_is_an_error_that_names_it(data):
    with pytest.raises(lc.FormatError, match=r"4231\.zarr/zarr\.json"):
        lc.open_hive(tree(SHARDS, 5) | {"4/2/3/1/4231.zarr/zarr.json": data}).leaves()


def test_listing_finds_what_a_stale_coverage_lacks():
    objects = tree(SHARDS, 5) | {"coverage.moc": coverage([["4111", "4121"]], 3)}
    with pytest.warns(lc.LeafcubeWarning, match="4121.zarr is missing"):
        assert ids(lc.open_hive(objects, missing="skip")) == SHARDS[1:5]
    assert ids(lc.open_hive(objects, listing=True)) == SHARDS


@pytest.mark.parametrize("data", [b"\x28\xb5", b"[]", document({"spec": "morton-moc/2"})])
def test_a_coverage_in_an_unknown_form_counts_as_absent(data):
    assert ids(lc.open_hive(tree(SHARDS, 5) | {"coverage.moc": data})) == SHARDS


@pytest.mark.parametrize(
    ("pairs", "order", "message"),
    [
        ([["4112", "4111"]], 3, "reversed"),
        ([["4444", "5111"]], 3, "crosses base"),
        ([["411", "412"]], 3, "not of order 3"),
        ([["411", "412"]], 2, "order is 2"),
        ([[4111, 4112]], 3, "decimal ids"),
        ([["4111", "4115"]], 3, "4115"),
        ([["4111"]], 3, "pairs"),
    ],
)
def test_a_coverage_that_contradicts_itself_is_an_error(pairs, order, message):
    with pytest.raises(lc.FormatError, match=f"coverage.moc.*{message}"):
        lc.open_hive(tree(SHARDS, 5) | {"coverage.moc": coverage(pairs, order)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spec": "morton-hive/4"}, "spec"),
        ({"spec": []}, "spec"),
        ({"shard_order": "3"}, "shard_order"),
        ({"cell_order": 2}, "cell_order"),
        ({"cell_order": 30}, "cell_order"),
        ({"path_grouping": True}, "path_grouping"),
        ({"path_grouping": 0}, "path_grouping"),
        ({"temporal": {"schedule": "yearly"}}, "no time windows"),
        ({"spec": "morton-hive/2"}, "schedule"),
        ({"spec": "morton-hive/2", "temporal": {"schedule": "explicit", "windows": [1]}}, "label"),
    ],
)
def test_a_damaged_manifest_names_its_key(change, message):
    manifest = {"spec": "morton-hive/1", "shard_order": 3, "cell_order": 5, **change}
    with pytest.raises(lc.FormatError, match=f"morton_hive.json.*{message}"):
        lc.open_hive({"morton_hive.json": document(manifest)})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_documents_saved_by_an_editor_read(encoding):
    objects = {key: data.decode().encode(encoding) for key, data in tree(SHARDS, 5).items()}
    assert ids(lc.open_hive(objects)) == SHARDS


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("multiproduct_hive", {}, "one of atl06, atl06_pg3, atl06_ragged, atl06_windows$"),
        ("multiproduct_hive", {"product": "scratch"}, "no product 'scratch'.*atl06"),
        ("multiproduct_hive", {"product": "../serc_hive"}, "product must be a name"),
        ("multiproduct_hive/atl06_windows", {}, "required; its windows are 2019, 2020$"),
        ("multiproduct_hive/atl06_windows", {"window": ["all", "2019"]}, "not 'all'"),
        ("multiproduct_hive/atl06_windows", {"window": "2019-01"}, "YYYY"),
        ("overview_hive/atl06_windows", {"window": "2021"}, "no window '2021'.*2019, 2020"),
        ("serc_hive", {"window": "2019"}, "no time windows"),
        ("serc_hive", {"product": "atl06"}, "has no products"),
        ("serc_hive", {"latitude": "geodetic"}, "latitude must be one of"),
        ("strata_hive/4/3/3/1/4/43314.zarr", {}, "read_tensors reads one leaf"),
    ],
)
def test_a_wrong_choice_says_what_there_is(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        lc.open_hive(needs.data("hive", name), **arguments)


def test_a_folder_that_is_no_hive(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no morton_hive\.json"):
        lc.open_hive(tmp_path / "absent")


def test_every_kind_of_store_opens_and_pickles(tmp_path):
    root = saved(tree(SHARDS, 5, listed=False), tmp_path / "a hive [1]")
    for store in (
        root,
        f"file://{root}",
        fsspec.get_mapper(str(root)),
        zarr.storage.LocalStore(root),
    ):
        assert ids(pickle.loads(pickle.dumps(lc.open_hive(store)))) == SHARDS


def test_plain_http_needs_only_the_selected_stamps(tmp_path):
    shards = [decimal(index, 4) for index in range(768, 1024)]
    with WebServer(saved(tree(shards, 6), tmp_path)) as server:
        assert ids(lc.open_hive(server.url), ids="4231") == ["42311", "42312", "42313", "42314"]
        assert len(server.requests) == 2 + 4


def test_plain_http_without_a_coverage_says_why_it_cannot_work(tmp_path):
    with WebServer(saved(tree(SHARDS, 5, listed=False), tmp_path)) as server:
        hive = lc.open_hive(server.url)
        with pytest.raises(OSError, match=r"coverage\.moc.*listing"):
            hive.leaves()


def test_listing_enters_only_the_selected_folders():
    class Counted(dict):
        listings = 0

        def __iter__(self):
            self.listings += 1
            return super().__iter__()

    objects = Counted(tree([decimal(index, 4) for index in range(1024)], 6, listed=False))
    assert ids(lc.open_hive(objects), ids="42314") == ["42314"]
    assert objects.listings == 5


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("authalic-wgs84", None, "4331422233"),
        ("geodetic-spherical", None, "4331422412"),
        (None, None, "4331422412"),
        (None, "authalic", "4331422233"),
        ("authalic-wgs84", "geodetic-spherical", "4331422412"),
    ],
)
def test_the_latitude_convention_decides_the_leaf(declared, given, expected):
    hive = lc.open_hive(tree(["4331422233", "4331422412"], 19, latitude=declared), latitude=given)
    assert ids(hive, bbox=(-76.5602, 38.8900, -76.5598, 38.8903)) == [expected]


def test_an_unknown_latitude_convention_is_refused():
    with pytest.raises(lc.FormatError, match=r"dggs\.latitude"):
        lc.open_hive(tree(SHARDS, 5, latitude="conformal")).leaves(bbox=(0, 0, 1, 1))


def test_an_empty_area_warns_with_the_extent_at_the_callers_line():
    hive = lc.open_hive(tree(["4331422233"], 19))
    with pytest.warns(
        UserWarning, match=r"extent.*\(-76\.6\d*, 38\.7\d*, -76\.4\d*, 38\.9"
    ) as seen:
        assert hive.leaves(bbox=(38.8, -76.6, 38.9, -76.5)) == []
    assert seen[0].filename == __file__
