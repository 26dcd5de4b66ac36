"""Data that the store says is there is never left out in silence."""

import json
import shutil
import warnings

import numpy as np
import pytest

import leafcube as lc
from tests.support import needs

FIELD = "h_tdigest"
READERS = {
    "tensors": lambda hive: sum(
        b.tensor.sum() for b in hive.read_tensors(FIELD, binning="histogram")
    ),
    "cube": lambda hive: hive.cube(FIELD).weight.sum().item(),
    "dataset": lambda hive: sum(patch["weight"].sum() for patch in lc.CubeDataset(hive, FIELD, 4)),
}


def write(store, z=10.2, **options):
    lc.write_hive(store, [-76.56, -76.3], [38.89] * 2, [z, z], orders=(9, 10, 12), **options)


@pytest.fixture
def objects():
    write(store := {})
    return store


def second_leaf(objects):
    return lc.open_hive(objects).leaves()[1].path


def complaint(read, store):
    """Return what a read raises or warns."""
    with warnings.catch_warnings(record=True, action="always") as seen:
        try:
            read(lc.open_hive(store))
        except lc.FormatError as error:
            return str(error)
    return " ".join(str(warning.message) for warning in seen)


@pytest.mark.parametrize("reader", [*READERS, "export"])
@pytest.mark.parametrize(
    "lost", ["zarr.json", "{}/zarr.json", "{}/12/h_tdigest/c/0", "{}/12/h_tdigest/zarr.json"]
)
def test_a_lost_object_names_its_leaf(objects, tmp_path, lost, reader):
    leaf = second_leaf(objects)
    stamp = json.loads(objects[f"{leaf}/zarr.json"])["attributes"]["morton_hive_commit"]
    del objects[f"{leaf}/{lost.format(stamp['current'])}"]
    read = READERS.get(reader, lambda hive: lc.export_tensors(hive, FIELD, tmp_path / "out.npz"))
    assert leaf in complaint(read, objects)


def test_a_lost_shard_is_told_by_zaggs_hashes(tmp_path):
    root = shutil.copytree(needs.data("hive", "real", "gedi_cerrado"), tmp_path / "hive")
    (shard,) = root.rglob("rx_flux/c/0")
    shard.parent.chmod(0o755)
    shard.unlink()
    with pytest.raises(lc.FormatError, match="rx_flux/c/0 is missing"):
        lc.open_hive(root).canopy("rx_flux")


def test_no_flipped_bit_in_a_stamp_loses_a_leaf_in_silence(objects):
    key = f"{second_leaf(objects)}/zarr.json"
    sound = objects[key]
    for at in range(len(sound)):
        flipped = bytearray(sound)
        flipped[at] ^= 1 << at % 7
        damaged = objects | {key: bytes(flipped)}
        assert (
            complaint(READERS["tensors"], damaged) or READERS["tensors"](lc.open_hive(damaged)) == 2
        )


def test_a_leaf_replaced_between_its_pointer_and_its_version_is_followed_again(objects):
    leaf, newer = second_leaf(objects), dict(objects)
    write(newer, 10.4, if_exists="append")

    class Racing(dict):
        def __getitem__(self, key):
            if key.startswith(f"{leaf}/run-") and self != newer:
                self.clear()
                self.update(newer)
            return super().__getitem__(key)

    with warnings.catch_warnings(action="error"):
        hive = lc.open_hive(Racing(objects)).select(ids=leaf[-15:-5])
        assert READERS["tensors"](hive) == 2


def test_a_versioned_leaf_is_read_under_its_pointer():
    record = json.loads(needs.data("hive", "spec", "versioned.expected.json").read_text())
    (leaf,) = lc.open_hive(needs.data("hive", "spec", "versioned")).leaves()
    found = dict(lc.read_ragged(leaf, FIELD))
    assert len(found) == len(record["cells"])
    for cell in record["cells"]:
        assert np.array_equal(found[int(cell["morton"])], np.float32(cell[FIELD]))
