"""``leafcube metrics --points`` reads every table that ``ingest`` does, and changes no column."""

import geopandas
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import leafcube as lc
from tests.integration.test_ingest import ROWS, SPELLINGS
from tests.writers.support import run

LON, LAT, Z = map(list, zip(*ROWS, strict=True))
SHOT = 19640513500108371


@pytest.fixture(scope="module")
def hive(tmp_path_factory):
    lc.write_hive(
        root := tmp_path_factory.mktemp("points") / "hive", LON, LAT, Z, orders=(6, 8, 10)
    )
    return root


def measured(hive, path, *flags, out="out.csv"):
    out = path.with_name(out)
    result = run("metrics", hive, "h_tdigest", "-m", "p50", "--points", path, "-o", out, *flags)
    assert result.exit_code == 0, result.output
    table = pd.read_csv(out) if out.suffix == ".csv" else pq.read_table(out).to_pydict()
    assert list(table["p50"]) == pytest.approx(Z)
    return table


@pytest.mark.parametrize("name", SPELLINGS)
def test_text_is_read_however_it_was_saved(hive, tmp_path, name):
    content = SPELLINGS[name]
    (path := tmp_path / "a.csv").write_bytes(
        content if type(content) is bytes else content.encode()
    )
    assert measured(hive, path)["lat"].tolist() == LAT


def test_columns_of_parquet_keep_their_types(hive, tmp_path):
    own = {"shot": [SHOT, None, -1], "good": [True, None, False], "dz": [-3.75, None, 0.1]}
    pq.write_table(pa.table(own | {"Latitude": LAT, "Longitude": LON}), tmp_path / "a.parquet")
    table = measured(hive, tmp_path / "a.parquet", out="out.parquet")
    assert {name: table[name] for name in own} == own


def test_an_index_that_repeats_repeats_no_rows(hive, tmp_path):
    times = pd.DatetimeIndex(["2020-08-21"] * 3, name="time_ns")
    points = geopandas.points_from_xy(LON, LAT, crs=4326)
    geopandas.GeoDataFrame({"z": Z}, times, geometry=points).to_parquet(tmp_path / "a.parquet")
    assert measured(hive, tmp_path / "a.parquet", out="out.parquet")["time_ns"] == list(times)
