"""Hives as map-style training datasets."""

from typing import Any, Unpack

from leafcube.analysis.arguments import (
    CubeDatasetKeywords,
    Fields,
    OpeningKeywords,
    PairDatasetKeywords,
    PatchKeywords,
    SensorKeywords,
    SidesKeywords,
    split,
)
from leafcube.analysis.intersection import common_order
from leafcube.analysis.targets.patches.dataset import Patches, Sensor
from leafcube.hive import Hive, open_hive
from leafcube.readers.hive.catalog import Catalog
from leafcube.store import StoreLike

__all__ = ["CubeDataset", "PairDataset"]


def _catalog_of(root: StoreLike | Hive, **choices: Any) -> Catalog:
    """Return the catalog of an open hive, or open one with the ``choices`` of `open_hive`."""
    if not isinstance(root, Hive):
        return open_hive(root, **choices)._catalog
    if given := [name for name, choice in choices.items() if choice]:
        raise ValueError(f"{given[0]} goes to open_hive; the hive given here is already open")
    return root._catalog


class CubeDataset(Patches):
    """Square patches of a hive, all of one shape and bin size, for PyTorch's ``DataLoader``.

    It does not need torch, and works in forked and spawned workers. Making one reads each
    leaf's coverage; digests are read when a patch is asked for. ``dataset[i]`` is a dict:

    - ``weight``: (side, side, n_bins), or (n_bins, side, side), with [0, 0] at the south corner.
    - ``mask``: (side, side) uint8; 2 has a digest, 1 was observed but has none, 0 otherwise.
    - ``z0``: the height at which bin 0 starts. It is where `read_tensors` would put it if the
      patch fits, and otherwise where the bins hold the most weight.
    - ``clipped_weight``: the weight that fell outside the bins.
    - ``id``, ``lon``, ``lat``: the patch's decimal morton id, and its centre in degrees.
    - ``ground``, only above the ground: (side, side) float32 heights, NaN where there is none.
    - ``targets``, only if asked for: a (side, side) float32 map by name, NaN without a value.
    - ``rasters``, only if asked for: by name, float32 (side, side, bands), or (bands, side, side).
    - ``cell_lon``, ``cell_lat``, only with ``positions``: (side, side) centres in degrees.
    - ``doubtful_weight``, only with ``when=``: the weight that straddles a bound of the period.

    Parameters
    ----------
    root, product, window, latitude, listing, missing, storage_options
        The hive, as for `open_hive`. ``root`` may also be a `Hive`, narrowed or not.
    field
        A t-digest field, or several to pool. It may be left out if the hive has just one.
    side
        Cells along a patch: any power of two. Patches do not overlap.
    n_bins, resolution, bottom, top, dtype, binning, max_block_bytes
        As for `Hive.read_tensors`, except that by default the patches are float32.
    z_window
        ``(z0, dz)`` to put every patch on one axis, in place of ``resolution``.
    z_axis
        ``"last"``, or ``"first"`` for networks that take height bins as channels.
    above_ground, ground
        Bin each cell's heights above its ground, which is as for `Hive.pixel_metrics` and by
        default ``"auto"``. Giving ``ground`` implies it, unless ``above_ground`` is False.
    targets
        Names of metrics or dense variables, as for `Hive.pixel_metrics`, with that ``ground``.
    reference
        A surface, as for `Hive.pixel_metrics`. It adds ``dh`` to the targets.
    rasters, resampling
        Images by name, such as ``{"s2": "image.tif"}``, in any CRS; NaN where they have no data.
        A cell takes its centre's ``"nearest"`` pixel (the default for whole numbers), the
        ``"bilinear"`` value there (for others), or its ``"mean"``. A dict chooses by name.
    positions
        Give each cell's longitude and latitude.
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
        The most that each process keeps of opened leaves and decoded chunks. With ``rasters``,
        half of it, and at least 64 MiB, is for their blocks.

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
        root: StoreLike | Hive,
        field: Fields | None = None,
        side: int = 32,
        **options: Unpack[CubeDatasetKeywords],
    ) -> None:
        opening, own, shared = split(options, OpeningKeywords, SensorKeywords, PatchKeywords)
        catalog = _catalog_of(root, **opening)
        super().__init__({"": Sensor(catalog, field, **own)}, catalog.order, side, **shared)


class PairDataset(Patches):
    """Aligned patches of two fields, on one grid and one height axis, for ``DataLoader``.

    The grid is that of the hive with the coarser cells. ``dataset[i]`` has ``z0``, ``id``, the
    positions and ``rasters`` once, and every other key of a `CubeDataset` patch for each side:
    ``weight_a``, ``weight_b``, ``mask_a``, ``mask_b`` and so on. The arguments that are
    not listed are those of `CubeDataset`, and the same ones give the same splits.

    Parameters
    ----------
    hive_a, field_a, hive_b, field_b
        Each hive is a `Hive`, narrowed or not, or a root for `open_hive`. They may be the same.
    side
        Cells of the coarser hive along a patch: any power of two.
    above_ground, ground
        Bin each side's heights above its own ground. Finer cells are measured first, and summed.
    ground_a, ground_b
        In place of ``ground`` for one side, such as a field that only its hive has.
    targets_a, targets_b
        Names of metrics or dense variables of one side. Finer cells are combined as in a zone of
        `Hive.pixel_metrics`: counts are pooled and then measured, and waveforms are averaged.
    min_fill
        The least share of a patch's cells that both observed. With 0 it is enough that each
        observed some cell of it.

    Raises
    ------
    ValueError
        As for `CubeDataset`, and if the latitude conventions differ. The second's heights are
        converted to the first's vertical datum, which fails as in `Hive.to_datum`.

    Examples
    --------
    >>> import leafcube as lc
    >>> _ = lc.write_hive("fine", [-76.56] * 3, [38.89] * 3, [2.2, 2.4, 17.0])
    >>> _ = lc.write_hive("coarse", [-76.56], [38.89], [9.0], orders=(9, 12, 18))
    >>> (patch,) = lc.PairDataset("fine", "h_tdigest", "coarse", "h_tdigest", targets_b="p50")
    >>> patch["weight_a"].shape, float(patch["weight_a"].sum()), patch["z0"]
    ((32, 32, 128), 3.0, 2.0)
    >>> patch["targets_b"]["p50"][patch["mask_a"] == 2].tolist()
    [9.0]
    """

    def __init__(
        self,
        hive_a: StoreLike | Hive,
        field_a: Fields | None,
        hive_b: StoreLike | Hive,
        field_b: Fields | None,
        side: int = 32,
        **options: Unpack[PairDatasetKeywords],
    ) -> None:
        own, shared = split(options, SidesKeywords, PatchKeywords)
        sides = {"_a": (_catalog_of(hive_a), field_a), "_b": (_catalog_of(hive_b), field_b)}
        own = {name: value for name, value in own.items() if value is not None}
        # One axis cannot be above the ground for one side alone.
        above = own.get("above_ground", any(name.startswith("ground") for name in own))
        sensors = {
            end: Sensor(
                *given,
                above,
                own.get(f"ground{end}", own.get("ground")),
                own.get(f"targets{end}"),
                own.get("reference"),
            )
            for end, given in sides.items()
        }
        super().__init__(sensors, common_order(sides["_a"][0], sides["_b"][0]), side, **shared)
