"""A whole hive: open it, choose an area, and read across its leaves."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis import intersection
from leafcube.cells import cell_size
from leafcube.readers.hive.area import Bounds
from leafcube.readers.hive.catalog import Catalog, HiveLeaf, Windows, open_catalog
from leafcube.readers.hive.period import Moment, Period
from leafcube.readers.hive.scan import Scan
from leafcube.readers.inspect import summary
from leafcube.readers.tensors import stream_blocks
from leafcube.readers.tensors.blocks import TensorBlock
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import StorageOptions, StoreLike

if TYPE_CHECKING:  # xarray is slow to import, so it waits for the first result that needs it
    import xarray as xr

__all__ = ["Hive", "HiveLeaf", "open_hive", "pair"]


class Hive:
    """One product of a morton-hive store, in some time windows. `open_hive` makes it; it pickles.

    Each method that reads takes at most one of three spellings of an area, and without one reads
    the whole hive. A cell is in the area if its centre is. An area with no data gives an empty
    result, and a warning that states the hive's extent.

    - ``bbox``: (west, south, east, north) in WGS84 degrees. West past east crosses the
      antimeridian.
    - ``geometry``: polygons in WGS84 degrees: a shapely geometry, a GeoDataFrame, GeoJSON as a
      dict, or the path of a GeoJSON file.
    - ``ids``: decimal morton ids as strings, or packed words, of any orders.

    `cube`, `quantiles` and `canopy` take a field, or a list of fields to pool, and return an
    ``xarray.Dataset`` on a grid that is trimmed to the observed cells. It has ``lon(y, x)``,
    ``lat(y, x)`` and ``mask(y, x)``: 2 has data, 1 was observed but has none, 0 otherwise. Its
    attributes say how it was defined. They share these options:

    - ``crs``: None for the native grid, where a pixel is a cell and the map is sheared. For a
      north-up grid, ``"auto"`` (UTM or polar stereographic) or anything that pyproj takes.
    - ``pixel_size``: of a north-up grid, in its units. By default about one cell.
    - ``chunks``: ``"auto"``, a size in pixels, or sizes by dimension, for a lazy Dask result.
    - ``max_bytes``: a larger result, or chunk, is a ``ValueError`` before its memory is taken.
    - ``threads``: by default ``LEAFCUBE_THREADS``, or else the usable cores.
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
        """The HEALPix order of the cells that a read gives: the leaves' own, or the selected."""
        return self._catalog.order

    @property
    def levels(self) -> tuple[int, ...]:
        """The cell orders that are stored, finest first: the leaves', then the pyramid's."""
        return self._catalog.built_levels()

    @property
    def cell_size(self) -> float:
        """The square root of a cell's area, in metres."""
        return cell_size(self.cell_order)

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

    def select(
        self,
        bbox: Any = None,
        geometry: Any = None,
        *,
        ids: Any = None,
        when: tuple[Moment, Moment] | None = None,
        order: int | None = None,
        straddling: Literal["overlaps", "contained"] = "overlaps",
    ) -> "Hive":
        """Return the hive narrowed by area, time and order. No digest is read.

        Whatever takes a hive takes the result. A further area or time narrows it again.

        Parameters
        ----------
        when
            (start, end), the end excluded: ISO 8601 text, years, dates or times, in UTC unless
            they say otherwise; None is no bound. Whole windows need no times. Anything else is
            decided by each centroid's own time, and a read of a field without times is a
            ``ValueError``.
        straddling
            A merged centroid spans a range of time. ``"overlaps"`` keeps those that reach into
            ``when``, and so overcounts; ``"contained"`` keeps only those wholly in it. Either way,
            results give the weight of those that straddle a bound as ``doubtful_weight``.
        order
            Give cells of this coarser order: from the stored level if there is one (see `levels`),
            and otherwise, or where that is missing or stale, pooled from finer data.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("zoom", [-76.560, -76.561, -44.12], [38.89, 38.89, -13.7], [1, 2, 3])
        >>> coarse = lc.open_hive("zoom").select(bbox=(-77, 38, -76, 39), order=10)
        >>> coarse.cell_order, coarse.quantiles("h_tdigest").total_weight.item()
        (10, 2.0)
        """
        period = None if when is None else Period.checked(when, straddling)
        area = self._catalog.select(bbox, geometry, ids)
        return Hive(self._catalog.narrowed(area, period, order))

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
        selection = catalog.select(bbox, geometry, ids)
        scan = Scan.of_hive(catalog, path, selection, as_stored=True, on_map=False)
        return catalog.warning_if_empty(stream_blocks(scan, checked))

    def cube(
        self,
        field: str | Sequence[str],
        bbox: Any = None,
        geometry: Any = None,
        *,
        ids: Any = None,
        resolution: float = 0.5,
        z_range: tuple[float, float] | None = None,
        above_ground: bool = False,
        ground_percentile: float = 5,
        ground: Any = None,
        binning: str = "histogram",
        crs: Any = None,
        pixel_size: float | None = None,
        chunks: Any = None,
        max_bytes: int = 2 * 1024**3,
        threads: int | None = None,
    ) -> "xr.Dataset":
        """Return the area as one cube, ``weight(y, x, z)``, across leaves and on one height axis.

        Beside it come ``clipped(y, x)``, the weight that is in no bin, and the coordinates ``z``
        (bin centres) and ``z_edges``. ``weight`` and ``clipped`` add up to all that is stored.
        Counts are uint32; flux, and the ``"cdf"`` binning, are float32.

        Parameters
        ----------
        resolution
            The height of a bin, in metres. It is never changed to make the data fit.
        z_range
            (low, high) of the axis. By default it holds everything but strays: weight in the outer
            1% that also lies over 100 m from the rest.
        above_ground
            Measure heights from each cell's ground, and return ``ground(y, x)`` too.
        ground_percentile, ground
            As in `canopy`. Giving ``ground`` implies ``above_ground``.
        binning
            ``"histogram"`` puts each centroid whole in the bin of its mean; ``"cdf"`` spreads it.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("stand", [-76.56] * 3, [38.89] * 3, [12.1, 12.3, 30.0])
        >>> cube = lc.open_hive("stand").cube("h_tdigest", bbox=(-77, 38, -76, 39))
        >>> dict(cube.weight.sizes), int(cube.weight.sum()), int(cube.weight.sel(z=12.25).sum())
        ({'y': 1, 'x': 1, 'z': 39}, 3, 2)
        """
        from leafcube.analysis import products

        options = products.Options.checked(crs, pixel_size, chunks, max_bytes, threads)
        heights = resolution, z_range, above_ground, ground_percentile, ground, binning
        request = products.cube(self._catalog, field, (bbox, geometry, ids), *heights)
        return products.result(*request, options)

    def quantiles(
        self,
        field: str | Sequence[str],
        q: float | Sequence[float] = (0.02, 0.15, 0.5, 0.85, 0.98),
        bbox: Any = None,
        geometry: Any = None,
        *,
        ids: Any = None,
        rule: str = "clamped",
        crs: Any = None,
        pixel_size: float | None = None,
        chunks: Any = None,
        max_bytes: int = 2 * 1024**3,
        threads: int | None = None,
    ) -> "xr.Dataset":
        """Return ``height(quantile, y, x)`` in metres, NaN where empty, and ``total_weight``.

        ``q`` is in 0..1; one number gives ``height(y, x)``. The ``"clamped"`` rule stays within
        each cell's data and never falls as ``q`` grows. ``"reference"`` can do both, and equals
        moczarr's ``quantile_surface``.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("tree", [-76.56] * 3, [38.89] * 3, [10.0, 14.0, 30.0])
        >>> lc.open_hive("tree").quantiles("h_tdigest", [0, 0.5, 1]).height.values.ravel()
        array([10., 14., 30.])
        """
        from leafcube.analysis import products

        options = products.Options.checked(crs, pixel_size, chunks, max_bytes, threads)
        request = products.quantiles(self._catalog, field, (bbox, geometry, ids), q, rule)
        return products.result(*request, options)

    def canopy(
        self,
        field: str | Sequence[str],
        bbox: Any = None,
        geometry: Any = None,
        *,
        ids: Any = None,
        ground_percentile: float = 5,
        top_percentile: float = 98,
        percentiles: Sequence[float] = (25, 50, 75, 98),
        min_count: float = 0,
        ground: Any = None,
        crs: Any = None,
        pixel_size: float | None = None,
        chunks: Any = None,
        max_bytes: int = 2 * 1024**3,
        threads: int | None = None,
    ) -> "xr.Dataset":
        """Return maps of ``ground``, ``top`` and their difference, ``canopy_height``.

        ``rh(percentile, y, x)`` holds the relative heights, each percentile less the ground; they
        may be negative. Heights are in metres, and NaN where there is no data. ``total_weight``
        says how much data each rests on.

        Parameters
        ----------
        ground_percentile, top_percentile, percentiles
            In 0..100, of each cell's heights.
        min_count
            A cell with less weight than this gets no heights.
        ground
            An outside surface, in the hive's own vertical datum, in place of
            ``ground_percentile``: a number, a function of (lon, lat) arrays, the path of a
            GeoTIFF, or a ``DataArray`` (a raster, or points with ``lon`` and ``lat``).

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("grove", [-76.56] * 3, [38.89] * 3, [10.0, 14.0, 30.0])
        >>> lc.open_hive("grove").canopy("h_tdigest", ground=9.5).canopy_height.item()
        20.5
        """
        from leafcube.analysis import products

        options = products.Options.checked(crs, pixel_size, chunks, max_bytes, threads)
        heights = ground_percentile, top_percentile, percentiles, min_count, ground
        request = products.canopy(self._catalog, field, (bbox, geometry, ids), *heights)
        return products.result(*request, options)

    def intersection(
        self,
        other: "Hive",
        bbox: Any = None,
        geometry: Any = None,
        *,
        ids: Any = None,
        degrade: str = "conservative",
        compact: bool = False,
    ) -> NDArray[np.uint64]:
        """Return the sorted words of the cells that both hives observed. No digest is read.

        The cells are of the coarser hive's order, and a coarse cell counts if any part of it does.
        With ``compact``, four siblings become their parent, repeatedly. A leaf that does not record
        its cells exactly gives all that it may hold, with a warning; ``degrade="skip"`` leaves it
        out and ``"raise"`` refuses it. Different latitude conventions are a ``ValueError``.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("spring", [-76.56, -76.55], [38.89, 38.89], [10.0, 11.0])
        >>> _ = lc.write_hive("autumn", [-76.56, -76.57], [38.89, 38.89], [10.0, 11.0])
        >>> len(lc.open_hive("spring").intersection(lc.open_hive("autumn")))
        1
        """
        catalogs = self._catalog, _catalog_of("other", other)
        area = bbox, geometry, ids
        return intersection.intersection(*catalogs, area, degrade=degrade, compact=compact)


def _catalog_of(name: str, hive: Any) -> Catalog:
    if not isinstance(hive, Hive):
        raise TypeError(f"{name} must be a hive from open_hive, got {type(hive).__name__}")
    return hive._catalog


def pair(
    hive_a: Hive,
    field_a: str | Sequence[str],
    hive_b: Hive,
    field_b: str | Sequence[str],
    bbox: Any = None,
    geometry: Any = None,
    *,
    ids: Any = None,
    names: tuple[str, str] = ("a", "b"),
    resolution: float = 0.5,
    z_range: tuple[float, float] | None = None,
    above_ground: bool = False,
    ground_percentile: float = 5,
    ground: Any = None,
    binning: str = "histogram",
    crs: Any = None,
    pixel_size: float | None = None,
    chunks: Any = None,
    max_bytes: int = 2 * 1024**3,
    threads: int | None = None,
) -> "xr.Dataset":
    """Return the cubes of two fields, of one hive or two, on one grid and one height axis.

    Each variable of `Hive.cube` comes twice, ending in one of ``names``: ``weight_a``,
    ``weight_b``, ``mask_a`` and so on. ``mask`` is the lesser of the two masks, so it is 2 where
    both have data. The cells are those of the coarser hive, and the finer one's are pooled into
    them. The options and errors are those of `Hive.cube`, and different latitude conventions are
    a ``ValueError``. `Hive.intersection` finds the shared cells without reading a digest.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("fine", [-76.56] * 2, [38.89] * 2, [10.0, 30.0])
    >>> _ = lc.write_hive("coarse", [-76.56], [38.89], [20.0], orders=(9, 12, 18))
    >>> both = lc.pair(lc.open_hive("fine"), "h_tdigest", lc.open_hive("coarse"), "h_tdigest")
    >>> int(both.weight_a.sum()), int(both.weight_b.sum()), both.mask.item(), both.cell_order
    (2, 1, 2, 18)
    """
    from leafcube.analysis import products

    sides = (_catalog_of("hive_a", hive_a), field_a), (_catalog_of("hive_b", hive_b), field_b)
    options = products.Options.checked(crs, pixel_size, chunks, max_bytes, threads)
    heights = resolution, z_range, above_ground, ground_percentile, ground, binning
    return products.result(*products.pair(sides, names, (bbox, geometry, ids), *heights), options)


def open_hive(
    root: StoreLike,
    product: str | None = None,
    window: Windows = None,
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
        The label of a time window, such as ``"2020"``; or a list of them, or ``"all"``, to pool
        their digests cell by cell. Required if the hive has windows.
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
