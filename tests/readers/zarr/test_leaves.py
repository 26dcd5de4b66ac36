"""``open_array`` in a hive's leaf: the current version, held to what its stamp says."""

import json
import pickle
import shutil

import numpy as np
import pytest
import zarr

import leafcube as lc
from tests.formats.zarr.support import numbered
from tests.support.webserver import WebServer

pytestmark = pytest.mark.kernels


def write(root, count, **options):
    lon, lat = [-76.56] * count, [38.89] * count
    lc.write_hive(root, lon, lat, np.arange(float(count)), orders=(15, 17, 19), **options)
    return root / lc.open_hive(root).leaves()[0].path


def current(leaf):
    stamp = json.loads((leaf / "zarr.json").read_bytes())["attributes"]["morton_hive_commit"]
    return leaf / stamp["current"]


@pytest.mark.parametrize("outdated", [False, True])
def test_every_way_of_naming_it_gives_the_current_array(tmp_path, outdated):
    root = tmp_path / "hive"
    leaf = write(root, 3)
    if outdated:
        shutil.copytree(current(leaf) / "19", leaf / "19")
    write(root, 5, if_exists="replace")
    shutil.copytree(leaf, tmp_path / "renamed")
    inside, (listed,) = leaf.relative_to(root), lc.open_hive(root).leaves()
    objects = {str(p.relative_to(leaf)): p.read_bytes() for p in leaf.rglob("*") if p.is_file()}
    with WebServer(root) as server:
        for arguments in [
            *[(listed, "19/count"), (listed.store, "/19/count/"), (leaf / "19/count",)],
            *[(leaf / "19", "count"), (root, f"{inside}/19/count"), (current(leaf), "19/count")],
            *[(f"{server.url}/{inside}/19/count",), (tmp_path / "renamed/19/count",)],
            (objects, "19/count"),
        ]:
            array = pickle.loads(pickle.dumps(lc.open_array(*arguments)))
            assert array[:].sum() == 5, arguments
    with pytest.raises(FileNotFoundError, match="19/nothing"):
        lc.open_array(leaf, "19/nothing")
    (current(leaf) / "zarr.json").unlink()
    with pytest.raises(lc.FormatError, match="points to the version"):
        lc.open_array(leaf, "19/count")


@pytest.mark.parametrize("path", ["a", "0", "image.zarr/1/0", "pyramid.zarr/0/x", "19/count"])
def test_an_ordinary_array_takes_one_request(tmp_path, path):
    zarr.create_array(tmp_path / path, data=numbered((256,)))
    with WebServer(tmp_path) as server:
        lc.open_array(server.url, path)
        assert len(server.requests) == 1


def test_chunks_that_are_gone_do_not_read_as_fill_values(tmp_path):
    leaf = write(tmp_path, 3)
    opened = lc.open_array(leaf, "19/count")
    write(tmp_path, 5, if_exists="replace")
    (current(leaf) / "19/count/c/0").unlink()
    for key in (0, slice(None), [1, 200]):
        with pytest.raises(OSError, match="was replaced"):
            opened[key]
        with pytest.raises(lc.FormatError, match="19/count"):
            lc.open_array(leaf, "19/count")[key]


def test_no_flipped_bit_changes_a_value_silently(tmp_path):
    leaf = write(tmp_path, 3)
    objects = {str(p.relative_to(leaf)): p.read_bytes() for p in leaf.rglob("*") if p.is_file()}
    refused = 0
    for name in ("count", "h_tdigest"):
        expected = lc.open_array(objects, f"19/{name}")[:].tolist()
        for key in [key for key in objects if f"/{name}/" in key or key == "zarr.json"]:
            for at in range(0, len(objects[key]), 5):
                flipped = bytearray(objects[key])
                flipped[at] ^= 1 << at % 8
                try:
                    found = lc.open_array(objects | {key: flipped}, f"19/{name}")[:].tolist()
                except (lc.FormatError, FileNotFoundError):
                    refused += 1
                else:
                    assert (key, found) == ("zarr.json", expected)
    assert refused > 300
