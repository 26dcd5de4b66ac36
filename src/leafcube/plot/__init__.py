"""Pictures of cubes, quantiles and canopy heights: a map, a transect, and one cell's profile.

Each function draws on ``ax``, or else on a new figure, and returns the Matplotlib axes. They need
the ``plot`` extra.
"""

from leafcube.plot.maps import map
from leafcube.plot.profiles import profile
from leafcube.plot.transects import transect

__all__ = ["map", "profile", "transect"]
