"""Whichever write fails, the store and the encoder end as they began."""

import _thread
import contextlib
import itertools
import math
import signal

import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore, MemoryStore, WrapperStore, ZipStore

import leafcube as lc
from tests.encoding.helpers import Watched, decode

pytestmark = pytest.mark.kernels

OLD, NEW = np.random.default_rng(0).random((2, 60, 3)).astype("float32")


def put(encoder, root, name, data, rows=30):
    return encoder.encode(data, root, name, "cholesky", chunks=rows)


CALLS = {
    "new, in new groups": lambda encoder, root: put(encoder, root, "p/q/new", NEW),
    "fewer chunks": lambda encoder, root: put(encoder, root, "x", NEW[:20]),
    "fewer axes": lambda encoder, root: put(encoder, root, "x", NEW[:, 0]),
    "more axes": lambda encoder, root: put(encoder, root, "g/flat", NEW),
    "over a group": lambda encoder, root: put(encoder, root, "g", NEW),
    "over a target": lambda encoder, root: put(encoder, root, "target", NEW),
    "a reference": lambda encoder, root: put(encoder, root, "g/flat", OLD),
    "a split": lambda encoder, root: encoder.encode_cholesky_split(
        root, NEW + 1, NEW, 3, diag_name="x", offdiag_name="off"
    ),
}


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def scene(store, zarr_format):
    root, encoder = zarr.group(store, zarr_format=zarr_format), lc.encoding.ArrayEncoder()
    for name, data in {"x": OLD, "g/flat": OLD[:, 0], "target": -OLD, "ref": -OLD}.items():
        put(encoder, root, name, data)
    return root, encoder


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("call", CALLS)
def test_any_one_failure_is_taken_back(call, zarr_format, tmp_path):
    store = Watched(LocalStore(tmp_path))
    root, encoder = scene(store, zarr_format)
    before, state = files(tmp_path), encoder.snapshot()
    for failing in itertools.count():
        steps = itertools.count()
        store.fails = lambda key, steps=steps, failing=failing: next(steps) == failing
        try:
            CALLS[call](encoder, root)
        except OSError:
            assert (files(tmp_path), encoder.snapshot()) == (before, state)
        else:
            break
    assert failing >= 2
    clean, clean_encoder = scene(MemoryStore(), zarr_format)
    CALLS[call](clean_encoder, clean)
    members = dict(root.members(max_depth=None))
    assert members.keys() == dict(clean.members(max_depth=None)).keys()
    for name, node in members.items():
        if isinstance(node, zarr.Array):
            np.testing.assert_array_equal(decode(root, name), decode(clean, name))
            assert node.nbytes_stored() == clean[name].nbytes_stored()


@pytest.mark.parametrize("refused", ["", "/c/", "zarr.json"])
def test_a_store_that_keeps_refusing_loses_nothing(refused, tmp_path):
    store = Watched(LocalStore(tmp_path))
    root, encoder = scene(store, 3)
    before, store.fails = files(tmp_path), lambda key: refused in key
    with pytest.raises(OSError, match="no room"):
        CALLS["fewer axes"](encoder, root)
    assert files(tmp_path) == before


class Filmed(WrapperStore):
    """Keeps each state that it passes through: what a kill at that moment would leave."""

    def __init__(self, objects):
        super().__init__(MemoryStore(objects))
        self.objects, self.states, self.writes_left = objects, [], math.inf

    async def set(self, key, value):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise OSError(f"no room for {key}")
        await super().set(key, value)
        self.states.append(dict(self.objects))

    async def delete(self, key):
        await super().delete(key)
        self.states.append(dict(self.objects))

    async def delete_dir(self, prefix):
        for key in sorted(key for key in self.objects if key.startswith(f"{prefix}/")):
            await self.delete(key)


def values_in(objects, zarr_format, names):
    root, found = zarr.open_group(MemoryStore(objects), zarr_format=zarr_format), {}
    for name in names:
        with contextlib.suppress(KeyError, TypeError, lc.FormatError):
            found[name] = decode(root, name).tolist()
    return found


@pytest.mark.exhaustive
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("call", ["fewer axes", "over a group", "over a target", "a split"])
def test_after_any_kill_or_lasting_refusal_each_array_is_old_or_new(call, zarr_format):
    names = {"over a group": ["g", "g/flat"], "over a target": ["target", "ref"]}.get(call, ["x"])
    _, encoder = scene(MemoryStore(start := {}), zarr_format)
    old, states = values_in(start, zarr_format, names), {}
    for writes in itertools.count():
        root = zarr.open_group(store := Filmed(dict(start)), zarr_format=zarr_format)
        store.writes_left = writes
        with contextlib.suppress(OSError):
            CALLS[call](encoder, root)
        for state in store.states:
            states[frozenset((key, data.to_bytes()) for key, data in state.items())] = state
        if store.writes_left >= 0:
            break
    new = values_in(store.objects, zarr_format, names)
    assert new != old
    for state in states.values():
        found = values_in(state, zarr_format, names)
        for name in names:
            assert found.get(name) in (old.get(name), new.get(name))
        if call == "over a group" and not found:
            kept = values_in(state, zarr_format, ["g/.previous/flat"])
            assert list(kept.values()) == [old["g/flat"]]
    for state in list(states.values())[::3]:
        CALLS[call](encoder, zarr.open_group(MemoryStore(state), zarr_format=zarr_format))
        assert values_in(state, zarr_format, names) == new
        assert not any(".previous" in key for key in state if key.startswith(names[0]))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_that_dies_part_way_leaves_no_mixture_to_be_read(zarr_format):
    store = Watched(MemoryStore(objects := {}))
    root, encoder = scene(store, zarr_format)
    before, seen = decode(root), []
    store.fails = lambda key: seen.append(key) or any(k.startswith(("x/c/1", "x/1")) for k in seen)
    with pytest.raises(OSError, match="'x' could not be put back"):
        put(encoder, root, "x", NEW)
    np.testing.assert_array_equal(decode(root), before)
    for key in [key for key in objects if ".previous" in key]:
        del objects[key]
    with pytest.raises(lc.FormatError, match="stopped part-way"):
        decode(root)


@pytest.mark.usefixtures("no_collections")
def test_an_interrupt_is_taken_back(tmp_path):
    store, steps = Watched(LocalStore(tmp_path)), itertools.count()
    root, encoder = scene(store, 3)
    before, store.fails = files(tmp_path), lambda key: next(steps) == 2 and _thread.interrupt_main()
    # A job in the background of a shell starts with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            put(encoder, root, "x", NEW)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert files(tmp_path) == before


def test_an_all_zero_chunk_does_not_show_the_old_one():
    root, encoder = scene(MemoryStore(), 3)
    put(encoder, root, "x", data := NEW * (np.arange(60) >= 30)[:, None])
    np.testing.assert_array_equal(decode(root), data)


@pytest.mark.filterwarnings("error")
def test_stores_that_cannot_be_changed(tmp_path):
    with ZipStore(tmp_path / "scene.zip", mode="w") as store:
        root, encoder = zarr.group(store), lc.encoding.ArrayEncoder()
        assert [put(encoder, root, name, OLD).encoding for name in "xy"] == ["float32", "array_ref"]
        with pytest.raises(ValueError, match="cannot replace"):
            put(encoder, root, "x", NEW)
    with ZipStore(tmp_path / "scene.zip") as store:
        root = zarr.open_group(store, mode="r")
        np.testing.assert_array_equal(decode(root, "y"), OLD)
        with pytest.raises(ValueError, match="read-only"):
            put(encoder, root, "z", NEW)
