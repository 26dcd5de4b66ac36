"""Hives of stamps alone, laid out without leafcube's help."""

import json

STAMP = {"spec": "morton-hive/1", "complete": True}


def decimal(index, order):
    base = index >> 2 * order
    digits = "".join(str((index >> 2 * level & 3) + 1) for level in reversed(range(order)))
    return f"{base + 1 if base < 6 else 5 - base}{digits}"


def folder(shard, grouping=1):
    digits = shard.lstrip("-")[1:]
    pieces = [digits[at : at + grouping] for at in range(0, len(digits), grouping)]
    return "/".join([shard.removesuffix(digits) if digits else shard, *pieces])


def document(value):
    return json.dumps(value).encode()


def group(**attributes):
    return document({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def coverage(pairs, order):
    return document({"spec": "morton-moc/1", "encoding": "ranges", "order": order, "ranges": pairs})


def tree(shards, cell_order, *, name="{}.zarr", latitude="authalic-wgs84", listed=True, **manifest):
    """Return the objects of a hive whose committed leaves have no arrays."""
    shard_order = len(shards[0].lstrip("-")) - 1
    orders = {"shard_order": shard_order, "cell_order": cell_order}
    objects = {"morton_hive.json": document({"spec": "morton-hive/1", **orders, **manifest})}
    if listed:
        objects["coverage.moc"] = coverage([[shard, shard] for shard in shards], shard_order)
    for shard in shards:
        leaf = f"{folder(shard, manifest.get('path_grouping', 1))}/{name.format(shard)}"
        objects[f"{leaf}/zarr.json"] = group(morton_hive_commit=STAMP)
        dggs = {"latitude": latitude} if latitude else {}
        objects[f"{leaf}/{cell_order}/zarr.json"] = group(dggs=dggs)
    return objects


def saved(objects, root):
    for key, data in objects.items():
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).write_bytes(data)
    return root
