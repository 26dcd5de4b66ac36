"""Files that other programs wrote, against Python asdf and against their twins in plain YAML."""

from collections.abc import Mapping

import numpy as np
import pytest

import leafcube as lc
from leafcube.readers.asdf import AsdfArray
from tests.readers.asdf.support import assert_same, their_file
from tests.support import needs

SAMPLES = needs.data("asdf")
asdf = needs.peer("asdf")
BEYOND_PYTHON = {
    "255-no-newline-before-tree",
    "255-no-tree-padding-after-header",
    "255-padding-after-header",
    "custom-tag-handle",
    "parse-unsupported-directive",
    "ndarray-out",
    "chord_blue_upchan_gain",
}


def samples(pattern, leave_out=()):
    paths = [path for path in sorted(SAMPLES.rglob(pattern)) if path.stem not in leave_out]
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(SAMPLES)))


def their_arrays(node, path=""):
    if isinstance(node, np.ndarray | asdf.tags.core.NDArrayType):
        yield path[1:], node[...]
    elif isinstance(node, Mapping | list | asdf.tagged.TaggedList):
        for key, item in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from their_arrays(item, f"{path}/{key}")


def assert_same_tree(ours, theirs):
    if isinstance(theirs, asdf.tagged.Tagged):
        assert ours.tag == theirs._tag
    if isinstance(ours, dict) and isinstance(theirs, Mapping):
        assert set(ours) == set(theirs)
        for key in ours:
            assert_same_tree(ours[key], theirs[key])
    elif isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same_tree(*pair)
    elif not isinstance(ours, AsdfArray | dict):  # Python makes objects of some mappings
        assert ours == theirs or (ours != ours and theirs != theirs)


@samples("*.asdf", BEYOND_PYTHON)
def test_every_array_and_the_tree_equal_python_asdf(path):
    with lc.open_asdf(path) as file, their_file(path, strict=False) as theirs:
        expected = dict(their_arrays(theirs.tree))
        assert set(file.arrays) == set(expected)
        for name, values in expected.items():
            assert_same(file.get_ndarray(name).read_all(), values)
        assert_same_tree(file.tree, theirs.tree)


@samples("*.yaml")
def test_reference_files_equal_their_twins(path):
    with lc.open_asdf(path.with_suffix(".asdf")) as file, lc.open_asdf(path) as twin:
        assert set(file.arrays) == set(twin.arrays)
        for name, array in twin.arrays.items():
            assert array.storage == "inline"
            assert_same(file.arrays[name].read_all(), array.read_all())


@samples("*.asdf", {"255-invalid-checksum", "custom-tag-handle", "parse-unsupported-directive"})
def test_checksums_of_both_conventions_pass(path):
    with lc.open_asdf(path) as file:
        assert file.validate_checksums() is None


def test_a_wrong_checksum_shows_only_on_request():
    path = SAMPLES / "libasdf" / "255-invalid-checksum.asdf"
    assert lc.open_asdf(path).get_ndarray("data")[7] == 7
    with pytest.raises(lc.FormatError, match="block 0 does not match its MD5"):
        lc.open_asdf(path).validate_checksums()
    with pytest.raises(lc.FormatError, match="data: block 0 does not match its MD5"):
        lc.open_asdf(path, validate_checksums=True).get_ndarray("data").read_at(7)


def test_the_chord_file_reads():
    from numcodecs import blosc

    with lc.open_asdf(SAMPLES / "real" / "chord_blue_upchan_gain.asdf") as file:
        gain = file.get_ndarray("00000000/buffer")
        assert (gain.compression, gain.shape) == ("blsc", (256,))
        assert_same(gain.read_all(), np.frombuffer(blosc.decompress(gain.data_raw()), "<f2"))
        assert file.get_ndarray("0/dish_index")[...].tolist() == [[-1, 42, 43], [-1, 53, 54]]
        with pytest.raises(TypeError, match="core/software"):
            file.get_ndarray("'asdf/library'")


def test_a_view_outside_its_block_is_refused_even_for_one_element():
    array = lc.open_asdf(SAMPLES / "libasdf" / "ndarray-out.asdf").get_ndarray("data")
    with pytest.raises(lc.FormatError, match="ndarray-out.asdf: data: .*outside its block of 25"):
        array.read_at((0, 0))


@pytest.mark.parametrize("name", ["255-no-newline-before-tree", "255-padding-after-header"])
def test_padding_before_the_tree_is_skipped(name):
    with lc.open_asdf(SAMPLES / "libasdf" / f"{name}.asdf") as file:
        assert file.get_ndarray("data")[:].tolist() == list(range(256))


def test_padding_without_a_tree_is_an_empty_tree():
    assert lc.open_asdf(SAMPLES / "libasdf" / "255-no-tree-padding-after-header.asdf").tree == {}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("custom-tag-handle", "line 5 .*tag directive.*%TAG !foo"),
        ("parse-unsupported-directive", "line 4 .*unknown directive.*%FOO bar"),
    ],
)
def test_bad_directives_are_named(name, cause):
    with pytest.raises(lc.FormatError, match=f"{name}.asdf: .*{cause}"):
        lc.open_asdf(SAMPLES / "libasdf" / f"{name}.asdf")


@samples("*.asdf", {*BEYOND_PYTHON, "dkist_tiled_dataset-1.0.0"} - {"chord_blue_upchan_gain"})
def test_an_update_keeps_all_that_was_there(path, tmp_path):
    for source in path, *path.parent.glob(f"{path.stem}0000.asdf"):
        (tmp_path / source.name).write_bytes(source.read_bytes())
    added = np.arange(6.0).reshape(2, 3)
    lc.update_asdf(tmp_path / path.name, {"added/here": added}, compression="zlib")
    with lc.open_asdf(path) as old, lc.open_asdf(tmp_path / path.name) as new:
        assert_same(new.tree.pop("added")["here"].read_all(), added)
        assert repr(new.tree) == repr(old.tree)
        for name, array in old.arrays.items():
            assert new.arrays[name].data_raw() == array.data_raw()
    if path.parent.parent.name == "standard":
        with their_file(tmp_path / path.name) as theirs:
            assert_same(added, theirs["added"]["here"][...])
