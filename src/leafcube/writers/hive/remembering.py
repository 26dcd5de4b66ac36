"""Which sources a leaf holds already.

Its stamp lists a fingerprint for each source. Format 1 first listed one for each call: the sum of
its files' fingerprints. So several sources may answer to one entry.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

_ALL_SUBSETS = 12
"""Up to this many sources, every subset is tried. Beyond, only those that were given in a row."""


def spelled(fingerprint: int) -> str:
    return f"{fingerprint % 2**64:016x}"


def _in_sums(totals: Collection[int], prints: Mapping[int, int]) -> Iterator[int]:
    """Yield sources whose fingerprints, with those of others, add up to one of ``totals``."""
    sources = list(prints)
    if len(sources) <= _ALL_SUBSETS:
        subsets: dict[int, tuple[int, ...]] = {0: ()}
        for source, own in prints.items():
            subsets |= {(sum_ + own) % 2**64: (*chosen, source) for sum_, chosen in subsets.items()}
        for total in totals:
            yield from subsets.get(total, ())
        return
    starts = {0: 0}
    for stop, reached in enumerate(itertools.accumulate(prints.values()), 1):
        for total in totals:
            yield from sources[starts.get((reached - total) % 2**64, stop) : stop]
        starts[reached % 2**64] = stop


def held(stored: Iterable[str], *readings: Mapping[int, int], in_sums: bool) -> set[int]:
    """Return the sources that the ``stored`` fingerprints stand for, each entry used once.

    Each of ``readings`` gives sources' fingerprints, by one way of reading them.
    """
    unused, found = Counter(int(text, 16) for text in stored), set()
    for prints in readings:
        for source, own in prints.items():
            if source not in found and unused[own % 2**64] > 0:
                unused[own % 2**64] -= 1
                found.add(source)
    for prints in readings if in_sums else ():
        found.update(_in_sums(+unused, prints))
    return found
