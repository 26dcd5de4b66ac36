"""The arguments that every gridded result takes."""

from dataclasses import dataclass
from typing import Self

from leafcube import _checks, pool
from leafcube.analysis.arguments import MAX_BYTES, ChunkSizes, Crs, Raster
from leafcube.analysis.targets.grid.lazy import Chunks
from leafcube.analysis.targets.grid.template import Template
from leafcube.geo import vertical
from leafcube.geo.crs import checked_crs
from leafcube.readers.hive.catalog import Catalog


@dataclass(frozen=True, slots=True, kw_only=True)
class GridOptions:
    """Which grid, whether it is lazy, and what it may take."""

    projected: bool
    wkt: str | None
    pixel_size: float | None
    template: Template | None
    datum: str | None
    """The vertical datum in the caller's ``crs``."""
    chunks: Chunks | None
    max_bytes: int
    threads: int

    @classmethod
    def checked(
        cls,
        *,
        crs: Crs | None = None,
        pixel_size: float | None = None,
        like: Raster | None = None,
        chunks: ChunkSizes | None = None,
        max_bytes: int = MAX_BYTES,
        threads: int | None = None,
    ) -> Self:
        own = crs is not None or pixel_size is not None
        if own and like is not None:
            raise ValueError("like= sets the crs and the pixel size, so give neither with it")
        chosen = crs is not None and not (isinstance(crs, str) and crs.lower() == "auto")
        return cls(
            projected=own or like is not None,
            wkt=checked_crs(crs) if chosen else None,
            pixel_size=None if pixel_size is None else _checks.positive("pixel_size", pixel_size),
            template=None if like is None else Template.checked(like),
            datum=vertical.of_crs(crs) if chosen else None,
            chunks=None if chunks is None else Chunks.checked(chunks),
            max_bytes=int(_checks.positive("max_bytes", max_bytes)),
            threads=pool.thread_count(threads),
        )

    def converted(self, catalog: Catalog) -> Catalog:
        """Return a hive in the vertical datum of ``crs``, if that has one."""
        return catalog if self.datum is None else catalog.changed(datum=self.datum)
