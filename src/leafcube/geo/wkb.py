"""Points in well-known binary, as GeoParquet stores them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError

_POINT, _NO_GEOMETRY = 0, -1


def point_coordinates(encoded: NDArray[Any], first_row: int) -> NDArray[np.float64]:
    """Return (3, n) x, y and z, with NaN for what a point lacks. Another shape is refused."""
    import shapely

    try:
        shapes = shapely.from_wkb(encoded)
    except (shapely.errors.ShapelyError, TypeError) as error:
        raise FormatError(f"its geometries are not WKB: {error}") from None
    if (wrong := ~np.isin(shapely.get_type_id(shapes), (_POINT, _NO_GEOMETRY))).any():
        kind = shapes[wrong.argmax()].geom_type
        raise FormatError(f"row {first_row + wrong.argmax()}: a {kind} is not a point")
    xyz, rows = shapely.get_coordinates(shapes, include_z=True, return_index=True)
    values = np.full((3, len(shapes)), np.nan)
    values[:, rows] = xyz.T
    return values
