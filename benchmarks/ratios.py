"""Print the table of ratios in docs/performance.md: ``python -m benchmarks.ratios [WORD ...]``.

With words, only the comparisons whose name or module contains one of them are run.
"""

import contextlib
import sys
from collections.abc import Iterator

from benchmarks.harness import Comparison, UnavailableError, modules


def _comparisons(words: list[str]) -> Iterator[Comparison]:
    for name, module in modules().items():
        for comparison in getattr(module, "COMPARISONS", ()):
            if not words or any(word in f"{name} {comparison.name}" for word in words):
                yield comparison


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def main(words: list[str]) -> None:
    print("| Job | leafcube | Fastest peer | Its time | Ratio |")
    print("| --- | ---: | --- | ---: | ---: |")
    for comparison in _comparisons(words):
        try:
            with contextlib.redirect_stdout(sys.stderr):  # luxar prints
                result = comparison.measure()
        except UnavailableError as reason:
            print(f"skipped {comparison.name}: {reason}", file=sys.stderr)
            continue
        if comparison.target is not None and result.ratio < comparison.target:
            print(f"under its target of {comparison.target:g}x: {comparison.name}", file=sys.stderr)
        ratio = f"{result.ratio:.0f}x" if result.ratio >= 100 else f"{result.ratio:.3g}x"
        times = _duration(result.ours), result.fastest_peer, _duration(result.theirs)
        print(f"| {' | '.join([comparison.name, *times, ratio])} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
