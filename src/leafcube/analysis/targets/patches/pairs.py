"""Two fields, of one hive or two, as one map-style training dataset."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from numpy.typing import DTypeLike

from leafcube.analysis.arguments import (
    BoundingBox,
    Fields,
    GroundSource,
    Ids,
    Names,
    Where,
)
from leafcube.analysis.intersection import common_order
from leafcube.analysis.targets.patches.base import Patches, Sensor, Shape
from leafcube.analysis.targets.patches.census import Choice
from leafcube.analysis.targets.patches.dataset import catalog_of
from leafcube.analysis.targets.patches.reader import Patch, window_start
from leafcube.geo.vector import Geometry
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import StoreLike

if TYPE_CHECKING:
    from leafcube.hive import Hive

__all__ = ["PairDataset"]


class PairDataset(Patches):
    """Aligned patches of two fields, on one grid and one height axis, for ``DataLoader``.

    The grid is that of the hive with the coarser cells. ``dataset[i]`` has ``z0``, ``id``, ``lon``
    and ``lat`` once, and every other key of a `CubeDataset` patch for each side: ``weight_a``,
    ``weight_b``, ``mask_a``, ``mask_b``, ``clipped_weight_a`` and so on. The arguments that are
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
        Names of metrics or dense variables of one side. Those of finer cells are averaged, or
        summed if they are weights or counts.
    min_fill
        The least share of a patch's cells that both observed. With 0 it is enough that each
        observed some cell of it.

    Raises
    ------
    ValueError
        As for `CubeDataset`, and if the latitude conventions differ. Absolute heights of
        different vertical datums give a warning.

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
        hive_a: "StoreLike | Hive",
        field_a: Fields,
        hive_b: "StoreLike | Hive",
        field_b: Fields,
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
        ground_a: GroundSource | None = None,
        ground_b: GroundSource | None = None,
        targets_a: Names | None = None,
        targets_b: Names | None = None,
        min_fill: float = 0.0,
        bbox: BoundingBox | None = None,
        geometry: Geometry | None = None,
        ids: Ids | None = None,
        split: Literal["train", "validation", "test"] | None = None,
        fractions: Sequence[float] = (0.8, 0.1, 0.1),
        seed: int = 0,
        split_order: int | None = None,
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
        first, second = catalog_of(hive_a), catalog_of(hive_b)
        ground_a, ground_b = (ground if own is None else own for own in (ground_a, ground_b))
        if above_ground is None:  # one axis cannot be above the ground for one side alone
            above_ground = ground_a is not None or ground_b is not None
        sensors = [
            Sensor(first, field_a, above_ground, ground_a, targets_a),
            Sensor(second, field_b, above_ground, ground_b, targets_b),
        ]
        order, where = common_order(first, second), Where(bbox, geometry, ids)
        self._readers = self._index(sensors, order, shape, where, choice, cache_bytes)
        self._either_waits = first.store.waits or second.store.waits

    @property
    def _waits(self) -> bool:
        return self._either_waits

    def _read(self, patch: int) -> Patch:
        sides = [reader.cells(patch) for reader in self._readers]
        both: Patch = {"z0": (z0 := window_start(sides, self._readers[0].options.rule))}
        for reader, cells, ending in zip(self._readers, sides, ("_a", "_b"), strict=True):
            own = reader.patch(cells, z0, z_first=self._z_first)
            both |= {key + ending: value for key, value in own.items() if key != "z0"}
        return both
