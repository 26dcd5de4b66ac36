"""GeoJSON (RFC 7946) as text, and what its older form adds."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leafcube.formats import text

Ring = NDArray[np.float64]
"""Shape (n, 2), closed. An exterior runs counter-clockwise and a hole clockwise."""


def load(data: bytes, name: str) -> Any:
    """Parse a file in any usual encoding."""
    try:
        return json.loads(text.decode(data))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not GeoJSON: {error}") from None


def declared_crs(value: Any) -> Any:
    """Return the system that a GeoDataFrame or the 2008 form of GeoJSON declares, or None."""
    crs = value.get("crs") if isinstance(value, Mapping) else getattr(value, "crs", None)
    if not isinstance(crs, Mapping):
        return crs
    properties = crs.get("properties")
    if not isinstance(properties, Mapping):
        return None
    return f"EPSG:{properties['code']}" if "code" in properties else properties.get("name")


def in_plane(coordinates: Any) -> Any:
    """Return nested positions without their heights and measures, which some may lack."""
    if not len(coordinates) or np.isscalar(coordinates[0]):
        return coordinates[:2]
    return [in_plane(member) for member in coordinates]
