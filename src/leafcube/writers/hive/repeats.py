"""Which of the points that are offered to a leaf it has already."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from leafcube.formats.hive import time_words
from leafcube.formats.hive.owners import MIXED
from leafcube.formats.hive.sources import Entry
from leafcube.writers.hive.owned import (
    InseparableError,
    Mask,
    Owned,
    Rows,
    hashed,
    tagged,
    within,
)
from leafcube.writers.hive.plan import Plan
from leafcube.writers.hive.points import Counts, boundaries


class Offered(NamedTuple):
    """New points, in *observations*: a photon each, or all the samples of a shot."""

    rows: Rows
    """The first point of each."""
    keys: Counts


def _of_family(plan: Plan, owners: Counts) -> Counts:
    """Return the family of each owner, or -1."""
    table = np.full(max(int(owners.max(initial=0)), *plan.families) + 1, -1)
    table[list(plan.families)] = list(plan.families.values())
    return table[owners]


def _numbered(tags: Counts, sides: Counts) -> Counts:
    """Make equal tags of one side differ, so that twins in one file both count."""
    order = np.lexsort((tags, sides))
    edges = boundaries(hashed(tags, sides)[order])
    turns = np.empty(tags.size, np.int64)
    turns[order] = np.arange(tags.size) - np.repeat(edges[:-1], np.diff(edges))
    return hashed(tags, turns)


def _matched(
    plan: Plan, entries: Mapping[int, Entry], old: Owned, new: Offered
) -> tuple[Mask, Mask]:
    """Tell the observations that equal a stored one, and those that equal an earlier new one."""
    passes = [number for number in plan.families if entries[number].is_pass]
    rows, receipts = Rows.of(old.runs), old.receipts[np.isin(old.receipts["owner"], passes)]
    rows = rows.at(np.isin(rows.owners, passes))
    merged = tagged(receipts["cell"], receipts["owner"])
    rows = rows.at(~np.isin(tagged(rows.cells, rows.owners), merged))
    twins = np.where(receipts["count"] > 0, 1, receipts["points"]) * (receipts["key"] != 0)
    receipts, at = receipts.repeat(twins), np.flatnonzero(np.isin(new.rows.owners, passes))
    stored = rows.cells.size + receipts.size
    owners = np.concatenate([rows.owners, receipts["owner"], new.rows.owners[at]])
    tags = hashed(
        np.concatenate([rows.cells, receipts["cell"], new.rows.cells[at]]),
        np.concatenate([rows.keys(), receipts["key"], new.keys[at]]),
        _of_family(plan, owners),
    )
    owners[:stored] = MIXED
    _, firsts, which = np.unique(_numbered(tags, owners), return_index=True, return_inverse=True)
    firsts = firsts[which[stored:]]
    is_stored, is_twice = np.zeros((2, new.keys.size), bool)
    is_stored[at] = firsts < stored
    is_twice[at] = (firsts >= stored) & (firsts < np.arange(stored, tags.size))
    return is_stored, is_twice


def _in_merged(plan: Plan, entries: Mapping[int, Entry], old: Owned, new: Offered) -> Mask:
    """Tell the photons that lie where an earlier reading of their pass was merged."""
    held, families = np.zeros(new.keys.size, bool), _of_family(plan, new.rows.owners)
    sums = old.receipts[old.receipts["key"] == 0]
    for number in plan.families.keys() & set(sums["owner"].tolist()):
        if not (entry := entries[number]).is_pass:
            continue
        own = np.sort(sums[sums["owner"] == number], order="cell")
        at = np.flatnonzero(
            (families == plan.families[number]) & np.isin(new.rows.cells, own["cell"])
        )
        rows = new.rows.at(at)
        places, instants = own["cell"].searchsorted(rows.cells), rows.instants
        first, last = own["first"][places], own["last"][places]
        inside = (first == 0) | (first <= instants) & (instants <= last) & within(
            entry.spans, instants
        )
        for other in np.unique(rows.owners).tolist():
            found = np.bincount(places[inside & (rows.owners == other)], minlength=own.size)
            # Other filters keep other photons, and more photons cannot all be there.
            if entries[other].filters != entry.filters or (found > own["points"]).any():
                raise InseparableError(number)
        held[at[inside]] = True
    return held


def _in_whole_cells(
    plan: Plan, entries: Mapping[int, Entry], old: Owned, new: Offered
) -> tuple[Mask, Mask]:
    """Do as `_matched` for files that are not granules, whose areas hold whole cells."""
    files = [number for number in plan.families if not entries[number].is_pass]
    at, rows = np.flatnonzero(np.isin(new.rows.owners, files)), Rows.of(old.runs)
    is_stored, is_twice = np.zeros((2, new.keys.size), bool)
    if at.size:
        owners = np.concatenate([rows.owners, old.receipts["owner"]])
        had = tagged(np.concatenate([rows.cells, old.receipts["cell"]]), _of_family(plan, owners))
        tags = tagged(new.rows.cells[at], _of_family(plan, new.rows.owners[at]))
        _, firsts, which = np.unique(tags, return_index=True, return_inverse=True)
        is_stored[at] = np.isin(tags, had)
        is_twice[at] = new.rows.owners[at] != new.rows.owners[at[firsts[which]]]
    return is_stored, is_twice


def sifted(plan: Plan, entries: Mapping[int, Entry], old: Owned, new: Offered) -> tuple[Mask, Mask]:
    """Tell the observations to add, and those that the hive is to hold as another's instead."""
    is_stored, is_spared = np.zeros((2, new.keys.size), bool)
    if plan.families:
        for stored, twice in (f(plan, entries, old, new) for f in (_matched, _in_whole_cells)):
            is_stored, is_spared = is_stored | stored, is_spared | twice
        is_stored |= _in_merged(plan, entries, old, new)
    for number, spans in plan.outdated.items():
        own = new.rows.owners == number
        is_spared[own] |= within(spans, new.rows.at(own).instants)
    return ~(is_stored | is_spared), is_spared


def recurring(plan: Plan, entries: Mapping[int, Entry], old: Owned, new: Rows) -> Counter[int]:
    """Count each added entry's points that an earlier reading of its file seems to have given."""
    rows, found = Rows.of(old.runs), Counter[int]()
    for number, (earlier, tolerance) in plan.earlier_readings.items():
        own, theirs = new.at(new.owners == number), rows.at(np.isin(rows.owners, earlier))
        if any(entries[n].timeline is None for n in (number, *earlier)):
            own, theirs = own._replace(times=None), theirs._replace(times=None)
        recurs = np.isin(hashed(own.cells, own.keys()), hashed(theirs.cells, theirs.keys()))
        if not tolerance:  # any point may be among those that were merged
            merged = old.receipts["cell"][np.isin(old.receipts["owner"], earlier)]
            recurs |= np.isin(own.cells, merged)
        found[number] = int(np.count_nonzero(recurs))
    return found


def evidence(
    plan: Plan, entries: Mapping[int, Entry], old: Owned, new: Rows
) -> tuple[set[int], set[int]]:
    """Compare the doubtful entries with what an older format stored.

    Returns those that may be there, and the files that are shown not to be there in full.
    """
    older = [number for number, entry in entries.items() if entry.older_format]
    rows = Rows.of(old.runs)
    merged = old.receipts["cell"][np.isin(old.receipts["owner"], older)]
    rows = rows.at(
        np.isin(rows.owners, older) | (rows.owners == MIXED) & np.isin(rows.cells, merged)
    )
    met, cleared = set(), set()
    for number in plan.doubtful & set(np.unique(new.owners).tolist()):
        own, entry = new.at(new.owners == number), entries[number]
        near = rows.at(np.isin(rows.cells, own.cells))
        if entry.is_pass and near.times is not None:
            near = near.at((near.times == 0) | time_words.overlaps(near.times, *entry.period))
        if near.cells.size:
            met.add(number)
        if entry.beam is None and not plan.replaces:
            # Where every weight is 1, nothing was merged and each height is as it was given.
            is_unclear = np.isin(own.cells, near.cells[near.pairs[:, 1] != 1])
            ours, theirs = (hashed(r.cells, r._replace(times=None).keys()) for r in (own, near))
            if not (is_unclear | np.isin(ours, theirs)).all():
                cleared.add(number)
    return met, cleared
