"""When a leaf was observed, as ``temporal.toc`` beside its sidecar tells it."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.hive import time_words
from leafcube.formats.hive.checksums import OWN_KEY
from leafcube.formats.hive.leaf_documents import stamp_time
from leafcube.formats.zarr.nodes import Document

LEAF_TIMES = "temporal.toc"

U = np.uint64
Words = NDArray[np.uint64]
_FINEST, _CAP = 24, 512
_ELEMENT = {"element": {"dtype": "uint64", "shape": [-1]}, "encoding": "base64"}


def _spelled(words: Words) -> str:
    return base64.b64encode(words.astype("<u8").tobytes()).decode()


def _parsed(text: str) -> Words:
    return np.frombuffer(base64.b64decode(text), "<u8")


@dataclass(frozen=True, slots=True)
class Timeline:
    """How many observations fell in each bucket of ``2 ** (63 - order)`` nanoseconds."""

    first: int
    last: int
    """The earliest and the latest observation, in internal time."""
    order: int
    buckets: Words
    observations: Words

    @classmethod
    def _summed(cls, first: int, last: int, order: int, buckets: Words, counts: Words) -> Self:
        """Add up equal buckets, and widen them until they are few enough."""
        while True:
            buckets, places = np.unique(buckets, return_inverse=True)
            counts = np.bincount(places, counts).astype(U)
            if buckets.size <= _CAP:
                return cls(first, last, order, buckets, counts)
            order, buckets = order - 1, buckets >> U(1)

    @classmethod
    def of(cls, instants: Words) -> Self | None:
        """Count instant words. The word 0 is left out, and nothing else gives None."""
        if not instants.all():
            instants = instants[instants != 0]
        if not instants.size:
            return None
        first, last = time_words.bounds([instants.min(), instants.max()])[0].tolist()
        buckets = instants >> U(64 - _FINEST)
        starts = np.append(0, np.flatnonzero(buckets[1:] != buckets[:-1]) + 1)
        counts = np.diff(starts, append=buckets.size).astype(U)
        return cls._summed(first, last, _FINEST, buckets[starts], counts)

    @classmethod
    def joined(cls, *parts: Self | None) -> Self | None:
        lines = [part for part in parts if part is not None]
        if len(lines) < 2:
            return lines[0] if lines else None
        order = min(line.order for line in lines)
        return cls._summed(
            min(line.first for line in lines),
            max(line.last for line in lines),
            order,
            np.concatenate([line.buckets >> U(line.order - order) for line in lines]),
            np.concatenate([line.observations for line in lines]),
        )

    @property
    def record(self) -> list[Any]:
        """As it is stored."""
        return [
            self.first,
            self.last,
            self.order,
            *map(_spelled, (self.buckets, self.observations)),
        ]

    @classmethod
    def parse(cls, record: list[Any]) -> Self:
        first, last, order, buckets, observations = record
        return cls(int(first), int(last), int(order), _parsed(buckets), _parsed(observations))

    @property
    def word(self) -> int:
        """The join of all the observations' words."""
        return time_words.join(time_words.instants([self.first, self.last]))

    @property
    def time_range(self) -> list[str]:
        return list(map(stamp_time, time_words.from_internal([self.first, self.last])))

    def _spans(self, firsts: Words, lasts: Words) -> str:
        shift = U(63 - self.order)
        return _spelled(time_words.ranges(firsts << shift, (lasts + U(1) << shift) - U(1)))

    def _counts(self) -> Document:
        return {
            "temporal_order": self.order,
            "cap": _CAP,
            **_ELEMENT,
            "words": self._spans(self.buckets, self.buckets),
            "obs": _spelled(self.observations),
            "count": self.buckets.size,
            "obs_total": int(self.observations.sum()),
        }

    def _cover(self) -> Document:
        apart = np.diff(self.buckets) > 1
        firsts, lasts = self.buckets[np.append(True, apart)], self.buckets[np.append(apart, True)]
        return {"words": self._spans(firsts, lasts), "count": firsts.size, **_ELEMENT}


def build_leaf_times(fields: Mapping[str, Timeline], generated_at: str) -> Document:
    """Return ``temporal.toc``, given the times of each field."""
    whole = Timeline.joined(*fields.values())
    assert whole is not None
    return {
        "spec": "zagg-leaf-temporal/1",
        "source": "worker",
        "generated_at": generated_at,
        "fields": sorted(fields),
        "n_obs": int(whole.observations.sum()),
        "word": str(whole.word),
        "temporal_order": whole.order,
        "cap": _CAP,
        "counts": whole._counts(),
        "cover": whole._cover(),
    }


def parse_leaf_times(document: Any) -> dict[str, Timeline]:
    """Return each field's times from the checked ``temporal.toc`` of hive format 2."""
    return {name: Timeline.parse(record) for name, record in document[OWN_KEY].items()}
