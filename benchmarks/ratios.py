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
        print(result.row(comparison.name), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
