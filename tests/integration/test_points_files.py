"""``leafcube metrics --points`` reads every table that ``ingest`` does, and changes no column."""

import csv
import gzip
import zipfile

import geopandas
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest

import leafcube as lc
from tests.integration.test_ingest import BODY, ROWS, SPELLINGS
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


def test_columns_and_a_crs_are_named_as_for_ingest(hive, tmp_path):
    (tmp_path / "a.dat").write_text(BODY)
    assert measured(hive, tmp_path / "a.dat", "--lon", 1, "--lat", 2)["column 3"].tolist() == Z
    x, y = pyproj.Transformer.from_crs(4326, 3035, always_xy=True).transform(LON, LAT)
    pd.DataFrame({"Easting": x, "Northing": y}).to_csv(tmp_path / "b.csv", index=False)
    assert measured(hive, tmp_path / "b.csv", "--crs", "EPSG:3035")[
        "Easting"
    ].tolist() == pytest.approx(x)


def test_a_table_is_told_by_its_content(hive, tmp_path):
    (tmp_path / "plots").write_text(SPELLINGS["plain"])
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(SPELLINGS["plain"].encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("plots.csv", SPELLINGS["plain"])
    for name in ("plots", "a.csv.gz", "a.zip"):
        assert measured(hive, tmp_path / name)["z"].tolist() == Z


def test_cells_of_text_come_out_as_they_went_in(hive, tmp_path):
    cells = [
        [str(SHOT), "-3.75", "007", "NA"],
        ["", "1e-5", "1.50", "x" * 70_000],
        ["1", "+2", "", "São"],
    ]
    lines = [",".join([*row, str(x), str(y)]) for row, x, y in zip(cells, LON, LAT, strict=True)]
    (tmp_path / "a.csv").write_text("\n".join(["#,dz,plot,plot,lon,lat", *lines]), "cp1252")
    measured(hive, tmp_path / "a.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        assert [row[:4] for row in csv.reader(file)] == [["#", "dz", "plot", "plot 4"], *cells]


def test_columns_of_parquet_keep_their_types(hive, tmp_path):
    own = {"shot": [SHOT, None, -1], "good": [True, None, False], "dz": [-3.75, None, 0.1]}
    pq.write_table(pa.table(own | {"Latitude": LAT, "Longitude": LON}), tmp_path / "a.parquet")
    table = measured(hive, tmp_path / "a.parquet", out="out.parquet")
    assert {name: table[name] for name in own} == own


def test_a_point_without_a_position_keeps_its_row(hive, tmp_path):
    (path := tmp_path / "a.csv").write_text("id,lon,lat\na,-9999,-9999\nb,,\nc,7,46\n")
    run("metrics", hive, "h_tdigest", "-m", "p50", "--points", path, "-o", tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv", index_col="id")
    assert table["p50"].isna().to_dict() == {"a": True, "b": True, "c": False}


def test_each_time_of_a_point_has_its_columns(tmp_path):
    days = pd.to_datetime(["2020-01-01", "2021-01-01", "2021-01-01"]).to_numpy()
    lc.write_hive(
        tmp_path / "hive", [1, 1, 2], [5] * 3, [10, 20, 30], times=days, orders=(6, 8, 10)
    )
    (path := tmp_path / "a.csv").write_text("id,lon,lat\nb,2,5\na,1,5\n")
    out = tmp_path / "out.csv"
    run("metrics", tmp_path / "hive", "-m", "p50", "--by", "year", "--points", path, "-o", out)
    assert pd.read_csv(out)[["id", "p50"]].to_numpy().tolist() == [["b", 30], ["a", 10], ["a", 20]]


def test_an_index_that_repeats_repeats_no_rows(hive, tmp_path):
    times = pd.DatetimeIndex(["2020-08-21"] * 3, name="time_ns")
    points = geopandas.points_from_xy(LON, LAT, crs=4326)
    geopandas.GeoDataFrame({"z": Z}, times, geometry=points).to_parquet(tmp_path / "a.parquet")
    assert measured(hive, tmp_path / "a.parquet", out="out.parquet")["time_ns"] == list(times)
