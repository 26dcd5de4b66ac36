"""Cut postage stamps out of a compressed ASDF image without decoding all of it.

The image is made here, so the script needs no download. A URL works in place of the path.
"""

import tempfile
from pathlib import Path

import numpy as np

import leafcube as lc

STARS = np.array([[300, 1500], [1210, 640], [1800, 1900]])  # (row, column)

sky = np.random.default_rng(0).poisson(100, (2048, 2048)).astype(">f4")
sky[STARS[:, 0], STARS[:, 1]] += [5000, 9000, 2000]

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "exposure.asdf")
    lc.write_asdf(path, {"roman": {"data": sky, "meta": {"filter": "F158"}}}, compression="lz4")

    with lc.open_asdf(path) as file:
        print(file)
        image = file.get_ndarray("roman/data")

        # Only the lz4 chunk that holds these rows is decoded.
        cutout = image.read_tile(STARS[0] - 32, (64, 64), dtype="float64")
        print("brightest pixel of the cut-out:", divmod(int(cutout.argmax()), 64))

        stamps = image.read_tiles(STARS - 2, (5, 5), dtype="float64")
        print("counts above the sky:", (stamps - np.median(cutout)).sum(axis=(1, 2)))
