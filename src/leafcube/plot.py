"""Pictures of cubes, quantiles and canopy heights: a map, a transect, and one cell's profile.

Each function draws on ``ax``, or else on a new figure, and returns the Matplotlib axes. They need
the ``plot`` extra.
"""

from leafcube.analysis.plot_map import map
from leafcube.analysis.plot_profile import profile
from leafcube.analysis.plot_transect import transect

__all__ = ["map", "profile", "transect"]
