"""Short ways to write and read one array, and stores that count and fail."""

import warnings

import numpy as np
import zarr
from zarr.storage import WrapperStore

import leafcube as lc


def decode(root, name="x", **options):
    return lc.encoding.ArrayDecoder().decode(root[name], root, **options)


def round_trip(data, *arguments, encoder=None, zarr_format=3, **options):
    """Return the report, the decoded values and the stored array, ignoring extent warnings."""
    root, encoder = zarr.group(zarr_format=zarr_format), encoder or lc.encoding.ArrayEncoder()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*COORDINATE extent")
        report = encoder.encode(data, root, "x", *arguments, **options)
        return report, decode(root), root["x"]


def errors(data, decoded):
    """Return each value's absolute and relative error, worked out plainly."""
    wide = np.asarray(data, np.float64)
    with np.errstate(all="ignore"):
        absolute = abs(decoded.astype(np.float64) - wide)
        return absolute, np.where(absolute == 0, 0, absolute / abs(wide))


class Watched(WrapperStore):
    """Notes the keys read, and fails the writes and deletions for which ``fails(key)`` holds."""

    def __init__(self, store):
        super().__init__(store)
        self.read, self.fails = [], lambda key: False

    def chunks_read(self):
        return sorted(key for key in self.read if "/c/" in key)

    async def get(self, key, prototype, byte_range=None):
        self.read.append(key)
        return await super().get(key, prototype, byte_range)

    async def set(self, key, value):
        if self.fails(key):
            raise OSError(f"no room for {key}")
        await super().set(key, value)

    async def delete(self, key):
        if self.fails(key):
            raise OSError(f"cannot delete {key}")
        await super().delete(key)
