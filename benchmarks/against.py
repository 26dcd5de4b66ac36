"""Time this checkout beside another: ``python -m benchmarks.against CHECKOUT [WORD ...]``.

Each runs leafcube's side of the comparisons that both have, in a process of its own, on the same
inputs. They take turns, so that noise hits both alike. A job of `bench_metrics` that the other
checkout lacks is run on its source from here. A job that fails there, as one with a newer option
does, gets a row that gives the error.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks import harness

# The other checkout may be older than this file, so the script goes with the call.
_SERVE = """
import contextlib, functools, importlib, json, sys
from benchmarks import harness
only = {name: importlib.import_module("benchmarks." + name) for name in sys.argv[1:]}
found = {
    comparison.name: (module_name, comparison)
    for module_name, module in (only or harness.modules()).items()
    for comparison in getattr(module, "COMPARISONS", ())
}
print(json.dumps({name: module_name for name, (module_name, _) in found.items()}), flush=True)
ours = functools.lru_cache(1)(lambda name: found[name][1].prepare()[0])
for line in sys.stdin:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            reply = harness.seconds(ours(json.loads(line)))
    except Exception as error:
        reply = repr(error)
    print(json.dumps(reply), flush=True)
"""


def _start(checkout, *modules):
    environment = os.environ | {
        "PYTHONPATH": str(Path(checkout, "src").absolute()),
        "LEAFCUBE_BENCHMARK_DATA": str(harness.INPUTS),
        "LEAFCUBE_TEST_DATA": str(harness.DATA),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", _SERVE, *modules]
    folder = harness.REPOSITORY if modules else checkout
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)


def _timed(process, name):
    """Return a job's seconds, or else its error as text."""
    print(json.dumps(name), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def _row(processes, name):
    rounds = []
    for _ in range(1 + harness.ROUNDS):  # the first compiles
        ours, theirs = (_timed(process, name) for process in processes)
        if isinstance(ours, str):
            sys.exit(f"{name}: {ours}")
        if isinstance(theirs, str):
            return f"| {name} | | {theirs} | |"
        rounds.append((ours, theirs))
    new, old = map(statistics.median, zip(*rounds[1:], strict=True))
    usual = statistics.median(before / now for now, before in rounds[1:])
    return f"| {name} | {new * 1e3:.1f} ms | {old * 1e3:.1f} ms | {usual:.2f}x |"


def main(other, *words):
    with contextlib.ExitStack() as stack:
        starts = _start(harness.REPOSITORY), _start(other), _start(other, "bench_metrics")
        ours, *theirs = map(stack.enter_context, starts)
        modules, *known = (json.loads(process.stdout.readline()) for process in (ours, *theirs))
        print("| Job | This checkout | The other | Median of the turns' ratios |")
        print("| --- | ---: | ---: | ---: |")
        for name, module in modules.items():
            able = [process for process, own in zip(theirs, known, strict=True) if name in own]
            is_wanted = not words or any(word in f"{module} {name}" for word in words)
            if able and is_wanted:
                print(_row((ours, able[0]), name), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
