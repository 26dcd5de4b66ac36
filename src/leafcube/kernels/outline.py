"""Boxes against the outline of polygons, in the plane of longitude and latitude."""

import numpy as np
from numpy.typing import NDArray

from leafcube.kernels import inline, kernel

Floats = NDArray[np.float64]

OUTSIDE, CROSSED, INSIDE = 0, 1, 2


@inline
def _leftness(edge: Floats, x: float, y: float) -> float:
    """Return a number that is positive left of the edge, negative right of it and 0 on its line."""
    return float((edge[2] - edge[0]) * (y - edge[1]) - (edge[3] - edge[1]) * (x - edge[0]))


@kernel
def _place(
    west: float, south: float, east: float, north: float, edges: Floats, tree: Floats
) -> int:
    """Look for an edge that meets the box, while winding the edges around its south-west corner."""
    first_edge = tree.shape[0] // 2
    node, winding = 1, 0
    while node:
        # Edges farther east matter too: they may cross the ray that counts the winding.
        if tree[node, 1] <= north and tree[node, 3] >= south and tree[node, 2] >= west:
            if node < first_edge:
                node *= 2
                continue
            edge = edges[node - first_edge]
            a, b = _leftness(edge, west, south), _leftness(edge, east, south)
            c, d = _leftness(edge, west, north), _leftness(edge, east, north)
            if tree[node, 0] <= east and min(a, b, c, d) <= 0.0 <= max(a, b, c, d):
                return CROSSED
            if edge[1] <= south < edge[3] and a > 0.0:
                winding += 1
            elif edge[3] <= south < edge[1] and a < 0.0:
                winding -= 1
        while node & 1:
            node >>= 1
        node += node > 0
    return INSIDE if winding else OUTSIDE


@kernel
def _place_box(box: Floats, edges: Floats, tree: Floats) -> int:
    west, south, east, north = box[0], box[1], box[2], box[3]
    place = _place(west, south, east if west <= east else 180.0, north, edges, tree)
    if west > east and place != _place(-180.0, south, east, north, edges, tree):
        return CROSSED
    return place


@kernel
def place_boxes(boxes: Floats, edges: Floats, tree: Floats, places: NDArray[np.int8]) -> None:
    """Fill whether each (west, south, east, north) is outside, crossed by an edge, or inside.

    A box whose west is past its east spans the antimeridian. ``edges`` are (x0, y0, x1, y1), with
    the inside on their left. ``tree`` is a binary heap of boxes, its root at 1: the second half
    bounds each edge, padded with boxes that nothing meets.
    """
    for i in range(places.size):
        places[i] = _place_box(boxes[i], edges, tree)


@kernel
def place_boxes_in_their_own(
    boxes: Floats,
    owners: NDArray[np.int64],
    starts: NDArray[np.int64],
    edges: Floats,
    trees: Floats,
    places: NDArray[np.int8],
) -> None:
    """Like `place_boxes`, where each box has an outline of its own among many.

    ``starts`` (2, outlines + 1) says where each one's ``edges`` and ``trees`` begin.
    """
    for i in range(places.size):
        own = owners[i]
        tree = trees[starts[1, own] : starts[1, own + 1]]
        places[i] = _place_box(boxes[i], edges[starts[0, own] : starts[0, own + 1]], tree)
