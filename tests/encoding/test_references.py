"""References match only their like, and never give another array's values."""

import numpy as np
import pytest
import zarr
from zarr.storage import MemoryStore

import leafcube as lc
from tests.encoding.helpers import Watched, decode

pytestmark = pytest.mark.kernels

OLD, NEW = np.random.default_rng(0).lognormal(0, 3, (2, 100, 3)).astype("float32")


@pytest.fixture(params=[2, 3])
def root(request, tmp_path):
    return zarr.open_group(tmp_path, mode="w", zarr_format=request.param)


def exactly(encoder, root, name, data=OLD):
    return encoder.encode(data, root, name, "cholesky", chunks=(30, 3)).encoding


@pytest.mark.parametrize(
    ("data", "kind", "options"),
    [
        (OLD, "positive_scalar", {"mode": "precision"}),
        (OLD, "positive_scalar", {"mode": "memory", "max_rel_error": 1e-3}),
        (OLD, "cholesky_diag", {"mode": "memory"}),
        (OLD.ravel(), "positive_scalar", {"mode": "memory"}),
        (OLD.view("uint32"), "positive_scalar", {"mode": "memory"}),
    ],
)
def test_another_mode_type_shape_or_dtype_is_no_match(data, kind, options):
    root, encoder = zarr.group(), lc.encoding.ArrayEncoder()
    first = encoder.encode(OLD, root, "a", "positive_scalar", "memory")
    assert encoder.encode(data, root, "b", kind, **options).encoding != "array_ref"
    again = encoder.encode(np.asfortranarray(OLD), root, "c", "positive_scalar", "memory")
    assert (again.encoding, again.max_rel_error) == ("array_ref", first.max_rel_error)


def test_each_store_has_its_own_targets():
    encoder, first, second = lc.encoding.ArrayEncoder(), zarr.group(), zarr.group()
    assert [exactly(encoder, first, "a"), exactly(encoder, second, "b")] == ["float32"] * 2
    assert [exactly(encoder, first, "c"), exactly(encoder, second, "c")] == ["array_ref"] * 2
    assert [group["c"].attrs["encoding"]["target"] for group in (first, second)] == ["a", "b"]


def test_no_array_refers_to_what_it_replaces(root):
    encoder = lc.encoding.ArrayEncoder()
    assert [exactly(encoder, root, name) for name in ("g/a", "g/a", "g")] == ["float32"] * 3
    np.testing.assert_array_equal(decode(root, "g"), OLD)


@pytest.mark.parametrize("replaced", ["g/a", "g"])
@pytest.mark.parametrize("same_encoder", [True, False])
def test_replacing_a_target_moves_its_data_to_its_references(root, replaced, same_encoder):
    encoder = lc.encoding.ArrayEncoder()
    for name in ("g/a", "b", "c", "d"):
        exactly(encoder, root, name)
    root["b"].attrs["units"] = "m"
    encoder = encoder if same_encoder else lc.encoding.ArrayEncoder()
    exactly(encoder, root, replaced, NEW)
    exactly(encoder, root, "e")
    assert root["b"].attrs["units"] == "m"
    assert root["d"].attrs["encoding"]["target"] == "b"
    exactly(encoder, root, "b", NEW)
    for name, data in {replaced: NEW, "b": NEW, "c": OLD, "d": OLD, "e": OLD}.items():
        np.testing.assert_array_equal(decode(root, name), data)


@pytest.mark.parametrize("change", ["replace", "edit", "delete"])
def test_a_target_changed_by_other_means_is_noticed(root, change):
    encoder = lc.encoding.ArrayEncoder()
    exactly(encoder, root, "a")
    exactly(encoder, root, "b")
    if change == "replace":
        attributes = {"encoding": root["a"].attrs["encoding"]}
        root.create_array("a", data=NEW, attributes=attributes, overwrite=True)
    elif change == "edit":
        root["a"][99, 2] = 0
    else:
        del root["a"]
    for selection in (...,) if change == "edit" else (..., 0):
        with pytest.raises(lc.FormatError, match="target 'a' (has changed|was not found)"):
            decode(root, "b", selection=selection)
    assert exactly(encoder, root, "c") == "float32"


def test_a_reference_survives_rechunking_and_a_root_further_down(root):
    encoder, scene = lc.encoding.ArrayEncoder(), root.create_group("scene")
    assert [exactly(encoder, scene, name) for name in "ab"] == ["float32", "array_ref"]
    attributes = {"encoding": scene["a"].attrs["encoding"]}
    scene.create_array("a", data=OLD, chunks=(7, 1), attributes=attributes, overwrite=True)
    np.testing.assert_array_equal(decode(scene, "b", selection=3), OLD[3])
    np.testing.assert_array_equal(decode(root, "scene/b"), OLD)
    with pytest.raises(ValueError, match="zarr_root"):
        lc.encoding.ArrayDecoder().decode(scene["b"])


def test_a_slice_of_a_reference_reads_only_its_chunks():
    store, encoder = Watched(MemoryStore()), lc.encoding.ArrayEncoder()
    root = zarr.group(store)
    assert [exactly(encoder, root, name) for name in "ab"] == ["float32", "array_ref"]
    store.read.clear()
    np.testing.assert_array_equal(decode(root, "b", selection=np.s_[35:40]), OLD[35:40])
    assert store.chunks_read() == ["a/c/1/0"]


def test_snapshot_restore_and_reset():
    root, encoder = zarr.group(), lc.encoding.ArrayEncoder()
    exactly(encoder, root, "a")
    state = encoder.snapshot()
    for name in "bc":
        assert exactly(encoder, root, name, NEW) == "float32"
        encoder.restore(state)
        assert exactly(encoder, root, "again") == "array_ref"
    encoder.reset()
    assert exactly(encoder, root, "d") == "float32"
    with pytest.raises(TypeError, match="snapshot"):
        encoder.restore({})


def test_without_deduplication_nothing_is_registered():
    root, encoder = zarr.group(), lc.encoding.ArrayEncoder()
    encoder.encode(OLD, root, "a", "cholesky", deduplicate=False)
    assert exactly(encoder, root, "b") == "float32"


def test_the_registry_on_its_own():
    registry = lc.encoding.ArrayRefRegistry()
    checks = [(OLD, "a"), (OLD, "a"), (OLD, "b"), (OLD.ravel(), "c"), (NEW, "a"), (OLD, "d")]
    targets = [registry.check(*check).target_path for check in checks]
    assert targets == [None, None, "a", None, None, None]
    state = registry.snapshot()
    registry.clear()
    assert not registry.check(OLD, "e").is_duplicate
    registry.restore(state)
    assert registry.check(OLD, "f").target_path == "d"
