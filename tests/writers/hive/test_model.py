"""Random ingests, areas, replacements and removals, against plain sets of points."""

import collections
import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

import leafcube as lc
from leafcube.readers.points import Points
from leafcube.writers.hive import Source, WriteOptions, write_sources
from tests.writers.support import SMALL

pytestmark = pytest.mark.kernels

FIELD, PULSES, PULSE = "h_tdigest", 60, np.timedelta64(1, "ms")
PASSES = np.array(["2019-03-01T10:00", "2019-09-01T03:00", "2020-02-01T22:00"], "M8[ns]")
BEAMS, RELEASES = ("gt1l", "gt1r"), ("006", "007")


class Point(NamedTuple):
    lon: float
    lat: float
    z: float
    time: int
    twin: int
    """Tells apart points that are alike in all else."""


def cell(lon, lat):
    return lc.morton.from_lonlat(lon, lat, SMALL[2])


def track(number, beam, release, *, has_twins):
    """Crossing tracks whose releases have the same pulses, but other heights and positions."""
    rng = np.random.default_rng([number, BEAMS.index(beam), int(release)])
    pulses = np.repeat(np.arange(PULSES), rng.integers(1, 4, PULSES))
    lon = 10 + (number - 1) * 0.01 * (pulses - 30) + rng.normal(0, 0.02, pulses.size)
    lat = 18.5 + 0.04 * pulses + rng.normal(0, 0.02, pulses.size)
    z = rng.integers(0, 3, pulses.size) if has_twins else rng.normal(30, 9, pulses.size)
    times = (PASSES[number] + pulses * PULSE).astype(np.int64)
    rows = zip(lon, lat, z.astype("f4").tolist(), times.tolist(), itertools.count())
    return [Point(*row) for row in rows]


def table(number, edition):
    """Heights so coarse that many are alike, all of one date."""
    rng = np.random.default_rng([99, number, edition])
    lon, lat = rng.uniform(9.8, 10.2, 80), rng.uniform(19, 20.5, 80)
    day = int((PASSES[0] + np.timedelta64(number + 5, "D")).astype(np.int64))
    rows = zip(lon, lat, rng.integers(0, 3, 80).tolist(), strict=True)
    return [Point(*row, day, twin) for twin, row in enumerate(rows)]


def band(south, north):
    """An area of whole cells."""

    def holds(lon, lat):
        centres = lc.morton.to_lonlat(cell(lon, lat))[1]
        return (centres >= south) & (centres < north)

    return holds


def inside(points, area):
    if area is None or not points:
        return np.ones(len(points), bool)
    return area(*np.array([point[:2] for point in points]).T)


def batch(points):
    lon, lat, z = (np.array([point[i] for point in points], float) for i in range(3))
    return [Points(lon, lat, z, times=np.array([point.time for point in points], "M8[ns]"))]


def granule(number, release, area=None, pulses=(0, PULSES), *, has_twins=True, name=None):
    """Return a source for each beam, with its points and the pulses that it covers."""
    readings = []
    first, stop = ((PASSES[number] + n * PULSE).astype(np.int64) for n in pulses)
    for beam in BEAMS:
        points = track(number, beam, release, has_twins=has_twins)
        points = [point for point in points if first <= point.time < stop]
        held = inside(points, area)
        runs = itertools.groupby(zip(points, held, strict=True), lambda pair: pair[1])
        times = [[point.time for point, _ in run] for is_held, run in runs if is_held]
        spans = [(np.datetime64(own[0], "ns"), np.datetime64(own[-1], "ns")) for own in times]
        points = list(itertools.compress(points, held))
        facts = {"product": "ATL03", "version": release, "beam": beam, "spans": spans, "area": area}
        source = Source(name or f"ATL03_{number}_{release}.h5", batch(points), **facts)
        readings.append((source, points))
    return readings


def write(store, readings, **options):
    sources = [source for source, _ in readings]
    return write_sources(store, sources, WriteOptions(orders=SMALL, **options), threads=1)


def held(store):
    hive, found = lc.open_hive(store), collections.Counter()
    for leaf in hive.leaves():
        for word, rows, times in lc.read_ragged(leaf.store, FIELD, times=True):
            assert (rows[:, 1] == 1).all()
            instants = lc.times.to_datetime64(times).astype(np.int64).tolist()
            found.update(zip(itertools.repeat(word), rows[:, 0].tolist(), instants))
    return found


def as_held(points):
    words = cell([point.lon for point in points], [point.lat for point in points]).tolist()
    return collections.Counter((w, p.z, p.time) for w, p in zip(words, points, strict=True))


def check(store, model):
    """``model`` has the points of each source's name."""
    points = [point for own in model.values() for point in own]
    assert held(store) == as_held(points)
    hive = lc.open_hive(store)
    shards = lc.morton.from_lonlat([p.lon for p in points], [p.lat for p in points], SMALL[0])
    assert {leaf.word for leaf in hive.leaves()} == set(shards.tolist())
    listed = {row.name: row for row in hive.sources.itertuples()}
    assert {name: row.points for name, row in listed.items()} == {
        name: len(own) for name, own in model.items() if own
    }
    for name, row in listed.items():
        times = [point.time for point in model[name]]
        assert (row.start.value, row.end.value) == (min(times), max(times))
    for order in (SMALL[2], SMALL[0] - 1) if points else ():
        assert hive.select(order=order).variables("count")["count"].sum() == len(points)


@pytest.mark.filterwarnings("ignore:.*no committed leaves")
@pytest.mark.parametrize("seed", range(4))
def test_random_changes_leave_the_points_that_plain_sets_do(seed):
    rng, store = np.random.default_rng(seed), {}
    model, newest, editions = collections.defaultdict(set), {}, {}

    def some_area():
        south = rng.uniform(18.4, 20.2)
        return band(south, south + rng.uniform(0.5, 1.5)) if rng.random() < 0.7 else None

    def offer_granule(replaces):
        number, release, area = int(rng.integers(3)), str(rng.choice(RELEASES)), some_area()
        pulses = sorted(rng.choice(range(0, PULSES + 1, 20), 2, replace=False))
        # Another release is read whole here. One read in part has a test of its own.
        if newest.get(number, release) != release:
            area, pulses = None, (0, PULSES)
        elif release == RELEASES[1] or replaces:
            pulses = (0, PULSES)
            area = area if number in newest or release == RELEASES[0] else None
        readings, name = granule(number, release, area, pulses), f"ATL03_{number}_{release}.h5"
        if not any(points for _, points in readings):
            return []
        if replaces or release >= newest.get(number, release):
            if newest.get(number, release) != release:
                del model[f"ATL03_{number}_{newest[number]}.h5"]
            if replaces:
                old = list(model[name])
                model[name] -= set(itertools.compress(old, inside(old, area)))
            model[name] |= {point for _, points in readings for point in points}
            newest[number] = release
        return readings

    def offer_table(replaces):
        number, area = int(rng.integers(2)), some_area()
        name, is_edited = f"{number}.csv", replaces and area is None
        editions[number] = editions.get(number, 0) + is_edited
        points = table(number, editions[number])
        if not (points := list(itertools.compress(points, inside(points, area)))):
            return []
        model[name] = set(points) | (set() if is_edited else model[name])
        facts = {"location": f"/data/{name}", "content": f"{name} {editions[number]}", "area": area}
        return [(Source(name, batch(points), "WGS84 ellipsoid", **facts), points)]

    for step in range(14):
        names = [name for name, own in model.items() if own]
        if names and rng.random() < 0.2:
            name = str(rng.choice(names))
            assert lc.remove(store, name, threads=1).points == len(model.pop(name))
            if name.startswith("ATL03"):
                del newest[int(name.split("_")[1])]
        else:
            replaces = rng.random() < 0.3
            offers = rng.choice([offer_granule, offer_granule, offer_table], 1 if replaces else 2)
            if readings := [reading for offer in offers for reading in offer(replaces)]:
                write(store, readings, if_exists="replace" if replaces else "append")
                before = dict(store)
                again = write(store, readings)
                assert (store, again.unchanged) == (before, len(again.leaves))
        if store:
            if step == 4 and any(model.values()):
                lc.build_overviews(store)
            check(store, model)


def points_of(*granules):
    return {point for readings in granules for _, points in readings for point in points}


@pytest.mark.parametrize("calls", [[[0, 1]], [[1, 0]], [[0], [1]], [[1], [0]]])
def test_a_newer_release_takes_over_only_where_it_was_read(calls):
    store, both = {}, [granule(0, "006"), granule(0, "007", pulses=(20, 40))]
    for call in calls:
        done = write(store, [reading for n in call for reading in both[n]], if_exists="append")
    times = {point.time for point in points_of(both[1])}
    older = {point for point in points_of(both[0]) if point.time not in times}
    check(store, {"ATL03_0_006.h5": older, "ATL03_0_007.h5": points_of(both[1])})
    assert len(calls) > 1 or done.points == held(store).total()


def test_subsets_and_copies_of_a_granule_are_one_source_whatever_their_names():
    store, other = {}, granule(1, "006")
    parts = [granule(0, "006", pulses=p, name=f"{p[0]}.h5") for p in ((0, 30), (20, 60), (10, 40))]
    assert write(store, [*parts[0], *other, *parts[1]]).points == held(store).total()
    assert write(store, parts[2]).unchanged
    check(store, {"0.h5": points_of(*parts), "ATL03_1_006.h5": points_of(other)})
    lc.remove(store, "20.h5")
    check(store, {"ATL03_1_006.h5": points_of(other)})


def test_the_next_granule_of_an_orbit_is_another_source():
    store, parts = {}, [granule(0, "006", pulses=p, name=f"{p[0]}.h5") for p in ((0, 30), (30, 60))]
    write(store, [*parts[0], *parts[1]])
    lc.remove(store, "0.h5")
    check(store, {"30.h5": points_of(parts[1])})


def test_a_pass_is_not_added_again_without_its_times():
    write(store := {}, readings := granule(0, "006"))
    (source, _), _ = readings
    untimed = replace(source, batches=[replace(source.batches[0], times=None)])
    with pytest.raises(ValueError, match="would count twice"):
        write(store, [(untimed, None)], if_exists="append")


def weight(store):
    return lc.open_hive(store).variables("count")["count"].sum()


@pytest.mark.filterwarnings("ignore:.*keeps no times")
@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("delta", [2, 4096])
def test_overlapping_areas_count_once_with_merged_centroids_or_no_times(delta, timed):
    store, areas = {}, [band(18, 20), band(19.3, 22), band(19, 20.5), None]
    if not timed:
        lc.write_hive(store, [50], [0], [1], orders=SMALL, dataset="ATL03")
    given = []
    for area in areas:
        given += [granule(number, "006", area, has_twins=False) for number in (0, 1)]
        write(store, [*given[-1], *given[-2]], delta=delta, if_exists="append")
        assert weight(store) == len(points_of(*given)) + (not timed)


def test_overlapping_subsets_count_once_where_centroids_are_merged():
    store, parts = {}, [granule(0, "006", pulses=p) for p in ((0, 31), (10, 44), (29, 60), (5, 9))]
    for end, part in enumerate(parts, 1):
        write(store, part, delta=2, if_exists="append")
        assert weight(store) == len(points_of(*parts[:end]))
