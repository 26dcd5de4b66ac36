"""Time this checkout beside another: ``python -m benchmarks.against CHECKOUT [WORD ...]``.

Each runs in a process of its own, and they take turns, so that noise hits both alike.
"""

import collections
import multiprocessing
import sys
from pathlib import Path

from benchmarks import harness

FIELD, WIDE = "h_tdigest", {"fit": "degrade_resolution"}
ROUNDS = 11


def _jobs():
    import numpy as np

    import leafcube as lc

    def consume(results):
        collections.deque(results, maxlen=0)

    hives = {k: lc.open_hive(harness.synthetic_hive(k)) for k in ("atl03", "gedi", "dense")}
    leaves = {kind: hive.leaves()[0] for kind, hive in hives.items()}
    hive, leaf = hives["atl03"], leaves["atl03"]
    dataset = lc.CubeDataset(hive, FIELD)
    picks = np.random.default_rng(0).permutation(len(dataset)).tolist()
    coarse = {"n_bins": 64, "resolution": 1.0, "block_order": 12} | WIDE
    return {
        **{
            f"read_tensors, {kind}": lambda own=own: consume(lc.read_tensors(own, FIELD, **WIDE))
            for kind, own in leaves.items()
        },
        "read_tensors, order-12 blocks": lambda: consume(lc.read_tensors(leaf, FIELD, **coarse)),
        "read_ragged": lambda: consume(lc.read_ragged(leaf, FIELD)),
        "quantiles": lambda: hive.quantiles(FIELD),
        "canopy": lambda: hive.canopy(FIELD),
        "canopy, north up": lambda: hive.canopy(FIELD, crs="auto"),
        "cube": lambda: hive.cube(FIELD, resolution=2),
        "intersection": lambda: hive.intersection(hives["gedi"]),
        "patches": lambda: consume(map(dataset.__getitem__, picks)),
    }


def _serve(checkout, pipe):
    sys.path.insert(0, str(Path(checkout, "src")))
    jobs = _jobs()
    pipe.send(list(jobs))
    for name in iter(pipe.recv, None):
        pipe.send(harness.seconds(jobs[name]))


def main(other, *words):
    context, pipes = multiprocessing.get_context("spawn"), []
    for checkout in (harness.REPOSITORY, other):
        ours, theirs = context.Pipe()
        context.Process(target=_serve, args=(checkout, theirs), daemon=True).start()
        theirs.close()
        names = ours.recv()
        pipes.append(ours)

    def timed(pipe, name):
        pipe.send(name)
        return pipe.recv()

    print("| Job | This checkout | The other | Ratio |\n| --- | ---: | ---: | ---: |")
    for name in names:
        if not words or any(word in name for word in words):
            rounds = [[timed(pipe, name) for pipe in pipes] for _ in range(ROUNDS)]
            new, old = map(min, zip(*rounds, strict=True))
            print(f"| {name} | {new * 1e3:.1f} ms | {old * 1e3:.1f} ms | {old / new:.2f}x |")
    for pipe in pipes:
        pipe.send(None)


if __name__ == "__main__":
    main(*sys.argv[1:])
