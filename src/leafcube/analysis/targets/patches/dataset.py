"""A hive as a map-style training dataset."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from numpy.typing import DTypeLike

from leafcube.analysis.arguments import (
    BoundingBox,
    Fields,
    GroundSource,
    Ids,
    Names,
    Where,
)
from leafcube.analysis.targets.patches.base import Patches, Sensor, Shape
from leafcube.analysis.targets.patches.census import Choice
from leafcube.analysis.targets.patches.reader import Patch, window_start
from leafcube.geo.vector import Geometry
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.opening import Windows, open_catalog
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import StorageOptions, StoreLike

if TYPE_CHECKING:
    from leafcube.hive import Hive

__all__ = ["CubeDataset"]


def catalog_of(root: "StoreLike | Hive", **choices: Any) -> Catalog:
    """Return the catalog of an open hive, or open one with the ``choices`` of `open_hive`."""
    if not isinstance(catalog := getattr(root, "_catalog", None), Catalog):
        return open_catalog(cast(StoreLike, root), **choices)
    if given := [name for name, choice in choices.items() if choice]:
        raise ValueError(f"{given[0]} goes to open_hive; the hive given here is already open")
    return catalog


class CubeDataset(Patches):
    """Square patches of a hive, all of one shape and bin size, for PyTorch's ``DataLoader``.

    It needs no torch, pickles, and works in forked and spawned workers. Making one reads each
    leaf's coverage; digests are read when a patch is asked for. ``dataset[i]`` is a dict:

    - ``weight``: (side, side, n_bins), or (n_bins, side, side), with [0, 0] at the south corner.
    - ``mask``: (side, side) uint8; 2 has a digest, 1 was observed but has none, 0 otherwise.
    - ``z0``: the height at which bin 0 starts. It is where `read_tensors` would put it if the
      patch fits, and otherwise where the bins hold the most weight.
    - ``clipped_weight``: the weight that fell outside the bins.
    - ``id``, ``lon``, ``lat``: the patch's decimal morton id, and its centre in degrees.
    - ``ground``, only above the ground: (side, side) float32 heights, NaN where there is none.
    - ``targets``, only if asked for: a (side, side) float32 map by name, NaN without a value.
    - ``doubtful_weight``, only with ``when=``: the weight that straddles a bound of the period.

    Parameters
    ----------
    root, product, window, latitude, listing, storage_options
        The hive, as for `open_hive`. ``root`` may also be a `Hive`, narrowed or not.
    field
        A t-digest field, or several to pool.
    side
        Cells along a patch: any power of two. Patches do not overlap.
    n_bins, resolution, bottom, top, dtype, binning, max_block_bytes
        As for `read_tensors`, except that by default counts are exact, and float32.
    z_window
        ``(z0, dz)`` to put every patch on one axis, in place of ``resolution``.
    z_axis
        ``"last"``, or ``"first"`` for networks that take height bins as channels.
    above_ground, ground
        Bin each cell's heights above its ground, which is as for `Hive.pixel_metrics` and by
        default ``"auto"``. Giving ``ground`` implies it, unless ``above_ground`` is False.
    targets
        Names of metrics or dense variables, as for `Hive.pixel_metrics`, with that ``ground``.
    min_fill
        The least share of a patch's cells that were observed. A patch always has one.
    bbox, geometry, ids
        An area, as for `Hive`. A patch is in if its centre is.
    split, fractions, seed
        Keep only the ``"train"``, ``"validation"`` or ``"test"`` areas. Each area is drawn by
        ``seed`` with the chances ``fractions``, and keeps its split whatever else the hive holds.
    split_order
        The order of those areas. By default three below a leaf's, or the patches' if coarser.
    cache_bytes
        The most that each process keeps of opened leaves and decoded chunks.

    Raises
    ------
    ValueError, TypeError, FormatError, OSError
        As for `open_hive` and `read_tensors`. A dataset without patches only warns.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("stand", [-76.56] * 3, [38.89] * 3, [2.2, 2.4, 17.0])
    >>> dataset = lc.CubeDataset("stand", "h_tdigest", side=32, z_axis="first")
    >>> patch = dataset[0]
    >>> len(dataset), patch["weight"].shape, float(patch["weight"].sum()), patch["z0"]
    (1, (128, 32, 32), 3.0, 2.0)
    """

    def __init__(
        self,
        root: "StoreLike | Hive",
        field: Fields,
        side: int = 32,
        *,
        n_bins: int = 128,
        resolution: float = 0.5,
        bottom: float = 0.05,
        top: float = 0.95,
        z_window: tuple[float, float] | None = None,
        z_axis: Literal["first", "last"] = "last",
        dtype: DTypeLike = "float32",
        binning: Literal["cdf", "histogram"] = "histogram",
        above_ground: bool | None = None,
        ground: GroundSource | None = None,
        targets: Names | None = None,
        min_fill: float = 0.0,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        ids: Ids | None = None,
        split: Literal["train", "validation", "test"] | None = None,
        fractions: Sequence[float] = (0.8, 0.1, 0.1),
        seed: int = 0,
        split_order: int | None = None,
        product: str | None = None,
        window: Windows = None,
        latitude: str | None = None,
        listing: bool = False,
        storage_options: StorageOptions = None,
        max_block_bytes: int = 2 * 1024**3,
        cache_bytes: int = 256 * 2**20,
    ) -> None:
        options = TensorOptions.checked(
            n_bins=n_bins,
            resolution=resolution,
            bottom=bottom,
            top=top,
            z_window=z_window,
            dtype=dtype,
            binning=binning,
            max_block_bytes=max_block_bytes,
            threads=1,  # a loader's workers already share out the cores
        )
        shape = Shape.checked(side, z_axis, options)
        choice = Choice.checked(min_fill, split, fractions, seed, split_order)
        catalog = catalog_of(
            root,
            product=product,
            window=window,
            latitude=latitude,
            listing=listing,
            storage_options=storage_options,
        )
        sensor, where = (
            Sensor(catalog, field, above_ground, ground, targets),
            Where(bbox, geometry, ids),
        )
        (self._reader,) = self._index([sensor], catalog.order, shape, where, choice, cache_bytes)

    def _read(self, patch: int) -> Patch:
        cells = self._reader.cells(patch)
        z0 = window_start([cells], self._reader.options.rule)
        return self._reader.patch(cells, z0, z_first=self._z_first)
