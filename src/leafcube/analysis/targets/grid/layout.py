"""A result that is laid out but not yet made."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leafcube.analysis.measures import Variable
from leafcube.analysis.requests import Request
from leafcube.analysis.targets.canvas import arranged
from leafcube.analysis.targets.grid.grid import PixelGrid
from leafcube.cells import Indices
from leafcube.errors import ObjectChangedError
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.shelf import Shelf
from leafcube.readers.hive.visit import Visit

OBSERVED, FILLED = 1, 2
_MASK = Variable(
    {
        "long_name": "coverage",
        "flag_values": np.arange(3, dtype=np.uint8),
        "flag_meanings": "not_observed observed_but_empty has_data",
    },
    "max",
    dtype=np.uint8,
)
POSITIONS = {
    "lon": Variable({"long_name": "longitude", "units": "degrees_east"}),
    "lat": Variable({"long_name": "latitude", "units": "degrees_north"}),
}


def format_size(nbytes: float) -> str:
    power = min(int(math.log2(max(nbytes, 1)) // 10), 5)
    return f"{nbytes / 1024**power:,.1f} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


@dataclass(frozen=True, slots=True)
class Survey:
    """What a scan's nodes were found to be. Only those with a wanted cell are listed."""

    request: Request
    suffix: str
    """What sets the scan's variables apart in a pair."""
    exact_occupancy: bool
    nodes: Indices
    versions: NDArray[np.uint64]
    boxes: Indices
    """The pixels of the plane that each node reaches."""

    @property
    def scan(self) -> Scan:
        return self.request.scan

    @property
    def variables(self) -> dict[str, Variable]:
        return self.request.variables | {"mask": _MASK}

    def revisit(self, nodes: Indices, shelf: Shelf | None = None) -> Iterator[Visit]:
        """Open some of the nodes again, which must be as they were."""
        versions = self.versions[self.nodes.searchsorted(nodes)].tolist()
        visits = self.scan.visits(nodes, shelf)
        for node, version in zip(nodes.tolist(), versions, strict=True):
            visit = next(visits, None)
            if visit is None or (visit.node, visit.version) != (node, version):
                raise ObjectChangedError(
                    f"the leaf {self.scan.node_name(node)} of {self.scan.catalog.store.name} was "
                    "replaced after this result was laid out; ask for the result again"
                )
            yield visit


@dataclass(frozen=True, slots=True)
class MapLayout:
    """It pickles as addresses and a few numbers for each node."""

    grid: PixelGrid
    surveys: tuple[Survey, ...]

    @property
    def periods(self) -> tuple[int, ...]:
        """The length of the axis of time, if there is one."""
        timeline = self.surveys[0].request.timeline
        return () if timeline is None else (len(timeline),)

    def sizes(self, name: str) -> dict[str, int]:
        """Return the dimensions of a variable or a position, in order, with their lengths."""
        variable, places = (
            (self.variables | POSITIONS)[name],
            tuple(zip("yx", self.grid.shape, strict=True)),
        )
        times = tuple(("time", count) for count in self.periods if name not in POSITIONS)
        return dict(arranged(variable, times + places, (variable.axis, variable.length)))

    @property
    def variables(self) -> dict[str, Variable]:
        found = {
            name + survey.suffix: variable
            for survey in self.surveys
            for name, variable in survey.variables.items()
        }
        return found | {"mask": _MASK}

    @property
    def pixel_bytes(self) -> int:
        sizes = (v.length * np.dtype(v.dtype).itemsize for v in self.variables.values())
        return sum(sizes) * math.prod(self.periods) + 8 * len(POSITIONS)

    def check_size(
        self, shape: tuple[int, int], limit: int, *, is_chunk: bool = False, is_whole: bool = True
    ) -> None:
        """Refuse ``shape`` pixels if they take too much. Unless ``is_whole``, more may come."""
        if (nbytes := math.prod(shape) * self.pixel_bytes) <= limit:
            return
        measure = self.surveys[0].request.measure
        depth, advice = measure.size_advice
        depth += "".join(f" x {count:,} times" for count in self.periods)
        extent, is_whole = (
            f"{shape[0]:,} x {shape[1]:,} pixels{depth}",
            is_whole and measure.is_fitted,
        )
        ways = ["a smaller area", "larger pixels (pixel_size=)", "a lazy result (chunks='auto')"]
        ways = [*(["smaller chunks"] if is_chunk else ways), advice]
        raise ValueError(
            f"{'one chunk' if is_chunk else 'the result'} would take "
            f"{'' if is_whole else 'at least '}{format_size(nbytes)} ({extent}), more than "
            f"max_bytes of {format_size(limit)}. Ask for {' or '.join(ways)}, or raise max_bytes"
        )
