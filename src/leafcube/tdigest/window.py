"""The rule that places a block's height bins around its digests."""

import math
from dataclasses import dataclass
from typing import Any, Self

from leafcube import _checks
from leafcube.kernels.blocks import fit_window
from leafcube.tdigest.batch import MAX_BINS

FITS = ("raise", "degrade_resolution", "collapse_bins")


def _checked_window(z_window: Any) -> tuple[float, float]:
    try:
        z0, dz = (None, None) if isinstance(z_window, str | bytes) else z_window
        return _checks.finite("z0", z0), _checks.positive("dz", dz)
    except (TypeError, ValueError):
        raise ValueError(
            f"z_window must be two finite numbers (z0, dz) with dz above 0, got {z_window!r}"
        ) from None


@dataclass(frozen=True, slots=True)
class WindowRule:
    """The window arguments of `read_tensors`, checked."""

    n_bins: int
    resolution: float
    bottom: float
    top: float
    fit: str
    z0: float | None
    """Set when the caller fixed the axis; ``resolution`` is then the caller's dz."""

    @classmethod
    def checked(
        cls, n_bins: Any, resolution: Any, bottom: Any, top: Any, fit: Any, z_window: Any = None
    ) -> Self:
        n_bins = _checks.integer("n_bins", n_bins, 1, MAX_BINS)
        resolution = _checks.positive("resolution", resolution)
        bottom, top = _checks.finite("bottom", bottom), _checks.finite("top", top)
        if not 0 <= bottom <= top <= 1:
            raise ValueError(
                f"bottom and top are quantiles with 0 <= bottom <= top <= 1, "
                f"got bottom={bottom:g} and top={top:g}"
            )
        _checks.choice("fit", fit, FITS)
        if z_window is None:
            return cls(n_bins, resolution, bottom, top, fit, None)
        z0, dz = _checked_window(z_window)
        if fit == "collapse_bins":
            raise ValueError("with z_window, fit must be 'raise' or 'degrade_resolution'")
        return cls(n_bins, dz, bottom, top, fit, z0)

    @property
    def axis(self) -> tuple[float, float, bool]:
        """z0, NaN if each block has its own; dz; and whether dz may be doubled."""
        z0 = math.nan if self.z0 is None else self.z0
        return z0, self.resolution, self.fit == "degrade_resolution"

    def place(self, low: float, high: float) -> tuple[float, int, float]:
        """Return (z0, bins, dz) for digests whose outer quantiles are ``low`` and ``high``."""
        if not (math.isfinite(low) and math.isfinite(high)):
            raise ValueError(
                "there is no non-empty digest with finite quantiles to fit a window to"
            )
        if self.z0 is not None and low < self.z0:
            raise ValueError(f"heights reach down to {low:g}, below z_window's start {self.z0:g}")
        bins = self.n_bins
        z0, dz, reach, fits = fit_window(low, high, bins, *self.axis)
        if not fits:
            raise ValueError(
                f"heights from {low:g} to {high:g} do not fit the window of {bins} bins of {dz:g} "
                f"from {z0:g}; raise n_bins or the bin size, or pass fit='degrade_resolution'"
            )
        if self.fit == "collapse_bins":
            fewer = 1 << (bins.bit_length() - 1)
            while fewer >= 2 and fewer // 2 * dz >= reach:
                fewer //= 2
            if fewer * dz >= reach:
                bins = fewer
        return z0, bins, dz
