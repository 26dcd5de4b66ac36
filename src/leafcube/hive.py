"""A whole hive: open it, choose an area, and read across its leaves."""

from collections.abc import Iterator
from typing import Any

from leafcube.readers import summary
from leafcube.readers.blocks import TensorBlock
from leafcube.readers.hive import Catalog, HiveLeaf, open_catalog
from leafcube.readers.selection import Bounds
from leafcube.readers.tensor_options import TensorOptions
from leafcube.readers.tensors import stream_blocks
from leafcube.store import StorageOptions, StoreLike

__all__ = ["Hive", "HiveLeaf", "open_hive"]


class Hive:
    """One product and time window of a morton-hive store. `open_hive` makes it, and it pickles.

    Each method that reads takes at most one of three spellings of an area, and without one reads
    the whole hive. A cell is in the area if its centre is. An area with no data gives an empty
    result, and a warning that states the hive's extent.

    - ``bbox``: (west, south, east, north) in WGS84 degrees. West past east crosses the
      antimeridian.
    - ``geometry``: polygons in WGS84 degrees: a shapely geometry, a GeoDataFrame, GeoJSON as a
      dict, or the path of a GeoJSON file.
    - ``ids``: decimal morton ids as strings, or packed words, of any orders.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def __repr__(self) -> str:
        return str(summary.hive_summary(self._catalog, forgiving=True))

    def _repr_html_(self) -> str:
        return summary.hive_summary(self._catalog, forgiving=True).html()

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the first leaf's arrays, the t-digests first."""
        return tuple(field.name for field in summary.hive_fields(self._catalog))

    @property
    def shard_order(self) -> int:
        """The HEALPix order of the cell that a leaf covers."""
        return self._catalog.manifest.shard_order

    @property
    def cell_order(self) -> int:
        """The HEALPix order of the cells that hold the digests."""
        return self._catalog.manifest.cell_order

    @property
    def cell_size(self) -> float:
        """The square root of a cell's area, in metres."""
        return summary.cell_size(self.cell_order)

    @property
    def latitude(self) -> str:
        """``"authalic-wgs84"`` or ``"geodetic-spherical"``, to pass to `morton.to_lonlat`."""
        return self._catalog.latitude

    @property
    def extent(self) -> Bounds | None:
        """The ``bbox`` around the hive's leaves, or None if it has none."""
        return self._catalog.extent

    @property
    def windows(self) -> tuple[str, ...]:
        """The labels of the store's time windows, if it has any."""
        return self._catalog.windows

    def leaves(self, bbox: Any = None, geometry: Any = None, *, ids: Any = None) -> list[HiveLeaf]:
        """Return the committed leaves whose shards hold a cell of the area, ascending.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("two_sites", [-76.56, -44.12], [38.89, -13.70], [12.0, 800.0])
        >>> hive = lc.open_hive("two_sites")
        >>> [leaf.id for leaf in hive.leaves()]
        ['4331422233', '-6441412121']
        >>> hive.leaves(bbox=(-77, 38, -76, 39))
        [HiveLeaf(id='4331422233', path='4/3/3/1/4/2/2/2/3/3/4331422233.zarr')]
        """
        leaves = self._catalog.leaves(self._catalog.select(bbox, geometry, ids))
        if not leaves:
            self._catalog.warn_empty()
        return leaves

    def read_tensors(
        self, field: str, bbox: Any = None, geometry: Any = None, *, ids: Any = None, **options: Any
    ) -> Iterator[TensorBlock]:
        """Stream the blocks of every leaf that hold a cell of the area, ascending.

        Blocks come whole, exactly as `read_tensors` gives them for their leaf. ``options`` are
        that function's ``n_bins``, ``resolution``, ``bottom``, ``top``, ``fit``, ``z_window``,
        ``dtype``, ``binning``, ``block_order``, ``max_block_bytes``, ``out`` and ``threads``, and
        so are the errors.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("two_plots", [-76.56, -44.12], [38.89, -13.70], [12.2, 800.2])
        >>> hive = lc.open_hive("two_plots")
        >>> for tensor, mask, window, _ in hive.read_tensors("h_tdigest", bbox=(-50, -20, -40, 0)):
        ...     print(tensor.shape, tensor.sum(), window)
        (64, 64, 128) 1 (800.0, 0.5)
        """
        catalog = self._catalog
        path, checked = catalog.field_path(field), TensorOptions.checked(**options)
        sources = catalog.sources(catalog.select(bbox, geometry, ids))
        return catalog.warning_if_empty(stream_blocks(sources, path, checked))


def open_hive(
    root: StoreLike,
    product: str | None = None,
    window: str | int | None = None,
    *,
    latitude: str | None = None,
    listing: bool = False,
    storage_options: StorageOptions = None,
) -> Hive:
    """Open a morton-hive store. Only its manifest and its root coverage are read.

    Parameters
    ----------
    root
        The folder of ``morton_hive.json``: a path, a URL, an fsspec mapper or a zarr ``Store``.
    product
        Which hive to open, where ``root`` holds several in named folders.
    window
        The label of a time window, such as ``"2020"``. Required if the hive has windows.
    latitude
        ``"authalic"`` or ``"geodetic-spherical"``, to override the first leaf's
        ``dggs.latitude``. A leaf that states none is geodetic-spherical. The two differ by up to
        14 km.
    listing
        Find leaves by listing folders even if there is a root coverage, which may lag them.
    storage_options
        fsspec's options for a URL, such as ``{"anon": True}``.

    Raises
    ------
    ValueError
        A product or window is needed or unknown; the message lists those there are.
    FormatError
        The manifest or the root coverage is damaged.
    OSError
        Failed I/O; ``FileNotFoundError`` if there is no hive at ``root``.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("site", [-76.56], [38.89], [12.0])
    >>> hive = lc.open_hive("site")
    >>> hive.fields[0], hive.cell_order, round(hive.cell_size, 1)
    ('h_tdigest', 19, 12.4)
    """
    return Hive(
        open_catalog(
            root,
            product,
            window,
            latitude=latitude,
            listing=listing,
            storage_options=storage_options,
        )
    )
