"""Changing objects that other writers change too."""

import contextlib
import random
import time
import uuid
from collections.abc import Callable, Iterator

from leafcube.errors import ConflictError
from leafcube.store import Store

_ATTEMPTS = 250
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 2.0
_CLAIM_SECONDS = 15.0
"""A claim that stands for longer is taken for a killed writer's."""


def attempts(store: Store) -> Iterator[int]:
    """Count from 0 with ever longer random pauses, and at last give up with an error."""
    for attempt in range(_ATTEMPTS):
        yield attempt
        # Not the shared generator: forked writers that seeded it would pause in step.
        time.sleep(random.SystemRandom().uniform(0, min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE)))
    raise ConflictError(f"other writers changed {store.name} first, {_ATTEMPTS} times in a row")


def turn(store: Store, key: str) -> contextlib.AbstractContextManager[None]:
    """Wait for ``key`` to be ours alone, unless conditional writes are what settles races."""
    return contextlib.nullcontext() if store.exclusion == "conditional" else store.lock(key)


def clear_drafts(store: Store, key: str) -> None:
    """Remove what killed writers left of ``key``. The caller has its `turn`."""
    if store.exclusion == "lock":
        for name in store.list():
            if name.startswith(f".{key}.") and name.endswith(".partial"):
                store.delete(name, durable=False)


def _claim(store: Store, key: str) -> str:
    """Store a marker for ``key``, and return its name once a listing shows no other.

    Of two writers, at least the one that lists later sees the other's marker.
    """
    first_seen: dict[str, float] = {}
    for _ in attempts(store.child(key)):
        own = f".{key}.{uuid.uuid4().hex}.claim"
        store.write(own, b"claimed", durable=False)
        names = (name for name in store.list() if name.startswith(f".{key}."))
        if not (rivals := [name for name in names if name.endswith(".claim") and name != own]):
            return own
        store.delete(own, durable=False)
        for name in rivals:
            if time.monotonic() - first_seen.setdefault(name, time.monotonic()) >= _CLAIM_SECONDS:
                store.delete(name, durable=False)
    raise AssertionError


def write_if(store: Store, key: str, data: bytes, version: str | None) -> None:
    """Store ``data``, or raise ``ConflictError`` unless the object still has ``version``.

    Where the storage has neither locks nor conditional writes, a claim keeps other writers out
    between the last look and the write, and is checked afterwards.
    """
    if store.exclusion != "none":
        store.write(key, data, if_version=version)
        return
    claim = _claim(store, key)
    try:
        store.write(key, data, if_version=version)
        if store.read(claim) is not None:
            return
    finally:
        store.delete(claim, durable=False)
    if store.read(key) != data:
        raise ConflictError(f"{store.object(key).name} was changed by another writer")
    raise TimeoutError(
        f"writing {store.object(key).name} took so long that another writer went ahead, and its "
        "change may be undone; run the calls of both writers again"
    )


def update(store: Store, key: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
    """Store ``change`` of an object, or of None if it is absent, and return the result."""
    with turn(store, key):
        clear_drafts(store, key)
        for _ in attempts(store.child(key)):
            data, version = store.read_versioned(key)
            changed = change(data)
            with contextlib.suppress(ConflictError):
                if changed is not None and changed != data:
                    write_if(store, key, changed, version)
                break
    return changed
