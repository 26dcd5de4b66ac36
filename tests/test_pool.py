import itertools
import sys
import threading
import time

import pytest

from leafcube import pool


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 4}, {"waits": True}])
def test_results_come_in_order_and_an_error_follows_the_earlier_ones(options):
    results = pool.ordered(lambda n: 60 // (5 - n), range(9), **options)
    assert [next(results) for _ in range(5)] == [12, 15, 20, 30, 60]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_an_error_in_the_items_also_waits_its_turn():
    results = pool.ordered(str, (6 // n for n in (3, 2, 0)), threads=2)
    assert [next(results), next(results)] == ["2", "3"]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_read_ahead_stops_at_the_byte_budget():
    items = iter(range(100))
    results = pool.ordered(str, items, waits=True, cost=lambda _: 10, budget=30)
    assert next(results) == "0"
    assert next(items) == 3


def test_two_threads_really_work_at_once_and_one_thread_stays_home():
    meeting = threading.Barrier(2, timeout=20)
    assert sorted(pool.each(lambda _: meeting.wait(), range(2), threads=2)) == [0, 1]
    workers = pool.each(lambda _: threading.get_ident(), range(9), threads=1)
    assert set(workers) == {threading.get_ident()}


@pytest.mark.parametrize("waits", [False, True])
def test_nested_use_does_not_deadlock(waits):
    def inner(n):
        return sum(pool.each(lambda m: m * n, range(50), threads=2, waits=waits))

    assert pool.each(inner, range(80), threads=2, waits=waits) == [1225 * n for n in range(80)]


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setenv("LEAFCUBE_THREADS", "3")
    assert (pool.thread_count(), pool.thread_count(5)) == (3, 5)
    monkeypatch.setenv("LEAFCUBE_THREADS", "many")
    with pytest.raises(ValueError, match="LEAFCUBE_THREADS"):
        pool.thread_count()


@pytest.mark.usefixtures("no_collections")
@pytest.mark.parametrize("waits", [False, True])
def test_ctrl_c_at_any_call_ends_the_work_and_leaves_the_pool_whole(waits):
    def interrupted_at(moment):
        calls = itertools.count()

        def interrupt(frame, event, _):
            # Python acts on a signal as a function starts, and once a C function has returned.
            if event in ("call", "c_return") and next(calls) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            pool.each(time.sleep, [0.0001] * 5, threads=2, waits=waits)
            sys.setprofile(None)
        except KeyboardInterrupt:
            return True
        assert next(calls) <= moment
        return False

    outcomes = []

    def sweep():
        outcomes.append(next(itertools.filterfalse(interrupted_at, itertools.count())))

    caller = threading.Thread(target=sweep, daemon=True)
    caller.start()
    caller.join(60)
    assert outcomes[0] > 20
    meeting = threading.Barrier(2, timeout=20)
    assert sorted(pool.each(lambda _: meeting.wait(), range(2), threads=2, waits=waits)) == [0, 1]
