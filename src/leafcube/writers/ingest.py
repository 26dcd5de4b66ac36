"""Files of points into a hive."""

from typing import Any

import numpy as np

from leafcube.readers.points import atl03
from leafcube.readers.points.table import read_table
from leafcube.writers.hive import HiveWritten, write_hive


def ingest(paths: Any, root: Any, **options: Any) -> HiveWritten:
    """Write ATL03 granules and tables of points into the hive at ``root``."""
    files = [atl03.read_atl03(p) if atl03.is_hdf5(p) else read_table(p) for p in paths]
    lon, lat, z = (np.concatenate([getattr(f, c) for f in files]) for c in ("lon", "lat", "z"))
    return write_hive(root, lon, lat, z, **options)
