"""Store a lidar flux cube within a stated error, and see how many bytes that saves.

The cube comes from a synthetic GEDI-like hive made here, so the script needs no download.
"""

import tempfile
from pathlib import Path

import numpy as np
import zarr

import leafcube as lc

MAX_REL_ERROR = 0.02

with tempfile.TemporaryDirectory() as folder:
    demo = lc.write_demo_hive(Path(folder, "hive"), sensor="gedi")
    blocks = lc.open_hive(Path(folder, "hive")).read_tensors(demo.field, dtype="float32")
    cube = np.stack([tensor for tensor, _, _, _ in blocks])  # (block, row, column, height)
    print(f"flux cube {cube.shape}: {cube.nbytes:,} bytes in memory")

    root = zarr.open_group(Path(folder, "flux.zarr"), mode="w")
    encoder = lc.encoding.ArrayEncoder()
    layout = {"chunks": (1, *cube.shape[1:]), "compressor": lc.encoding.WIDTH_AWARE_DEFAULT}
    exact = encoder.encode(cube, root, "exact", "positive_scalar", max_abs_error=0, **layout)
    small = encoder.encode(
        cube, root, "flux", "positive_scalar", max_rel_error=MAX_REL_ERROR, **layout
    )
    print(f"exact, as {exact.encoding}: {exact.stored_bytes:,} bytes")
    print(f"within {MAX_REL_ERROR:.0%}, as {small.encoding}: {small.stored_bytes:,} bytes")
    print(f"saved: {exact.stored_bytes - small.stored_bytes:,} bytes more than compression alone")
    print(f"worst error: {small.max_rel_error:.2%}")

    # One block is one chunk, and no other is read. Empty bins are still exactly zero.
    block = lc.encoding.ArrayDecoder().decode(root["flux"], root, selection=0)
    np.testing.assert_allclose(block, cube[0], rtol=MAX_REL_ERROR)
