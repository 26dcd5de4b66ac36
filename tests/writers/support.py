"""Reading written hives with zarr-python alone, and stores that fail on cue."""

import json

import numpy as np
import zarr
from click.testing import CliRunner

from leafcube.cli import main

SMALL = (5, 7, 9)


def cloud(seed=0, count=2000, centre=(10.0, 20.0), spread=2.0):
    """Points over a handful of order-5 leaves."""
    rng = np.random.default_rng(seed)
    lon, lat = (middle + rng.uniform(-spread, spread, count) for middle in centre)
    return lon, lat, rng.normal(30, 8, count)


def pointer(leaf):
    return json.loads((leaf / "zarr.json").read_text())["attributes"]["morton_hive_commit"]


def committed(root):
    """Each committed leaf's folder, by its id."""
    return {p.parent.stem: p.parent for p in sorted(root.glob("**/*.zarr/zarr.json"))}


def arrays_of(leaf):
    stamp = pointer(leaf)
    group = leaf / stamp["current"] / str(stamp["coverage"]["cell_order"])
    return zarr.open_group(group, mode="r")


def cells_of(leaf, field="h_tdigest"):
    """``{word: rows of (mean, weight)}`` for one leaf."""
    group = arrays_of(leaf)
    pairs = zip(group["morton"][:].tolist(), group[field][:], strict=True)
    return {word: np.frombuffer(raw, "<f4").reshape(-1, 2).tolist() for word, raw in pairs if raw}


def stored(root, field="h_tdigest"):
    return {k: v for leaf in committed(root).values() for k, v in cells_of(leaf, field).items()}


def files(root):
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}


class Fuse(dict):
    """A store that takes so many changes and refuses all later ones, as after a kill."""

    def __init__(self, objects=(), changes=float("inf")):
        super().__init__(objects)
        self.left, self.log = changes, []

    def _burn(self, key):
        if self.left <= 0:
            raise OSError("the fuse has blown")
        self.left -= 1
        self.log.append(key)

    def __setitem__(self, key, value):
        self._burn(key)
        super().__setitem__(key, value)

    def __delitem__(self, key):
        self._burn(key)
        super().__delitem__(key)


def run(*arguments):
    return CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )
