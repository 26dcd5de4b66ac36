import leafcube as lc
from benchmarks import races
from tests.writers.support import SMALL, arrays_of, committed, pointer


def write(root, points, **options):
    return lc.write_hive(root, *points, **{"orders": SMALL} | options)


def hashes(root):
    return {name: pointer(leaf)["content_hashes"] for name, leaf in committed(root).items()}


def counts(root):
    return {name: arrays_of(leaf)["count"][:].sum() for name, leaf in committed(root).items()}


def older(root, number=2):
    races.make_older(root, number=number)
    return root
