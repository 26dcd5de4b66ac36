"""Run every benchmark once, to show that it works: ``python -m benchmarks.once``.

asv's own quick run starts a process for each, and takes several times as long. With
``LEAFCUBE_TEST_NO_SKIPS`` set, a benchmark that lacks its peer or its data fails.
"""

import itertools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks import harness

_KINDS = ("time_", "peakmem_", "track_")


def _run(suite: type) -> None:
    names = [name for name in dir(suite) if name.startswith(_KINDS)]
    for arguments in itertools.product(*getattr(suite, "params", ())) if names else ():
        instance = suite()
        for name in ("setup", *names, "teardown"):
            if hasattr(instance, name):
                getattr(instance, name)(*arguments)


def _run_module(name: str) -> None:
    module = harness.modules()[name]
    for suite in list(vars(module).values()):  # a warning adds a name to the module
        if not isinstance(suite, type) or suite.__module__ != module.__name__:
            continue
        start = time.perf_counter()
        try:
            _run(suite)
        except harness.UnavailableError as reason:
            if os.environ.get("LEAFCUBE_TEST_NO_SKIPS"):
                raise
            print(f"skipped: {reason}")
        print(f"{name}.{suite.__name__}: {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as workers:
        list(workers.map(_run_module, harness.modules()))
