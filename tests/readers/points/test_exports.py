"""Tables as NASA's tools, SlideRule and OpenAltimetry export them: names, times and flags."""

import geopandas
import numpy as np
import pandas as pd
import pytest

import leafcube as lc
from tests.readers.points.support import COARSE, heights

FORMS = pytest.mark.parametrize("form", ["csv", "parquet"])
NOON = pd.Timestamp("2020-08-21T12:00:00")


def saved(tmp_path, form, **columns):
    frame = pd.DataFrame({"lon": 1.5, "lat": 2.5} | columns)
    getattr(frame, f"to_{form}")(path := tmp_path / f"a.{form}", index=False)
    return path


def days(path, **options):
    return lc.ingest(path, {}, orders=COARSE, schedule="daily", **options).windows


def test_openaltimetry_names_its_heights(tmp_path):
    (tmp_path / "a.csv").write_text("latitude,longitude,photon height,confidence\n2.5,1.5,7.25,4\n")
    assert heights(tmp_path / "a.csv") == [7.25]


@pytest.mark.parametrize("index", ["time_ns", "time", None])
def test_sliderule_keeps_its_times_in_the_index(tmp_path, index):
    points = geopandas.points_from_xy([1.5] * 2, [2.5] * 2, crs=4326)
    times = pd.DatetimeIndex([NOON] * 2, name=index)
    geopandas.GeoDataFrame({"height": [1, 2]}, times, geometry=points).to_parquet(tmp_path / "a")
    assert days(tmp_path / "a") == ("20200821",)


@FORMS
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("time_ns", NOON.value),
        ("time_ns", NOON),
        ("delta_time", (NOON - pd.Timestamp("2018")).total_seconds()),
        ("delta_time", NOON),
        ("date", "21 Aug 2020"),
        ("date", "August 21, 2020 1:30 PM"),
        ("date", "2020.08.21"),
        ("date", 20200821),
        ("date", "21/08/2020"),
        ("date", "8/21/2020 13:30"),
        ("timestamp", "2020-08-21 12:00:00 UTC"),
    ],
)
def test_times_are_read_in_every_spelling_that_is_clear(tmp_path, form, name, cell):
    assert days(saved(tmp_path, form, z=[1], **{name: [cell]})) == ("20200821",)


def test_the_order_of_day_and_month_is_shown_by_the_column_or_not_guessed(tmp_path):
    def dated(*cells):
        return saved(tmp_path, "csv", z=range(len(cells)), date=cells)

    assert days(dated("01/02/2020", "13/02/2020")) == ("20200201", "20200213")
    assert days(dated("01/02/2020", "02/13/2020")) == ("20200102", "20200213")
    assert days(dated("01.02.2020")) == ("20200201",)
    for cells in (["01/02/2020"], ["13/02/2020", "02/13/2020"], [43904]):
        with pytest.warns(lc.LeafcubeWarning, match="no times are stored"):
            heights(dated(*cells))
    with pytest.raises(lc.FormatError, match="line 302: '02/13/2020'"):
        days(dated(*["13/02/2020"] * 300, "02/13/2020"))


@FORMS
@pytest.mark.parametrize("seconds", [1_282_008_000, 1_598_011_200, 8.3e10])
def test_a_delta_time_in_the_future_is_refused(tmp_path, form, seconds):
    path = saved(tmp_path, form, z=[1, 2], delta_time=[8.3e7, seconds])
    with pytest.raises(lc.FormatError, match="(line 3|row 2): .* lies in the future"):
        heights(path)
    assert heights(path, times=False) == [1, 2]


@FORMS
@pytest.mark.parametrize(("name", "cell"), [("delta_time", 0.25), ("time_ns", 250)])
def test_a_stopwatch_gives_no_dates(tmp_path, form, name, cell):
    path = saved(tmp_path, form, z=[1], **{name: [cell]})
    with pytest.warns(lc.LeafcubeWarning, match="get no time"):
        assert heights(path) == [1]
    with pytest.raises(lc.FormatError, match="is not a date"):
        days(path)


@FORMS
@pytest.mark.parametrize(
    ("column", "cells", "keyword"),
    [
        ("quality_flag", [1, 0, None], {"keep_flagged": True}),
        ("Quality Flag", [True, False, False], {"keep_flagged": True}),
        ("l2a_quality_flag_rel3", [1, 0, 0], {"keep_flagged": True}),
        ("l4_quality_flag", [1, 0, 0], {"keep_flagged": True}),
        ("stale_return_flag", [0, 1, 1], {"keep_flagged": True}),
        ("degrade_flag", [0, 3, 70], {"keep_degraded": True}),
        ("sensitivity", np.float32([0.9, 0.89, 0.5]), {"sensitivity": 0.5}),
        ("atl06_quality_summary", [0, 1, 1], {"keep_flagged": True}),
        ("quality_ph", [10, 1, 12], {"keep_echoes": True}),
    ],
)
def test_flags_filter_a_table_as_they_do_a_granule(tmp_path, form, column, cells, keyword):
    path = saved(tmp_path, form, elev_lowestmode=[1, 2, 3], **{column: cells})
    assert heights(path) == [1]
    assert "1 of 3 rows (left out: 2 " in lc.ingest(path, {}, orders=COARSE).notes[0]
    assert heights(path, **keyword) == [1, 2, 3]


def test_a_quality_flag_of_unknown_sense_is_refused(tmp_path):
    assert heights(saved(tmp_path, "csv", z=[1, 2], quality_flag=[0, 1], beam=5)) == [2]
    assert heights(saved(tmp_path, "csv", z=[1, 2], l2a_quality_flag=[0, 1])) == [2]
    with pytest.raises(ValueError, match="a.csv: .*which values of its quality_flag are good"):
        heights(saved(tmp_path, "csv", z=[1, 2], quality_flag=[0, 1]))
    assert heights(tmp_path / "a.csv", keep_flagged=True) == [1, 2]
    with pytest.raises(ValueError, match="sensitivity= needs a column"):
        heights(tmp_path / "a.csv", sensitivity=0.95)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("-75.1,40.1,100.5,3\n-75.1,40.1,7,4\n", [7, 100.5]),
        ("2,1,9,3\n", [9]),
        ("-75.1,40.1,5,\n-75.1,40.1,7,a note\n", [5, 7]),
        ("0,1,2\n-75.1,40.1,7\n", [7]),
        ("a,b,top (cm)\n-75.1,40.1,700\n", [7]),
        ("Plots\na,b,c\ndeg,deg,cm\n-75.1,40.1,700\n", [7]),
    ],
)
def test_a_number_is_a_position(tmp_path, content, expected):
    (tmp_path / "a.csv").write_text(content)
    assert heights(tmp_path / "a.csv", lon=1, lat=2, z=3) == expected
