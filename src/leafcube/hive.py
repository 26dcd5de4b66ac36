"""A whole hive: open it, choose an area, and read across its leaves."""

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.analysis import datums, intersection
from leafcube.analysis.arguments import (
    BoundingBox,
    CellKeywords,
    CubeKeywords,
    Fields,
    GridKeywords,
    Ids,
    Names,
    PixelKeywords,
    TensorKeywords,
    Where,
    ZoneKeywords,
    split,
)
from leafcube.cells import cell_size
from leafcube.geo.vector import Geometry
from leafcube.readers.hive.area import Bounds
from leafcube.readers.hive.catalog import Catalog, Missing
from leafcube.readers.hive.directory import HiveLeaf
from leafcube.readers.hive.opening import Windows, open_catalog
from leafcube.readers.hive.period import Moment, Period
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.sources import source_table
from leafcube.readers.inspect import summary
from leafcube.readers.tensors import stream_blocks
from leafcube.readers.tensors.blocks import TensorBlock
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import StorageOptions, StoreLike

if TYPE_CHECKING:  # xarray is slow to import, so it waits for the first result that needs it
    import geopandas as gpd
    import pandas as pd
    import xarray as xr

__all__ = ["Hive", "HiveLeaf", "open_hive", "pair"]


class Hive:
    """A hive that `open_hive` has opened, in some of its time windows. It can be pickled.

    Each method that reads takes an area by one of three arguments, and without one reads
    the whole hive. A cell is in the area if its centre is. An area with no data gives an empty
    result, and a warning that states the hive's extent.

    - ``bbox``: (west, south, east, north) in WGS84 degrees. West past east crosses the
      antimeridian.
    - ``geometry``: polygons: a shapely geometry, a GeoDataFrame, GeoJSON, or the path or URL of
      any vector file. They may be in any CRS that they declare, and are else in WGS84 degrees.
    - ``ids``: decimal morton ids as strings, or packed words, of any orders.

    A ``field`` is the name of a t-digest field or a list of them to pool, and may be left out if
    the hive has just one.

    `cube`, `quantiles`, `canopy`, `pixel_metrics` and `variables` return an ``xarray.Dataset`` on a
    grid that is trimmed to the observed cells. It has ``lon(y, x)``, ``lat(y, x)`` and
    ``mask(y, x)``: 2 has data, 1 was observed but has none, 0 otherwise. Its attributes say how it
    was defined. They share these options:

    - ``crs``: None for the native grid, where a pixel is a cell and the map is sheared. For a
      north-up grid, ``"auto"`` (UTM or polar stereographic) or anything that pyproj takes. Heights
      are converted to the datum of a vertical part, as by `to_datum`.
    - ``pixel_size``: of a north-up grid, in its units. By default about one cell.
    - ``like``: a raster or its path, in place of those two. The result has exactly its pixels.
    - ``chunks``: ``"auto"``, a size in pixels, or sizes by dimension, for a lazy Dask result.
    - ``max_bytes``: a result or chunk over this, by default 2 GiB, is refused before it is made.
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
        """The names of the hive's arrays, the t-digests first."""
        return tuple(self._catalog.schema.fields)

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

    @property
    def sources(self) -> "pd.DataFrame":
        """The granules and files in the selected leaves, by the names that `remove` takes.

        There is a row for each source and field, with its ``name``, ``product``, ``version``,
        ``field``, the UTC ``start`` and ``end`` of its points, and the number of ``points``. A
        hive that another program wrote has no rows.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("named", [-76.56], [38.89], [12.5], source="survey")
        >>> lc.open_hive("named").sources[["name", "field", "points"]]
             name      field  points
        0  survey  h_tdigest       1
        """
        return source_table(self._catalog)

    def select(
        self,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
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

    def to_datum(self, datum: Any) -> "Hive":
        """Return the hive with its heights above another vertical datum. No digest is read.

        Whatever takes a hive takes the result. Each cell is shifted by the difference between the
        datums at its centre, and heights stay in metres.

        Parameters
        ----------
        datum
            A name, such as ``"EGM2008"``, ``"EGM96"``, ``"NAVD88"`` or ``"ellipsoid"``, or a
            vertical or compound CRS, such as ``"EPSG:5703"``.

        Raises
        ------
        ValueError
            The field's own datum is unknown, or PROJ's grid of a geoid is not installed; the
            message says how to get it. A read of a place outside that grid raises too.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("pier", [-76.56], [38.89], [10.0], vertical_datum="ellipsoid")
        >>> nad83 = lc.open_hive("pier").to_datum("EPSG:6319").quantiles(q=0.5)
        >>> round(nad83.height.item(), 2), nad83.vertical_datum
        (11.29, 'NAD83(2011) ellipsoid')
        """
        return Hive(datums.converted(self._catalog, datum))

    def leaves(
        self,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
    ) -> list[HiveLeaf]:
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
        self,
        field: str | None = None,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
        **options: Unpack[TensorKeywords],
    ) -> Iterator[TensorBlock]:
        """Stream the blocks of every leaf that hold a cell of the area, ascending.

        Blocks come whole, as `read_tensors` gives them for their leaf, except that every count is
        kept: by default ``binning`` follows the field's weights, as in `cube`. The other
        ``options`` are that function's ``n_bins``, ``resolution``, ``bottom``, ``top``, ``fit``,
        ``z_window``, ``dtype``, ``block_order``, ``max_block_bytes``, ``out`` and ``threads``, and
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
        checked = TensorOptions.checked(**options)
        path = catalog.field_path(catalog.schema.only_digest_field() if field is None else field)
        selection = catalog.select(bbox, geometry, ids)
        scan = Scan.of_hive(catalog, path, selection, as_stored=True, on_map=False)
        return catalog.warning_if_empty(stream_blocks(scan, checked))

    def cube(
        self,
        field: Fields | None = None,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
        **options: Unpack[CubeKeywords],
    ) -> "xr.Dataset":
        """Return the area as one cube, ``weight(y, x, z)``, across leaves and on one height axis.

        Beside it come ``clipped(y, x)``, the weight that is in no bin, and the coordinates ``z``
        (bin centres) and ``z_edges``. ``weight`` and ``clipped`` add up to all that is stored.
        Counts are uint32; flux, and the ``"cdf"`` binning, are float32.

        GDAL and QGIS misread a file whose last axis is ``z``: save with `write_result`.

        Parameters
        ----------
        resolution
            The height of a bin, by default 0.5 m. It is never changed to make the data fit.
        z_range
            (low, high) of the axis. By default it holds everything but strays: weight in the outer
            1% that also lies over 100 m from the rest.
        above_ground, ground
            Measure heights from each cell's ground, and return ``ground(y, x)`` too. ``ground`` is
            as in `pixel_metrics`, and giving it implies ``above_ground``.
        binning
            ``"histogram"``, the default for counts, puts each centroid whole in the bin of its
            mean. ``"cdf"``, the default for flux, spreads it.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("stand", [-76.56] * 3, [38.89] * 3, [12.1, 12.3, 30.0])
        >>> cube = lc.open_hive("stand").cube("h_tdigest", bbox=(-77, 38, -76, 39))
        >>> dict(cube.weight.sizes), int(cube.weight.sum()), int(cube.weight.sel(z=12.25).sum())
        ({'y': 1, 'x': 1, 'z': 39}, 3, 2)
        """
        from leafcube.analysis import results

        return results.cube(self._catalog, field, Where(bbox, geometry, ids), options)

    def quantiles(
        self,
        field: Fields | None = None,
        q: float | Sequence[float] = (0.02, 0.15, 0.5, 0.85, 0.98),
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
        rule: Literal["linear", "reference"] = "linear",
        **options: Unpack[GridKeywords],
    ) -> "xr.Dataset":
        """Return ``height(quantile, y, x)`` in metres, NaN where empty, and ``total_weight``.

        ``q`` is in 0..1; one number gives ``height(y, x)``. By the ``"linear"`` rule these are the
        ``pNN`` of `pixel_metrics`: NumPy's default over the photons, and for flux a rule that does
        not depend on its unit. ``"reference"`` equals moczarr's ``quantile_surface`` of each cell;
        it can leave the data's range, and can fall as ``q`` grows.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("tree", [-76.56] * 3, [38.89] * 3, [10.0, 14.0, 30.0])
        >>> lc.open_hive("tree").quantiles("h_tdigest", [0, 0.5, 1]).height.values.ravel()
        array([10., 14., 30.])
        """
        from leafcube.analysis import results

        return results.quantiles(self._catalog, field, q, rule, Where(bbox, geometry, ids), options)

    def canopy(
        self,
        field: Fields | None = None,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
        top_percentile: float = 98,
        percentiles: Sequence[float] = (25, 50, 75, 98),
        **options: Unpack[PixelKeywords],
    ) -> "xr.Dataset":
        """Return maps of ``ground``, ``top`` and their difference, ``canopy_height``.

        These are metrics of `pixel_metrics`, with its values, options and errors. Its ``rhNN`` for
        each of ``percentiles`` are stacked as ``rh(percentile, y, x)``, and its ``weight`` is
        ``total_weight``. ``canopy_height`` is the relative height at ``top_percentile``.
        Percentiles are in 0..100, and heights in metres.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("grove", [-76.56] * 6, [38.89] * 6, [10, 10, 10, 14, 20, 20])
        >>> lc.open_hive("grove").canopy(ground=9.5).canopy_height.item()
        10.5
        """
        from leafcube.analysis import results

        levels = top_percentile, percentiles
        return results.canopy(self._catalog, field, levels, Where(bbox, geometry, ids), options)

    def pixel_metrics(
        self,
        field: Fields | EllipsisType | None = ...,
        names: Names | None = None,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
        **options: Unpack[PixelKeywords],
    ) -> "xr.Dataset":
        """Return maps of the ground, the canopy and other metrics.

        A north-up pixel is a *zone* that several cells make. It has ``n_cells``, the summed
        ``weight``, and ``{name}_sd``, the deviation among its cells' own values. A cell of counts
        that its edge cuts takes part by its share of area; a GEDI shot goes whole to one zone.
        Every window and period of a hive gives the same grid.

        Parameters
        ----------
        field
            One t-digest field, several to pool, or None for dense variables alone.
        names
            Any of ``weight``, ``ground``, ``ground_error``, ``ground_quality``, ``top``,
            ``canopy_height``, ``cover`` (these are the default), ``pai``, ``pavd``, ``fhd``,
            ``mean``, a percentile such as ``p50``, a height above the ground such as ``rh75``,
            ``dh``, ``trend``, ``n_passes``, ``n_shots``, and the hive's dense variables. Heights
            are in metres, ``trend`` in metres a year, and NaN is no value. A field of values, such
            as biomass, gives only ``weight``, ``mean`` and percentiles.
        ground
            ``"auto"``, the default, finds it by ``"waveform"`` or ``"photons"``, as the field's
            weights say. Or give a field of ground returns, a percentile of each cell's heights such
            as ``"p5"``, or an outside surface: a number, a function of (lon, lat) arrays, a
            raster's path or URL, a list of tiles, a ``DataArray`` (a raster, or points with ``lon``
            and ``lat``), or a `Surface`, which says what a raster does not. It is converted to the
            field's vertical datum; if that is known, a raster must state its own.
        reference
            An outside surface. It adds the metric ``dh``, which is ``ground`` less that surface.
        combine
            ``"pool"``, the default for counts, takes each cell's ground off, pools a zone's heights
            and measures those. ``"mean"``, the default for waveforms, averages the cells' values.
        interval
            A level such as 0.95. It adds ``{name}_se``, ``{name}_low``, ``{name}_high`` and
            ``n_passes``, from leaving out one overflight at a time. One pass gives NaN.
        by
            ``"pass"``, ``"month"`` or ``"year"`` adds the dimension ``time``; in a table, a row for
            each time at which a zone has data.
        max_ground_error
            In metres. Cells with a greater ``ground_error``, or no ground, are left out.
        min_count
            A zone with less ``weight`` than this keeps only its sums. For waveforms it counts
            shots, and without a field it applies to the variable ``count``.

        Raises
        ------
        ValueError
            An unknown name; a metric that needs a ground, of cells that `select` has pooled; or
            ``interval``, ``by`` or ``trend`` for a field without times.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("slope", [-76.5600, -76.5605], [38.89] * 2, [10.0, 14.0])
        >>> maps = lc.open_hive("slope").pixel_metrics(names="p50", pixel_size=1000)
        >>> maps.p50.item(), maps.p50_sd.item(), maps.n_cells.item()
        (12.0, 2.0, 2)
        """
        from leafcube.analysis import results

        where = Where(bbox, geometry, ids)
        return results.pixel_metrics(self._catalog, field, names, where, options)

    def variables(
        self,
        names: Names | None = None,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
        **options: Unpack[GridKeywords],
    ) -> "xr.Dataset":
        """Return maps of dense variables, such as ``count`` or ``h_mean``; by default of all.

        No data is NaN, except in integers whose fill is 0, which keep their type. A composition
        is decoded to counts of photons, ``composition(lane, y, x)``.

        Several windows, and the cells of a coarser order, are folded by the method that the hive
        declares for each variable. Naming one that has none is a ``ValueError``, and the default
        leaves it out with a warning. A north-up pixel takes the sum, least or greatest of its cells
        if that is the method, and otherwise their mean, as in `pixel_metrics`.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("tally", [-76.56] * 3, [38.89] * 3, [10.0, 14.0, 30.0])
        >>> lc.open_hive("tally").variables()["count"].item()
        3
        """
        from leafcube.analysis import results

        (grid,) = split(options, GridKeywords)
        return results.pixel_metrics(self._catalog, None, names, Where(bbox, geometry, ids), grid)

    def cell_metrics(
        self,
        field: Fields | EllipsisType | None = ...,
        names: Names | None = None,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
        **options: Unpack[CellKeywords],
    ) -> "pd.DataFrame":
        """Return a row for each cell with data: its decimal ``id``, ``lon``, ``lat`` and metrics.

        The arguments and errors are those of `pixel_metrics`. A table costs what its cells cost,
        however far apart they lie. A metric with an axis has a column for each step, such as
        ``pavd_0`` and ``pavd_5``. ``attrs`` says how the values were defined. ``rasters`` and
        ``resampling``, as for `CubeDataset`, add a column for each band, such as ``s2_nir``.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("far", [-76.56, -44.12], [38.89, -13.70], [12.0, 800.0])
        >>> lc.open_hive("far").cell_metrics("h_tdigest", "p50")[["lon", "p50"]].round(2)
             lon    p50
        0 -76.56   12.0
        1 -44.12  800.0
        """
        from leafcube.analysis import results

        where = Where(bbox, geometry, ids)
        return results.cell_metrics(self._catalog, field, names, where, options)

    def point_metrics(
        self,
        field: Fields | EllipsisType | None = ...,
        lon: ArrayLike | None = None,
        lat: ArrayLike | None = None,
        names: Names | None = None,
        *,
        radius: ArrayLike | None = None,
        **options: Unpack[ZoneKeywords],
    ) -> "pd.DataFrame":
        """Return a row for each point, in order: ``lon``, ``lat`` and metrics, NaN without data.

        Each chunk is read once, however many points it serves. The other arguments are those of
        `pixel_metrics`, and the columns are as in `cell_metrics`.

        Parameters
        ----------
        lon, lat
            WGS84 degrees. If ``lon`` is a pandas Series, the result has its index.
        radius
            In metres, one for all or one for each. Without it a point has its own cell's values.
            With it, the circle is a zone, as a pixel is. Radii that differ come back as a column.

        Examples
        --------
        >>> import leafcube as lc
        >>> _ = lc.write_hive("plots", [-76.5600, -76.5605], [38.89] * 2, [10.0, 14.0])
        >>> hive = lc.open_hive("plots")
        >>> hive.point_metrics("h_tdigest", [-76.56, -70], [38.89, 40], "p50", radius=100)
             lon    lat   p50  p50_sd  n_cells
        0 -76.56  38.89  12.0     2.0        2
        1 -70.00  40.00   NaN     NaN        0
        """
        from leafcube.analysis import results

        if lon is None or lat is None:
            raise TypeError("give the points as lon= and lat=, or after the name of the field")
        return results.point_metrics(self._catalog, field, names, (lon, lat, radius), options)

    def polygon_metrics(
        self,
        field: Fields | EllipsisType | Geometry | None = ...,
        polygons: Geometry | None = None,
        names: Names | None = None,
        **options: Unpack[ZoneKeywords],
    ) -> "gpd.GeoDataFrame":
        """Return the polygons' own table, with its index, columns and CRS, and then the metrics.

        ``polygons`` is anything that ``geometry`` takes, and they may overlap. They may come first
        if the field is left out. Each is a zone, as a pixel is, and one without data has NaN. Each
        chunk is read once. The other arguments are those of `pixel_metrics`. It needs geopandas.

        Examples
        --------
        >>> import leafcube as lc, shapely
        >>> _ = lc.write_hive("stands", [-76.5600, -76.5605], [38.89] * 2, [10.0, 14.0])
        >>> stand = shapely.box(-76.57, 38.88, -76.55, 38.90)
        >>> table = lc.open_hive("stands").polygon_metrics("h_tdigest", [stand], ["weight", "p50"])
        >>> table.drop(columns="geometry")
           weight   p50  p50_sd  n_cells
        0     2.0  12.0     2.0        2
        """
        from leafcube.analysis import results

        given: Any = (..., field) if polygons is None else (field, polygons)
        if given[1] is ... or given[1] is None:
            raise TypeError("polygon_metrics needs polygons=")
        return results.polygon_metrics(self._catalog, given[0], names, given[1], options)

    def intersection(
        self,
        other: "Hive",
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        *,
        ids: Ids | None = None,
        degrade: Literal["conservative", "skip", "raise"] = "conservative",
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
        catalogs = self._catalog, catalog_of("other", other)
        area = Where(bbox, geometry, ids)
        return intersection.intersection(*catalogs, area, degrade=degrade, compact=compact)


def catalog_of(name: str, hive: object) -> Catalog:
    """Check the argument ``name``, for a front that hands a hive on to `analysis`."""
    if not isinstance(hive, Hive):
        raise TypeError(f"{name} must be a hive from open_hive, got {type(hive).__name__}")
    return hive._catalog


def pair(
    hive_a: Hive,
    field_a: Fields | None,
    hive_b: Hive,
    field_b: Fields | None,
    bbox: BoundingBox | None = None,
    geometry: Geometry | None = None,
    *,
    ids: Ids | None = None,
    names: tuple[str, str] = ("a", "b"),
    **options: Unpack[CubeKeywords],
) -> "xr.Dataset":
    """Return the cubes of two fields, of one hive or two, on one grid and one height axis.

    Each variable of `Hive.cube` comes twice, ending in one of ``names``: ``weight_a``,
    ``weight_b``, ``mask_a`` and so on. ``mask`` is the lesser of the two masks, so it is 2 where
    both have data. The cells are those of the coarser hive, and the finer one's are pooled into
    them. The options and errors are those of `Hive.cube`, and different latitude conventions are
    a ``ValueError``. The second's heights are converted to the first's vertical datum, if both
    are known. `Hive.intersection` finds the shared cells without reading a digest.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("fine", [-76.56] * 2, [38.89] * 2, [10.0, 30.0])
    >>> _ = lc.write_hive("coarse", [-76.56], [38.89], [20.0], orders=(9, 12, 18))
    >>> both = lc.pair(lc.open_hive("fine"), "h_tdigest", lc.open_hive("coarse"), "h_tdigest")
    >>> int(both.weight_a.sum()), int(both.weight_b.sum()), both.mask.item(), both.cell_order
    (2, 1, 2, 18)
    """
    from leafcube.analysis import results

    sides = (catalog_of("hive_a", hive_a), field_a), (catalog_of("hive_b", hive_b), field_b)
    return results.pair(sides, names, Where(bbox, geometry, ids), options)


def open_hive(
    root: StoreLike,
    product: str | None = None,
    window: Windows = None,
    *,
    latitude: Literal["authalic", "authalic-wgs84", "geodetic-spherical"] | None = None,
    listing: bool = False,
    missing: Missing = "raise",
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
    missing
        A leaf that the hive lists but that is gone or incomplete is a `FormatError` when it is
        read. ``"skip"`` reads what is left of a damaged or partial copy.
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
            missing=missing,
            storage_options=storage_options,
        )
    )
