"""Height tensors from a leaf's t-digests."""

from collections.abc import Iterator
from typing import Any, Literal

from numpy.typing import DTypeLike, NDArray

from leafcube.readers.hive.base_scan import BaseScan
from leafcube.readers.hive.leaf import area_word, check_zarr_format
from leafcube.readers.hive.leaf_scan import LeafScan
from leafcube.readers.hive.naming import checked_name
from leafcube.readers.tensors.blocks import BlockMaker, TensorBlock
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import StorageOptions, StoreLike, open_store

__all__ = ["TensorBlock", "read_tensors", "stream_blocks"]


def read_tensors(
    store: StoreLike,
    field: str,
    *,
    n_bins: int = 128,
    resolution: float = 0.5,
    bottom: float = 0.05,
    top: float = 0.95,
    fit: Literal["raise", "degrade_resolution", "collapse_bins"] = "raise",
    z_window: tuple[float, float] | None = None,
    dtype: DTypeLike | None = None,
    binning: Literal["cdf", "histogram"] | None = "cdf",
    block_order: int | None = None,
    subtree: int | str | None = None,
    max_block_bytes: int = 2 * 1024**3,
    out: NDArray[Any] | None = None,
    allow_uncommitted: bool = False,
    threads: int | None = None,
    storage_options: StorageOptions = None,
    zarr_format: Literal[3] = 3,
) -> Iterator[TensorBlock]:
    """Stream the height tensors of one leaf: a block for each square of cells that has data.

    Parameters
    ----------
    store
        A leaf or a flat store: a path, a URL, an fsspec mapper or a zarr ``Store``.
    field
        A t-digest array, such as ``"19/h_tdigest"`` or just ``"h_tdigest"``.
    n_bins, resolution
        The number of height bins, and the height of one in the field's unit (metres).
    bottom, top
        A block's window starts at the floor of its cells' lowest ``bottom`` quantile, and must
        reach the ceiling of their highest ``top`` quantile.
    fit
        If it does not reach: ``"raise"``, or ``"degrade_resolution"`` to double the bin height
        until it does. ``"collapse_bins"`` raises too, but halves the bins while they still reach.
    z_window
        ``(z0, dz)`` to put every block on one axis, in place of ``resolution``.
    dtype
        uint16, uint32 or float32. By default uint32 for counts and float32 for flux.
    binning
        ``"cdf"`` takes differences of each digest's interpolated CDF, exactly as moczarr does;
        integer dtypes round each bin, which loses some counts. ``"histogram"`` puts each
        centroid's whole weight in the bin that holds its mean, so counts are exact. None takes
        ``"histogram"`` for counts and ``"cdf"`` for flux, as `Hive.read_tensors` does.
    block_order
        The order of the cell that a block covers. By default a block is one read chunk.
    subtree
        A word or decimal id: read only the cells under it.
    max_block_bytes
        Larger tensors are refused before any memory is taken.
    out
        A (side, side, n_bins) array to fill again for every block, in place of fresh tensors.
    allow_uncommitted
        Read a leaf even though its writer has not stamped it as finished.
    threads
        By default ``LEAFCUBE_THREADS``, or else the usable cores. Results do not depend on it.
    storage_options
        fsspec's options for a URL, such as ``{"anon": True}``.
    zarr_format
        Only 3.

    Returns
    -------
    iterator of TensorBlock
        ``(tensor, mask, (offset, gain), morton_index)``, ascending. The tensor is
        (side, side, bins) with [0, 0] at the south corner, and bin ``i`` starts at the height
        ``offset + gain * i``.

    Raises
    ------
    ValueError, TypeError
        A bad argument, at the call. A block that does not fit its window or its dtype, in its turn.
    FormatError
        Damaged data, an uncommitted leaf, or a field that holds no digests.
    OSError
        Failed I/O, or a leaf that was replaced during the read.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("forest", [-76.56] * 3, [38.89] * 3, [2.2, 2.4, 17.0])
    >>> leaf = lc.open_hive("forest").leaves()[0]
    >>> blocks = lc.read_tensors(leaf, "h_tdigest", binning="histogram")
    >>> for tensor, mask, window, _ in blocks:
    ...     print(tensor.shape, tensor.sum(), (mask == 2).sum(), window)
    (64, 64, 128) 3 1 (2.0, 0.5)
    """
    check_zarr_format(zarr_format)
    options = TensorOptions.checked(
        n_bins=n_bins,
        resolution=resolution,
        bottom=bottom,
        top=top,
        fit=fit,
        z_window=z_window,
        dtype=dtype,
        binning=binning,
        block_order=block_order,
        max_block_bytes=max_block_bytes,
        threads=threads,
        out=out,
    )
    word = None if subtree is None else area_word("subtree", subtree)
    leaf = open_store(store, storage_options)
    scan = LeafScan(leaf, (checked_name(field),), subtree=word, allow_uncommitted=allow_uncommitted)
    return stream_blocks(scan, options, word)


def stream_blocks(
    scan: BaseScan, options: TensorOptions, subtree: int | None = None
) -> Iterator[TensorBlock]:
    """Stream the whole blocks that hold a wanted cell, across leaves, reading ahead."""
    maker = BlockMaker(scan, options, subtree)
    return maker.blocks(scan.fetched(scan.planned(maker.plan)))
