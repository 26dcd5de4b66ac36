import json

import leafcube as lc
from tests.writers.support import SMALL, arrays_of, committed, pointer


def write(root, points, **options):
    return lc.write_hive(root, *points, **{"orders": SMALL} | options)


def hashes(root):
    return {name: pointer(leaf)["content_hashes"] for name, leaf in committed(root).items()}


def counts(root):
    return {name: arrays_of(leaf)["count"][:].sum() for name, leaf in committed(root).items()}


def as_format_1(root):
    """Start an empty hive of format 1, in which leaves are written as the first release did."""
    own = {"format": 1, "chunk_order": SMALL[1], "latitude": "authalic-wgs84", "fields": {}}
    orders = {"shard_order": SMALL[0], "cell_order": SMALL[2]}
    root.mkdir(exist_ok=True)
    manifest = {"spec": "morton-hive/1", **orders, "leafcube": own}
    (root / "morton_hive.json").write_text(json.dumps(manifest))
    return root
