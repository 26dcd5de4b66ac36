"""Pictures of a hive's results: a map, a transect, a profile, a series, and a map to explore.

The first four draw on ``ax``, or else on a new figure, and return the Matplotlib axes. They need
the ``plot`` extra, and `explore` needs the ``explore`` extra.
"""

from leafcube.plot.explorer import explore
from leafcube.plot.histories import series
from leafcube.plot.maps import map
from leafcube.plot.profiles import profile
from leafcube.plot.transects import transect

__all__ = ["explore", "map", "profile", "series", "transect"]
