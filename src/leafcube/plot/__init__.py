"""Pictures of a hive's results: a map, a transect, one cell's profile, and a map to explore.

The first three draw on ``ax``, or else on a new figure, and return the Matplotlib axes. They need
the ``plot`` extra, and `explore` needs the ``explore`` extra.
"""

from leafcube.plot.explorer import explore
from leafcube.plot.maps import map
from leafcube.plot.profiles import profile
from leafcube.plot.transects import transect

__all__ = ["explore", "map", "profile", "transect"]
