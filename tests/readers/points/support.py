"""Small granules and clouds, and what a hive holds after they are ingested."""

import json

import h5py
import numpy as np

import leafcube as lc

COARSE = (0, 2, 4)


def save(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            file[name] = values
    return path


def digests(root, field="h_tdigest", **options):
    leaves = lc.open_hive(root, **options).leaves()
    return {word: rows for leaf in leaves for word, rows in lc.read_ragged(leaf.store, field)}


def heights(paths, **options):
    """Ingest into a new hive, and return all its heights in order."""
    done = lc.ingest(paths, root := {}, orders=COARSE, delta=1e6, **options)
    return sorted(z for rows in digests(root, done.field).values() for z in rows[:, 0].tolist())


def weight_by_cell(lon, lat, order):
    words, counts = np.unique(lc.morton.from_lonlat(lon, lat, order), return_counts=True)
    return dict(zip(words.tolist(), counts.tolist(), strict=True))


def stored_weights(root, field="h_tdigest", **options):
    return {word: rows[:, 1].sum() for word, rows in digests(root, field, **options).items()}


def array_attributes(root, field="h_tdigest"):
    key = next(key for key in root if key.endswith(f"/{field}/zarr.json"))
    return json.loads(root[key])["attributes"]
