"""A hive as a map-style training dataset."""

import hashlib
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from leafcube import _checks, morton
from leafcube._warnings import warn
from leafcube.analysis.training.patches import PatchReader
from leafcube.cells import Indices
from leafcube.readers.hive.area import Selection
from leafcube.readers.hive.catalog import Catalog, Windows, open_catalog
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.visit import Visit, fetch
from leafcube.readers.tensors.options import TensorOptions
from leafcube.store import StorageOptions, StoreLike

if TYPE_CHECKING:
    from leafcube.hive import Hive

__all__ = ["CubeDataset"]

_SPLITS = ("train", "validation", "test")
_SPLIT_DEPTH = 3
"""By default a leaf is cut into 4**3 areas, so that even one leaf gives three splits."""


class _Census(NamedTuple):
    """The patches that one leaf has a part in, and the observed cells that it adds to each."""

    node: int
    patches: Indices
    counts: Indices
    from_coverage: bool


def _census(scan: Scan, visit: Visit, depth: int, options: TensorOptions) -> _Census:
    options.dtype_for(visit)
    size, exact = min(4**depth, visit.length), visit.occupancy.exact
    pieces = visit.plan(visit.everything, max(size, 4**visit.chunk_depth))
    starts, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for piece in pieces:
        seen = visit.occupancy.observed(piece.start, piece.stop)
        if not exact:
            digests = scan.digests(scan.decoder.contents(fetch([piece])[0]))
            seen[digests.cells - piece.start] = True
        found = seen.reshape(-1, size).sum(axis=1)
        starts.append(piece.start + size * np.flatnonzero(found))
        counts.append(found[found > 0])
    # A column or an overview never has a coverage, and is small.
    expected = exact or not pieces or scan.is_pooled or scan.catalog.period is not None
    return _Census(
        visit.node, np.concatenate(starts) >> 2 * depth, np.concatenate(counts), expected
    )


def _catalog_of(root: Any, **choices: Any) -> Catalog:
    if not isinstance(catalog := getattr(root, "_catalog", None), Catalog):
        return open_catalog(root, **choices)
    if given := [name for name, choice in choices.items() if choice]:
        raise ValueError(f"{given[0]} goes to open_hive; the hive given here is already open")
    return catalog


def _split_edges(fractions: Any) -> NDArray[np.float64]:
    if np.shape(fractions) != (3,):
        raise ValueError(f"fractions must be (train, validation, test), got {fractions!r}")
    shares = np.array([_checks.finite("fractions", share) for share in fractions])
    if shares.min() < 0 or abs(shares.sum() - 1) > 1e-6:
        raise ValueError(f"fractions must be at least 0 and add up to 1, got {fractions!r}")
    running = shares.cumsum()
    return np.asarray(running[:2] / running[2])


def _draws(areas: Indices, seed: int) -> NDArray[np.float64]:
    """Return a number in [0, 1) that depends on nothing but the area and the seed."""
    key = hashlib.sha256(str(seed).encode()).digest()
    mixed = areas.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.frombuffer(key, "<u8", 1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray((mixed >> np.uint64(11)) / 2**53)


class CubeDataset:
    """Square patches of a hive, all of one shape and bin size, for PyTorch's ``DataLoader``.

    It needs no torch, pickles, and works in forked and spawned workers. Making one reads each
    leaf's coverage; digests are read when a patch is asked for. ``dataset[i]`` is a dict:

    - ``weight``: (side, side, n_bins), or (n_bins, side, side), with [0, 0] at the south corner.
    - ``mask``: (side, side) uint8; 2 has a digest, 1 was observed but has none, 0 otherwise.
    - ``z0``: the height at which bin 0 starts. It is where `read_tensors` would put it if the
      patch fits, and otherwise where the bins hold the most weight.
    - ``clipped_weight``: the weight that fell outside the bins.
    - ``id``, ``lon``, ``lat``: the patch's decimal morton id, and its centre in degrees.

    Parameters
    ----------
    root, product, window, latitude, listing, storage_options
        The hive, as for `open_hive`. ``root`` may also be a `Hive`.
    field
        A t-digest field.
    side
        Cells along a patch: any power of two. Patches do not overlap.
    n_bins, resolution, bottom, top, dtype, binning, max_block_bytes
        As for `read_tensors`, except that by default counts are exact, and float32.
    z_window
        ``(z0, dz)`` to put every patch on one axis, in place of ``resolution``.
    z_axis
        ``"last"``, or ``"first"`` for networks that take height bins as channels.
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
        field: str,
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
        min_fill: float = 0.0,
        bbox: Any = None,
        geometry: Any = None,
        ids: Any = None,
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
        side = _checks.integer("side", side, 1)
        if side != 2 ** (depth := side.bit_length() - 1):
            raise ValueError(f"side must be a power of two, got {side}")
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
        options.check_size((side, side, options.rule.n_bins), options.dtype or np.dtype("uint32"))
        self._z_first = _checks.choice("z_axis", z_axis, ("first", "last")) == "first"
        if not 0 <= (min_fill := _checks.finite("min_fill", min_fill)) <= 1:
            raise ValueError(f"min_fill is a share of a patch's cells in 0..1, got {min_fill:g}")
        if split is not None:
            _checks.choice("split", split, _SPLITS)
        edges, seed = _split_edges(fractions), _checks.integer("seed", seed)
        cache_bytes = _checks.integer("cache_bytes", cache_bytes, 0)

        self._catalog = catalog = _catalog_of(
            root,
            product=product,
            window=window,
            latitude=latitude,
            listing=listing,
            storage_options=storage_options,
        )
        self._order = order = catalog.order - depth
        if order < 0:
            raise ValueError(f"side must be at most {side >> -order}, a base cell, got {side}")
        if split_order is None:
            split_order = min(order, catalog.manifest.shard_order + _SPLIT_DEPTH)
        split_order = _checks.integer("split_order", split_order, 0, order)
        field, selection = catalog.field_path(field), catalog.select(bbox, geometry, ids, order)
        self._latitude = catalog.latitude

        shards, patches, counts = self._survey(field, selection, depth, options)
        selected = selection.touches(patches, order)
        self._patches = patches[selected & (counts >= min_fill * side**2)]
        if not selected.any():
            catalog.warn_empty()
        elif not self._patches.size:
            fullest = counts[selected].max() / side**2
            warn(f"no patch reaches min_fill={min_fill:g}; the fullest has {fullest:.3g}")
        elif split is not None:
            draws = _draws(self._patches >> 2 * (order - split_order), seed)
            self._patches = self._patches[
                edges.searchsorted(draws, "right") == _SPLITS.index(split)
            ]
            if not self._patches.size:
                warn(
                    f"the {split} split drew none of the {np.unique(draws).size} areas of order "
                    f"{split_order}; try a finer split_order, other fractions or another seed"
                )
        self._reader = PatchReader(catalog, field, shards, depth, options, cache_bytes)
        rule = options.rule
        shape = (rule.n_bins, side, side) if self._z_first else (side, side, rule.n_bins)
        self._description = f"{field} in {catalog.store.name}, {shape}, bins of {rule.resolution:g}"

    def _survey(
        self, field: str, selection: Selection, depth: int, options: TensorOptions
    ) -> tuple[Indices, Indices, Indices]:
        """Return the committed shards, and their ascending patches with the cells observed."""
        catalog = self._catalog
        scan = Scan.of_hive(catalog, field, Selection(catalog.order), as_stored=True)
        nodes = catalog.nodes(selection, scan.node_order)
        found = list(scan.planned(lambda visit: _census(scan, visit, depth, options), nodes))
        if lacking := sum(not census.from_coverage for census in found):
            warn(
                f"{lacking} of {len(found)} leaves have no exact coverage, so their digests were "
                "read to find their patches"
            )
        nothing = np.empty(0, np.int64)
        patches = np.concatenate([nothing, *(census.patches for census in found)])
        counts = np.concatenate([nothing, *(census.counts for census in found)])
        firsts = np.flatnonzero(np.diff(patches, prepend=-1))
        committed = np.array([census.node for census in found], np.int64)
        return committed, patches[firsts], np.add.reduceat(counts, firsts)

    def __repr__(self) -> str:
        return f"<CubeDataset: {len(self):,} patches of {self._description}>"

    def __len__(self) -> int:
        return self._patches.size

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Return a batch, with its requests overlapped. ``DataLoader`` calls this."""
        positions = list(map(operator.index, indices))
        if outside := [at for at in positions if not -len(self) <= at < len(self)]:
            raise IndexError(f"index {outside[0]} is outside a dataset of {len(self)} patches")
        patches = self._patches[positions]
        words = morton.from_nested(patches, self._order)
        lons, lats = morton.to_lonlat(words, latitude=self._latitude)
        read = self._catalog.store.overlap(self._read, patches.tolist())
        places = zip(morton.to_decimal(words).tolist(), lons.tolist(), lats.tolist(), strict=True)
        return [
            {**values, "id": name, "lon": lon, "lat": lat}
            for values, (name, lon, lat) in zip(read, places, strict=True)
        ]

    def _read(self, patch: int) -> dict[str, Any]:
        weight, mask, z0, clipped = self._reader.read(patch)
        if self._z_first:
            weight = np.ascontiguousarray(weight.transpose(2, 0, 1))
        return {"weight": weight, "mask": mask, "z0": z0, "clipped_weight": clipped}
