"""The octree of a cloud-optimised point cloud (COPC), whose nodes can be read one by one.

laspy's own query holds every match in memory, and lazrs cannot seek among chunks of uneven size.
"""

import io
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from leafcube import _checks
from leafcube.errors import FormatError
from leafcube.readers.hive.area import Bounds
from leafcube.readers.points import laz

Nodes = NDArray[np.void]

_NODE = np.dtype(
    [("level", "<i4"), ("place", "<i4", 3), ("offset", "<u8"), ("size", "<i4"), ("count", "<i4")]
)
_INFO, _HIERARCHY = 1, 1000
_DEEPEST = 31
_MOST_POINTS_IN_A_NODE = 2**24


def _record(header: Any, record_id: int) -> Any:
    records = (r for r in (*header.vlrs, *(header.evlrs or ())) if r.user_id == "copc")
    return next((record for record in records if record.record_id == record_id), None)


def nodes_of(header: Any, file_size: int) -> Nodes | None:
    """Return the nodes with points in the file's order, or None if it has no sound octree.

    A tool that edits a COPC file as plain LAZ may leave the old octree in it.
    """
    data = getattr(_record(header, _HIERARCHY), "bytes", b"")
    if not hasattr(_record(header, _INFO), "center") or not header.are_points_compressed:
        return None
    nodes = np.frombuffer(data, _NODE, len(data) // _NODE.itemsize)
    nodes = np.sort(nodes[nodes["count"] > 0], order="offset")
    if not nodes.size or nodes["count"].sum() != header.point_count:
        return None
    starts, ends = nodes["offset"].astype(float), nodes["offset"] + nodes["size"].astype(float)
    is_sound = (
        starts[0] >= header.offset_to_point_data
        and ends[-1] <= file_size
        and (starts < ends).all()
        and (ends[:-1] <= starts[1:]).all()
        and ((nodes["level"] >= 0) & (nodes["level"] <= _DEEPEST)).all()
        and nodes["count"].max() <= _MOST_POINTS_IN_A_NODE
    )
    return nodes if is_sound else None


def squares(header: Any, nodes: Nodes) -> list[Bounds]:
    """Return each node's extent in the file's own x and y."""
    info = _record(header, _INFO)
    sides = (2 * info.halfsize / 2.0 ** nodes["level"])[:, None]
    corners = info.center[:2] - info.halfsize + nodes["place"][:, :2] * sides
    return list(map(tuple, np.hstack([corners, corners + sides]).tolist()))


def runs(nodes: Nodes, points: int) -> Iterator[Nodes]:
    """Yield groups of nodes that hold about so many ``points``."""
    batch = (np.cumsum(nodes["count"]) - 1) // points
    yield from filter(len, np.split(nodes, np.flatnonzero(np.diff(batch)) + 1))


def read_nodes(file: IO[bytes], header: Any, nodes: Nodes, layers: Any, *, is_serial: bool) -> Any:
    """Return laspy's records of some nodes. They are decoded as a small LAZ stream of their own."""
    laspy, lazrs = (_checks.optional_module(n, "las", "Reading COPC") for n in ("laspy", "lazrs"))
    chunks = list(zip(nodes["count"].tolist(), nodes["size"].tolist(), strict=True))
    stream = io.BytesIO()
    stream.write(struct.pack("<q", 8 + nodes["size"].sum()))
    breaks = np.flatnonzero(
        nodes["offset"][1:] != (nodes["offset"] + nodes["size"].astype("u8"))[:-1]
    )
    for adjacent in np.split(nodes, breaks + 1):
        file.seek(int(adjacent["offset"][0]))
        if stream.write(file.read(size := int(adjacent["size"].sum()))) < size:
            raise FormatError("it ends within a node of its octree")
    layers_of, place = laz.ChunkLayers(settings := laz.settings_of(header)), 8
    for chunk in chunks:
        if layers_of.chunk(stream.getbuffer()[place : place + chunk[1]]) != chunk:
            raise ValueError("its counts are not those of the octree")
        place += chunk[1]
    lazrs.write_chunk_table(stream, chunks, lazrs.LazVlr(settings))
    stream.seek(0)
    decoder = lazrs.LasZipDecompressor if is_serial else lazrs.ParLasZipDecompressor
    data = np.zeros(int(nodes["count"].sum()) * header.point_format.size, np.uint8)
    decoder(stream, settings, layers.to_lazrs()).decompress_many(data)
    records = laspy.PackedPointRecord.from_buffer(data, header.point_format)
    return laspy.ScaleAwarePointRecord(
        records.array, header.point_format, header.scales, header.offsets
    )
