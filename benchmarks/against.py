"""Time this checkout beside another: ``python -m benchmarks.against CHECKOUT [WORD ...]``.

Each runs leafcube's side of the comparisons that both have, in a process of its own, on the same
inputs. They take turns, so that noise hits both alike.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import harness

SECONDS, FEWEST_ROUNDS, MOST_ROUNDS = 12, 7, 60
"""Each job is given about this long, within these numbers of turns."""

# The other checkout may be older than this file, so the script goes with the call.
_SERVE = """
import contextlib, functools, json, sys
from benchmarks import harness
found = {
    comparison.name: (module_name, comparison)
    for module_name, module in harness.modules().items()
    for comparison in getattr(module, "COMPARISONS", ())
}
print(json.dumps({name: module_name for name, (module_name, _) in found.items()}), flush=True)
ours = functools.lru_cache(1)(lambda name: found[name][1].prepare()[0])
for line in sys.stdin:
    with contextlib.redirect_stdout(sys.stderr):
        seconds = harness.seconds(ours(json.loads(line)))
    print(seconds, flush=True)
"""


def _start(checkout):
    environment = os.environ | {
        "PYTHONPATH": str(Path(checkout, "src").absolute()),
        "LEAFCUBE_BENCHMARK_DATA": str(harness.INPUTS),
        "LEAFCUBE_TEST_DATA": str(harness.DATA),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", _SERVE]
    return subprocess.Popen(command, cwd=checkout, env=environment, text=True, **pipes)


def _timed(process, name):
    print(json.dumps(name), file=process.stdin, flush=True)
    return float(process.stdout.readline())


def _rounds(processes, name):
    def one_round():
        return [_timed(process, name) for process in processes]

    one_round()  # compiles
    count = min(max(int(SECONDS / sum(one_round())), FEWEST_ROUNDS), MOST_ROUNDS)
    return [one_round() for _ in range(count)]


def main(other, *words):
    with contextlib.ExitStack() as stack:
        both = [stack.enter_context(_start(path)) for path in (harness.REPOSITORY, other)]
        modules, shared = (json.loads(process.stdout.readline()) for process in both)
        print("| Job | This checkout | The other | Ratio | Median of the turns' ratios |")
        print("| --- | ---: | ---: | ---: | ---: |")
        for name, module in modules.items():
            if name in shared and (not words or any(w in f"{module} {name}" for w in words)):
                rounds = _rounds(both, name)
                new, old = map(min, zip(*rounds, strict=True))
                usual = statistics.median(theirs / ours for ours, theirs in rounds)
                times = f"{new * 1e3:.1f} ms | {old * 1e3:.1f} ms"
                print(f"| {name} | {times} | {old / new:.2f}x | {usual:.2f}x |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
