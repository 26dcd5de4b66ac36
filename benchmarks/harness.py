"""Side-by-side timing against peers, and the inputs that benchmarks share."""

import gc
import importlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).parents[1]
DATA = Path(os.environ.get("LEAFCUBE_TEST_DATA", REPOSITORY.parent / "shared" / "data")).absolute()
INPUTS = Path(os.environ.get("LEAFCUBE_BENCHMARK_DATA", REPOSITORY / ".benchmark-data")).absolute()
QUICK = bool(os.environ.get("LEAFCUBE_BENCHMARK_QUICK"))
"""Run every contender once: enough to show that a benchmark works, not to measure it."""
ROUNDS = 5
_LONG_SECONDS = 15
"""A contender that has run for this long is not run again: noise is small beside its time."""

Job = Callable[[], object]


class UnavailableError(NotImplementedError):
    """A peer or an outside file is missing. asv skips a benchmark whose setup raises this."""


def modules() -> dict[str, Any]:
    """Import every file of benchmarks."""
    names = sorted(path.stem for path in Path(__file__).parent.glob("bench_*.py"))
    return {name: importlib.import_module(f"benchmarks.{name}") for name in names}


def peer(module: str) -> Any:
    """Import another implementation."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UnavailableError(f"{module} is not installed") from None


def outside(*parts: str) -> Path:
    """Return a path in the outside test data."""
    path = DATA.joinpath(*parts)
    if not path.exists():
        raise UnavailableError(f"{path} is not there; set LEAFCUBE_TEST_DATA")
    return path


def generated(name: str, write: Callable[[Path], object]) -> Path:
    """Return the file or folder that ``write(path)`` makes, made once and kept between runs."""
    path = INPUTS / name
    if not path.exists():
        draft = INPUTS / f"draft-{os.getpid()}"
        draft.mkdir(parents=True)
        try:
            write(draft / name)
            try:
                (draft / name).rename(path)
            except OSError:
                if not path.exists():  # else another process was quicker
                    raise
        finally:
            shutil.rmtree(draft)
    return path


def synthetic_hive(kind: str, leaves: int = 1) -> Path:
    """Return a production-sized hive (atl03, gedi or dense) that zarr-python wrote."""

    def write(path: Path) -> None:
        script = Path(__file__).with_name("make_hive.py")
        arguments = [str(script), str(path), "--kind", kind, "--leaves", str(leaves)]
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    return generated(f"hive-{kind}-{leaves}", write)


def seconds(job: Job) -> float:
    """Time one run."""
    gc.collect()
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def medians(*jobs: Job) -> list[float]:
    """Take turns, so that noise hits all alike, and give each job's median warm time."""
    first = [seconds(job) for job in jobs]
    turns: list[list[float]] = [[] for _ in jobs]
    for done in range(0 if QUICK else ROUNDS):
        for job, cold, own in zip(jobs, first, turns, strict=True):
            if (done + 1) * cold <= _LONG_SECONDS:
                own.append(seconds(job))
    return [statistics.median(own or [cold]) for cold, own in zip(first, turns, strict=True)]


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


@dataclass(frozen=True)
class Result:
    ours: float
    theirs: float
    fastest_peer: str

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def row(self, name: str) -> str:
        """Return its line of the tables in docs/performance.md."""
        ratio = f"{self.ratio:.0f}x" if self.ratio >= 100 else f"{self.ratio:.3g}x"
        times = _duration(self.ours), self.fastest_peer, _duration(self.theirs)
        return f"| {' | '.join([name, *times, ratio])} |"


@dataclass(frozen=True)
class Comparison:
    """One job done by leafcube and by its peers. ``prepare`` returns (ours, {peer: theirs})."""

    name: str
    prepare: Callable[[], tuple[Job, dict[str, Job]]]
    target: float | None = None

    def measure(self) -> Result:
        ours, peers = self.prepare()
        own, *others = medians(ours, *peers.values())
        usual = dict(zip(peers, others, strict=True))
        fastest = min(peers, key=usual.__getitem__)
        return Result(own, usual[fastest], fastest)


class Ratios:
    """Subclass with ``comparisons`` set, and asv tracks each one's ratio to the fastest peer."""

    comparisons: tuple[Comparison, ...] = ()
    param_names = ("job",)
    timeout = 1200

    def __init_subclass__(cls) -> None:
        by_name = {comparison.name: comparison for comparison in cls.comparisons}

        def setup(self: Any, name: str) -> None:
            self.result = by_name[name].measure()
            print(self.result.row(name), file=sys.stderr)

        def track_times_faster(self: Any, name: str) -> float:
            return float(self.result.ratio)

        track_times_faster.unit = "times the fastest peer's speed"
        cls.params = (list(by_name),)
        cls.setup, cls.track_times_faster = setup, track_times_faster
