"""Changing objects that other writers change too."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator

from leafcube.errors import ConflictError
from leafcube.store import Store

_ATTEMPTS = 250
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 2.0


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
                store.delete(name)


def update(store: Store, key: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
    """Store ``change`` of an object, or of None if it is absent, and return the result."""
    with turn(store, key):
        clear_drafts(store, key)
        for _ in attempts(store.child(key)):
            data, version = store.read_versioned(key)
            changed = change(data)
            with contextlib.suppress(ConflictError):
                if changed is not None and changed != data:
                    store.write(key, changed, if_version=version)
                break
    return changed
