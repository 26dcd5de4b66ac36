"""Descriptions of hives: the reprs, the info command, and the options that choose an area."""

import shutil

import click
import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main, options
from tests.readers.hive.trees import coverage, saved, tree
from tests.support import needs
from tests.support.webserver import WebServer


def info(*arguments, exit_code=0):
    result = CliRunner().invoke(main, ["info", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return " ".join(result.output.split())


def test_the_real_hive_in_text_html_and_on_the_command_line():
    root = needs.data("hive", "real", "gedi_cerrado")
    hive = lc.open_hive(root)
    assert info(root) == " ".join(repr(hive).split())
    facts = "rx_flux", "flux", "shard 9, chunk 12, cell 18", "24.9 m", "authalic-wgs84", "-44.2090"
    for fact in (*facts, "WGS84 ellipsoid", "18 (leaves)"):
        assert fact in repr(hive)
        assert fact in hive._repr_html_()


def test_the_extent_holds_every_real_shot():
    west, south, east, north = lc.open_hive(needs.data("hive", "real", "gedi_cerrado")).extent
    shots = np.genfromtxt(
        needs.data("hive", "real", "gedi_cerrado_l2a.csv"), delimiter=",", names=True
    )
    lon, lat = (
        next(shots[n] for n in shots.dtype.names if n.startswith(p)) for p in ("lon", "lat")
    )
    assert west < lon.min() < lon.max() < east < west + 0.2
    assert south < lat.min() < lat.max() < north < south + 0.2


@pytest.mark.parametrize(
    ("arguments", "facts"),
    [
        (["strata_hive"], ["geodetic-spherical (assumed", "h_tdigest_signal t-digest counts"]),
        (["strata_hive", "--latitude", "authalic"], ["authalic-wgs84 (as given"]),
        (["strata_hive/4/3/3/1/4/43314.zarr"], ["shard 43314", "observed cells 5", "bitmap"]),
        (["serc_hive"], ["leaves 6, from the root coverage", "h_mean float32"]),
        (["spec/pyramid"], ["leaves 0", "extent none"]),
        (["multiproduct_hive"], ["atl06, atl06_pg3, atl06_ragged, atl06_windows"]),
        (["multiproduct_hive/atl06_windows"], ["yearly: 2019, 2020", "window 2020", "leaves 1"]),
        (["overview_hive", "--product", "atl06_windows", "--window", "2019"], ["leaves 7"]),
    ],
)
def test_info_on_outside_stores(arguments, facts):
    printed = info(needs.data("hive", arguments[0]), *arguments[1:])
    assert [fact for fact in facts if fact not in printed] == []


def test_info_on_an_array_and_an_asdf_file(tmp_path):
    zarr.create_array(tmp_path / "a", shape=(40, 8), shards=(20, 8), chunks=(10, 4), dtype="int16")
    assert "shape (40, 8) data type int16 fill value 0 chunks (10, 4) shards (20, 8)" in info(
        tmp_path / "a"
    )
    for name in ("sky.asdf", "sky"):
        lc.write_asdf(tmp_path / name, {"image": np.eye(3)})
        with lc.open_asdf(tmp_path / name) as file:
            assert info(tmp_path / name) == " ".join(str(file).split())


def test_info_on_anything_else_is_one_line(tmp_path):
    assert "no folder with a morton_hive.json" in info(tmp_path, exit_code=1)
    assert "no file" in info(tmp_path / "absent", exit_code=1)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_info_lists_a_groups_arrays(tmp_path, zarr_format):
    root = zarr.create_group(tmp_path / "g", zarr_format=zarr_format, attributes={"site": 1})
    root.create_array("top", shape=(4,), dtype="int8")
    root.create_array("a/b/deep", shape=(6, 2), chunks=(3, 2), dtype="<f4")
    kind = {2: "<f4", 3: "float32"}[zarr_format]
    assert f"shape (6, 2) data type {kind}" in info(tmp_path / "g/a/b/deep")
    listing = info(tmp_path / "g").partition("attributes site arrays 2")[2]
    assert f"a/b/deep {kind} (6, 2) (3, 2)" in listing
    assert listing in info(shutil.make_archive(tmp_path / "g", "zip", tmp_path / "g"))
    with WebServer(tmp_path / "g") as server:
        assert "cannot be listed" in info(server.url)
        zarr.consolidate_metadata(tmp_path / "g")
        assert listing in info(server.url)


def test_info_shows_levels_windows_and_the_datum(tmp_path):
    shutil.unpack_archive(needs.data("hive", "pipeline", "yearly_hive.zip"), tmp_path)
    (manifest,) = tmp_path.rglob("morton_hive.json")
    hive = lc.open_hive(manifest.parent, window="all")
    for printed in (info(manifest.parent), " ".join(repr(hive).split())):
        assert "yearly: 2019, 2020, 2021" in printed
        assert "vertical datum not recorded" in printed
        assert f"levels {hive.levels[0]} (leaves); {hive.levels[1]}" in printed
    leaf = hive.leaves()[0]
    assert not list((manifest.parent / leaf.path).rglob("morton"))
    assert f"shard {leaf.id} " in info(manifest.parent / leaf.path)


def test_a_stores_own_text_stays_text():
    hive = lc.open_hive(tree(["43"], 3, dataset={"short_name": "<img src=x>\x1b[2J"}))
    assert "&lt;img src=x&gt;" in hive._repr_html_()
    assert "<img src=x>\\x1b[2J" in repr(hive)


def test_a_repr_shows_a_fault_that_info_raises(tmp_path):
    root = saved(tree(["43"], 3) | {"4/3/43.zarr/zarr.json": b"{"}, tmp_path)
    assert "not valid JSON" in repr(lc.open_hive(root))
    assert "not valid JSON" in info(root, exit_code=1)


def test_a_large_hive_is_described_from_one_leaf(tmp_path):
    objects = tree(["4111111111"], 19) | {
        "coverage.moc": coverage([["4111111111", "4444444444"]], 9)
    }
    with WebServer(saved(objects, tmp_path)) as server:
        assert "up to 262,144" in repr(lc.open_hive(server.url))
        assert len(server.requests) < 10


@click.command(cls=options.AreaCommand)
@click.argument("store")
@options.area_options
def echo_area(store, area):
    click.echo([store, *area.values()])


@pytest.mark.parametrize(
    "words",
    [
        ["--bbox", "-77", "38", "-76.5", "39"],
        ["--bbox=-77,38,-76.5,39"],
        ["--bbox", "(-77, 38, -76.5, 39)"],
    ],
)
def test_a_box_on_the_command_line(words):
    result = CliRunner().invoke(echo_area, [*words, "here"])
    assert result.output == "['here', (-77.0, 38.0, -76.5, 39.0), None, None]\n"


def test_ids_and_a_bad_box_on_the_command_line():
    result = CliRunner().invoke(echo_area, ["here", "--ids", "-511,43", "--ids", "6"])
    assert result.output == "['here', None, None, ['-511', '43', '6']]\n"
    assert (
        "WEST,SOUTH,EAST,NORTH" in CliRunner().invoke(echo_area, ["here", "--bbox", "1,2"]).output
    )
