"""Windows, periods and levels of the hives that zagg's whole pipeline wrote."""

import json
import shutil
import warnings
import zipfile

import numpy as np
import pytest

import leafcube as lc
from leafcube.readers.hive.batch import Needs
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.staleness import stale_objects
from tests.support import needs
from tests.support.leaves import assert_same_blocks, edit_json
from tests.support.webserver import WebServer

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error::UserWarning")]

SIGNAL, NOISE = "h_tdigest_signal", "h_tdigest_noise"
TENSORS = {"n_bins": 16, "resolution": 2.0, "fit": "degrade_resolution"}


@pytest.fixture(scope="module")
def hives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    for name in ("pyramid", "timed", "yearly"):
        zipfile.ZipFile(needs.data("hive", "pipeline", f"{name}_hive.zip")).extractall(folder)
    return folder


def expected(name):
    return json.loads(needs.data("hive", "pipeline", f"{name}_hive.expected.json").read_text())


def cells_of(hive, fields, dense=()):
    """Return ``{id: (rows, {name: value})}``."""
    found = {}
    for batch in Scan.of_hive(hive._catalog, fields, None, Needs(dense=dense)).map(lambda b: b):
        ids = lc.morton.to_decimal(lc.morton.from_nested(batch.cells, batch.order)).tolist()
        for i, cell in enumerate(ids):
            rows = np.stack(batch.digests.part(i, i + 1).centroids, 1) if fields else None
            found[cell] = rows, {name: values[i] for name, values in batch.dense.items()}
    return found


def in_order(rows):
    rows = np.float32(rows).reshape(-1, 2)
    return rows[np.lexsort(rows.T[::-1])]


def total(hive, field):
    return hive.quantiles(field).total_weight.sum().item()


def every_level():
    for name in ("pyramid", "timed"):
        yield from ((name, None, *level) for level in expected(name)["levels"].items())
    for window, levels in expected("yearly")["windows"].items():
        yield from (("yearly", window, *level) for level in levels.items())


def test_every_level_of_every_window_is_moczarrs(hives):
    for name, window, order, level in every_level():
        hive = lc.open_hive(hives / f"{name}_hive", window=window).select(order=int(order))
        cells, sample = level["cells"], next(iter(level["cells"].values()))
        dense = tuple(key for key in ("count", "composition", "h_min") if key in sample)
        values = cells_of(hive, (), dense)
        assert values.keys() == cells.keys()
        for cell, (_, own) in values.items():
            assert own == {key: own[key].dtype.type(cells[cell][key]) for key in dense}
        fields = [key for key in ("h_tdigest", SIGNAL, NOISE) if key in sample]
        for label, field in {**{f: [f] for f in fields}, "pooled": fields}.items():
            wanted = {c: v["quantiles"][label] for c, v in cells.items() if label in v["quantiles"]}
            if not wanted:
                continue
            digests = cells_of(hive, field)
            assert digests.keys() == wanted.keys()
            for cell, (rows, _) in digests.items():
                assert np.array_equal(rows, in_order([r for f in field for r in cells[cell][f]]))
                heights = lc.tdigest.quantile(rows, expected(name)["quantiles"])
                assert heights.tolist() == wanted[cell]


def test_the_levels_are_listed_and_none_is_stale(hives):
    for name, window, levels in (
        ("pyramid", None, (10, 9, 8, 7, 6, 5, 4, 3, 2)),
        ("yearly", "2021", (5, 3, 2, 1)),
        ("yearly", "all", (5, 3, 2, 1)),
    ):
        hive = lc.open_hive(hives / f"{name}_hive", window=window)
        assert hive.levels == levels
        assert list(stale_objects(hive._catalog)) == []


@pytest.mark.parametrize("by_path", [False, True])
def test_leaves_without_words_give_the_expected_tensors(hives, by_path):
    for key, blocks in expected("yearly")["tensors"].items():
        shard, window, field = key.replace("/", "_").split("_", 2)
        hive = lc.open_hive(hives / "yearly_hive", window=window)
        with warnings.catch_warnings(action="error" if blocks else "ignore"):
            path = hives / "yearly_hive" / hive.leaves(ids=shard)[0].path
            found = list(
                lc.read_tensors(path, field, **TENSORS)
                if by_path
                else hive.read_tensors(field, ids=shard, binning="cdf", **TENSORS)
            )
        assert [lc.morton.to_decimal(block[3]) for block in found] == [b["block"] for b in blocks]
        for (tensor, mask, window, _), block in zip(found, blocks, strict=True):
            assert (list(window), mask.tolist()) == (block["window"], block["mask"])
            assert [[*at, tensor[*at]] for at in np.argwhere(tensor).tolist()] == block["nonzero"]


def test_rows_and_single_cells_of_a_leaf_without_words(hives):
    path = hives / "yearly_hive/4/3/3/433_2019.zarr"
    cells = expected("yearly")["windows"]["2019"]["5"]["cells"]
    rows = list(lc.read_ragged(path, SIGNAL, times=True))
    assert {lc.morton.to_decimal(word): list(map(str, times)) for word, _, times in rows} == {
        cell: own[f"{SIGNAL}_times"] for cell, own in cells.items() if own[SIGNAL]
    }
    _, mask, _, word = next(lc.read_tensors(path, SIGNAL, **TENSORS))
    first = min(lc.cell_index(path, SIGNAL, word, *at) for at in np.argwhere(mask == 2))
    assert np.array_equal(lc.read_cell(path, SIGNAL, first), rows[0][1])


@pytest.mark.parametrize("window", ["all", ["2019", 2020], "2020,2021"])
def test_pooled_windows_hold_each_windows_centroids(hives, window):
    labels = ["2019", "2020", "2021"] if window == "all" else str(window)
    windows = expected("yearly")["windows"]
    wanted, counts = {}, {}
    for label in filter(labels.__contains__, ("2019", "2020", "2021")):
        for cell, own in windows[label]["5"]["cells"].items():
            wanted.setdefault(cell, []).extend(own[NOISE])
            counts[cell] = counts.get(cell, 0) + own["count"]
    weight = sum(row[1] for rows in wanted.values() for row in rows)
    with WebServer(hives / "yearly_hive") as server:
        for root in (hives / "yearly_hive", server.url):
            hive = lc.open_hive(root, window=window)
            found = cells_of(hive, NOISE)
            assert found.keys() == {cell for cell, rows in wanted.items() if rows}
            assert all(np.array_equal(found[c][0], in_order(wanted[c])) for c in found)
            assert {c: v["count"] for c, (_, v) in cells_of(hive, (), ("count",)).items()} == counts
    hive = lc.open_hive(hives / "yearly_hive", window=window)
    assert hive.cube(NOISE).weight.sum() == weight
    blocks = list(hive.read_tensors(NOISE, binning="histogram", **TENSORS))
    assert sum(block.tensor.sum() + block.clipped_weight for block in blocks) == weight
    assert sum((block.mask == 2).sum() for block in blocks) == len(found)
    dataset = lc.CubeDataset(hive, NOISE, side=4)
    assert sum(patch["weight"].sum() + patch["clipped_weight"] for patch in dataset) == weight


def test_every_period_keeps_the_shards_and_the_weight_that_mortie_finds(hives):
    hive = lc.open_hive(hives / "timed_hive")
    for case in expected("timed")["when"]:
        when, doubt = (case["start"], case["end"]), case["overlapping"] - case["contained"]
        with warnings.catch_warnings(action="ignore" if not case["contained"] else "error"):
            assert sorted(x.id for x in hive.select(when=when).leaves()) == sorted(case["shards"])
            for rule, key in (("overlaps", "overlapping"), ("contained", "contained")):
                result = hive.select(when=when, straddling=rule).quantiles(SIGNAL)
                assert result.total_weight.sum() == case[key]
                assert result.doubtful_weight.sum() == doubt
            blocks = list(hive.select(when=when).read_tensors(SIGNAL, **TENSORS))
            assert sum(block.doubtful_weight for block in blocks) == doubt


def test_whole_windows_need_no_times_and_anything_else_is_refused_without_them(hives):
    root = hives / "yearly_hive"
    every = lc.open_hive(root, window="all")
    for order in (5, 2):
        year = every.select(when=(2020, "2021"), order=order)
        assert total(year, NOISE) == total(lc.open_hive(root, window=2020), NOISE)
    assert total(every.select(when=("2021", None)), NOISE) == 200
    late = every.select(when=("2019-06-01", "2020"))
    assert 0 < total(late, SIGNAL) < total(lc.open_hive(root, window=2019), SIGNAL)
    with pytest.raises(ValueError, match="when=2019-06-01/2020-01-01 cannot be answered"):
        late.quantiles(NOISE)
    with pytest.raises(ValueError, match="cannot be answered"):
        cells_of(late, (), ("count",))


@pytest.mark.parametrize(
    "when", ["2020", ("2021", "2020"), ("soon", "2020"), (2020.5, 2021), ("2020",), ("NaT", None)]
)
def test_a_bad_period_is_refused_at_the_call(hives, when):
    with pytest.raises(ValueError, match="when must"):
        lc.open_hive(hives / "timed_hive").select(when=when)


def test_an_order_that_is_not_stored_pools_the_next_finer_one(hives):
    hive = lc.open_hive(hives / "timed_hive")
    finer = expected("timed")["levels"]["1"]["cells"]
    for cell, (rows, own) in cells_of(hive.select(order=0), SIGNAL, ("count",)).items():
        children = [child for name, child in finer.items() if name[:-1] == cell]
        assert np.array_equal(rows, in_order([row for c in children for row in c[SIGNAL]]))
        assert own["count"] == sum(child["count"] for child in children)


def test_a_composition_is_folded_as_zagg_folds_it(hives, tmp_path):
    root = shutil.copytree(hives / "timed_hive", tmp_path / "hive")
    for column in list(root.rglob("*.pyramid.zarr")):
        shutil.rmtree(column)
    found = cells_of(lc.open_hive(root).select(order=4), (), ("composition",))
    cells = expected("timed")["levels"]["4"]["cells"]
    assert {cell: str(own["composition"]) for cell, (_, own) in found.items()} == {
        cell: own["composition"] for cell, own in cells.items() if own["composition"] != "0"
    }


def test_a_variable_without_a_method_is_not_folded(hives):
    hive = lc.open_hive(hives / "pyramid_hive").select(order=8)
    with pytest.raises(ValueError, match="no method to fold 'h_mean'"):
        cells_of(hive, (), ("h_mean",))


@pytest.mark.parametrize("gone", ["all.pyramid.zarr", "all.zarr", "all*.zarr"])
@pytest.mark.parametrize("listing", [False, True])
def test_missing_objects_are_filled_in_from_finer_data(hives, tmp_path, gone, listing):
    root = shutil.copytree(hives / "pyramid_hive", tmp_path / "hive")
    for path in sorted(root.rglob(gone))[::2] if "*" not in gone else list(root.rglob(gone)):
        shutil.rmtree(path)
    for order, level in expected("pyramid")["levels"].items():
        hive = lc.open_hive(root, listing=listing).select(order=int(order))
        found = cells_of(hive, "h_tdigest", ("count", "h_min"))
        assert {c: (rows[:, 1].sum(), *own.values()) for c, (rows, own) in found.items()} == {
            c: (own["count"], own["count"], np.float32(own["h_min"]))
            for c, own in level["cells"].items()
        }
        blocks = list(hive.read_tensors("h_tdigest", binning="histogram", **TENSORS))
        assert sum(block.tensor.sum() + block.clipped_weight for block in blocks) == 1441
        assert len({block.tensor.shape for block in blocks}) == 1


@pytest.mark.parametrize("change", [{"written_at": "2031-01-01T00:00:00Z"}, {"granule_count": 77}])
def test_stale_objects_give_way_to_the_leaf(hives, tmp_path, change):
    root = shutil.copytree(hives / "pyramid_hive", tmp_path / "hive")
    leaf = lc.open_hive(root).leaves()[0]
    edit_json(
        root / leaf.path / "zarr.json",
        lambda group: group["attributes"]["morton_hive_commit"].update(change),
    )
    stale = [name for name, _ in stale_objects(lc.open_hive(root)._catalog)]
    assert len(stale) == 1 + 4
    for name in stale:  # so that reading one would show
        for chunks in list((root / name).rglob("c")):
            shutil.rmtree(chunks)
    for order in (9, 6, 5, 2):
        assert total(lc.open_hive(root).select(order=order), "h_tdigest") == 1441


def test_the_first_revision_of_pyramids_is_read_without_its_leaves_arrays():
    golden = json.loads(needs.data("hive", "overview_hive.golden.json").read_text())
    for product, record in golden["products"].items():
        for order, windows in record["overviews"].items():
            for window, level in windows.items():
                with WebServer(needs.data("hive", "overview_hive", product)) as server:
                    hive = lc.open_hive(server.url, window=window).select(order=int(order))
                    found = cells_of(hive, (), ("count",))
                    read = {key.split("/")[-4] for key, _ in server.requests if "/c/" in key}
                assert sum(own["count"] for _, own in found.values()) == level["count_total"]
                assert read == {order}


def test_selections_narrow_one_another_and_reach_the_export(hives, tmp_path):
    hive = lc.open_hive(hives / "yearly_hive", window="all")
    narrowed = hive.select(ids=["433", "4341"]).select(ids="434", when=(2020, 2022), order=4)
    assert [leaf.path[-13:] for leaf in narrowed.leaves()] == ["434_2020.zarr", "434_2021.zarr"]
    assert {cell[:4] for cell in cells_of(narrowed, NOISE)} == {"4341"}
    assert lc.export_tensors(narrowed, NOISE, tmp_path / "out.npz", **TENSORS).blocks == 1
    with np.load(tmp_path / "out.npz") as saved:
        parts = (saved[name] for name in ("tensors", "masks", "windows", "morton"))
        assert_same_blocks(narrowed.read_tensors(NOISE, **TENSORS), zip(*parts, strict=True))
