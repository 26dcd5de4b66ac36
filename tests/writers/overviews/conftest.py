import json
import shutil
import zipfile

import pytest

from tests.support import needs


def derived(root):
    """Map each stamped column and overview to its attributes, leaving out zagg's scratch."""
    shard_order = json.loads((root / "morton_hive.json").read_text())["shard_order"]
    found = {}
    for path in root.glob("**/*.zarr/zarr.json"):
        attributes, key = json.loads(path.read_text())["attributes"], path.parent.relative_to(root)
        is_scratch = attributes.get("role") == "column" and len(key.parts) < shard_order + 2
        if "role" in attributes and not is_scratch:
            found[key.as_posix()] = attributes
    return found


def hashes(root):
    return {key: a["morton_hive_commit"]["content_hashes"] for key, a in derived(root).items()}


def strip(root):
    """Remove every column and overview."""
    for path in list(root.glob("**/*.zarr/zarr.json")):
        if "role" in json.loads(path.read_text())["attributes"]:
            shutil.rmtree(path.parent)


@pytest.fixture
def unzipped(tmp_path):
    def unzip(name):
        with zipfile.ZipFile(needs.data("hive", "pipeline", f"{name}.zip")) as archive:
            archive.extractall(tmp_path)
        return tmp_path / name

    return unzip
