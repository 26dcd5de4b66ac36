"""Parquet, projected tables, times, and rows that are easily misread."""

import csv
import io

import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from leafcube.cli.ingest import command
from leafcube.readers.points import rows, table
from tests.readers.points.support import COARSE, array_attributes, digests, heights
from tests.writers.support import run

LON, LAT, Z = [-81.25, -80.5, -80.75], [37.5, 37.25, 36.5], [1234.5, 12.25, 987.625]
X, Y = pyproj.Transformer.from_crs(4326, 26917, always_xy=True).transform(LON, LAT)
EXPECTED = {lc.morton.from_lonlat(x, y, 16): [[z, 1]] for x, y, z in zip(LON, LAT, Z, strict=True)}


def cells(path, **options):
    lc.ingest(path, root := {}, orders=(12, 14, 16), **options)
    return {word: found.tolist() for word, found in digests(root).items()}


def text(tmp_path, content, name="a.csv"):
    (tmp_path / name).write_bytes(content.encode())
    return tmp_path / name


def frame(*axes, crs=4326, **columns):
    return geopandas.GeoDataFrame(columns, geometry=shapely.points(*axes), crs=crs)


PARQUETS = {
    "plain": (pd.DataFrame({"Latitude": LAT, "h_ph": Z, "lon": LON}), {}, {}),
    "text": (pd.DataFrame({"lon": LON, "lat": LAT, "z": ["1,234.5", "12.25", "987.625"]}), {}, {}),
    "projected": (pd.DataFrame({"x": X, "y": Y, "z": Z, "lon": 0}), {}, {"crs": 26917}),
    "flat points": (frame(LON, LAT, height=Z), {}, {}),
    "points with z": (frame(X, Y, Z, crs=26917), {}, {}),
    "z twice": (frame(LON, LAT, Z, z=Z), {}, {}),
    "z chosen": (frame(LON, LAT, Z, height=[1, 2, 3]), {}, {"z": "geometry"}),
    "geoarrow": (frame(X, Y, Z, crs=26917), {"geometry_encoding": "geoarrow"}, {}),
    "a wrong crs": (frame(X, Y, Z, crs=32633), {}, {"crs": "EPSG:26917"}),
    "columns chosen": (frame(X, Y, crs=26917, a=LON, b=LAT, z=Z), {}, {"lon": "a", "lat": 2}),
}


@pytest.mark.parametrize("name", PARQUETS)
def test_parquet_reads_the_same_however_it_holds_its_points(tmp_path, name):
    data, saving, options = PARQUETS[name]
    data.to_parquet(tmp_path / "a.bin", **saving)
    assert cells(tmp_path / "a.bin", **options) == EXPECTED


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (frame(LON, LAT, Z, height=[1, 2, 3]), "could each be the height"),
        (frame(LON, LAT, depth=Z), "no column for the height among 'depth'"),
        (frame(X, Y, Z, crs=26917).buffer(1).to_frame("geometry"), "row 1: a Polygon"),
        (frame(X, Y, Z, crs=None), "row 1: .* crs="),
        (
            pd.DataFrame({"lon": LON, "lat": LAT, "z": ["1", "tall", "3"]}),
            "row 2: 'tall' under 'z'",
        ),
    ],
)
def test_parquet_that_cannot_be_read_one_way_is_refused(tmp_path, data, message):
    data.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=f"a.parquet: .*{message}"):
        cells(tmp_path / "a.parquet")


def test_damaged_parquet_is_a_format_error(tmp_path):
    PARQUETS["plain"][0].to_parquet(path := tmp_path / "a.parquet")
    path.write_bytes(b"PAR1" + b"\xff" * 8 + path.read_bytes()[12:])
    with pytest.raises(lc.FormatError, match=r"a\.parquet: it is damaged"):
        cells(path)


def test_geoparquet_gives_its_unit_datum_times_and_gaps(tmp_path):
    data = frame(X, Y, [100, 200, 300], crs="EPSG:26917+6360")
    data.index = pd.to_datetime(["2019-12-31T23:00-02:00"] * 3).rename("time")
    data.iloc[1:, 0] = [None, shapely.Point()]
    data.to_parquet(tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="dropped 2"):
        done = lc.ingest(tmp_path / "a.parquet", root := {}, orders=COARSE, schedule="yearly")
    assert done.windows == ("2020",)
    assert [r[0, 0] for r in digests(root, window="2020").values()] == [np.float32(120_000 / 3937)]
    assert array_attributes(root)["vertical_datum"] == "NAVD88"


@pytest.mark.parametrize(
    "spell", ["{:.3f}".format, "{:,.2f}".format, lambda v: f"{v:_.2f}".translate({46: 44, 95: 46})]
)
def test_projected_rows_land_where_pyproj_puts_them(tmp_path, spell):
    lines = [f"{spell(y)};{spell(x)};{z:e}" for x, y, z in zip(X, Y, Z, strict=True)]
    path = text(tmp_path, "\n".join(["Northing;Easting;Z", *lines]))
    assert cells(path, crs="EPSG:26917") == EXPECTED
    with pytest.raises(ValueError, match="crs="):
        cells(path)


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_latitude_a_rounding_error_past_the_pole_is_on_it(tmp_path, form):
    data = pd.DataFrame({"lon": [0], "lat": -90.00000000000003, "z": 2835})
    getattr(data, f"to_{form}")(tmp_path / "pole")
    assert heights(tmp_path / "pole") == [2835]


def test_degrees_are_not_taken_for_metres(tmp_path):
    with pytest.raises(ValueError, match="'lon' holds degrees"):
        heights(text(tmp_path, "lon,lat,z\n1,2,3\n"), crs=26917)


def test_the_unit_of_heights_is_never_guessed_in_silence(tmp_path):
    row = "\n636000,849000,100\n"
    with pytest.warns(UserWarning, match="taken as feet"):
        assert heights(text(tmp_path, "x,y,z" + row), crs=2994) == [np.float32(30.48)]
    assert heights(text(tmp_path, "x,y,z (m)" + row), crs=2994) == [100]
    assert heights(text(tmp_path, "x,y,z" + row), crs=2994, z_unit="cm") == [1]


SPELLED_UNITS = {
    0.3048: "height (ft)|z_ft|Elevation [Feet]|ElevFt|ELEVFT|height in feet|elev (ft.)|z (')"
    "|Elevation (feet above MSL)|elev_ft_NAVD88|h (NAVD 88; ft)|z\n°,°,feet|altitude (pieds)",
    1200
    / 3937: "z (US survey feet)|z_usft|z (sft)|h_ftUS|Elev [ft (US)]|height (U.S. ft)|z\n,,us-ft",
    0.01: "height_cm|Height (centimetres)|HeightCm|Height / cm|z (Zentimeter)",
    0.001: "z_mm|z [millimeters]",
    1000: "alt (km)|altitude_km",
    0.0254: "height (in)|height_inches",
    1.8288: "z (fathoms)",
    1: "z|elev (30 m)|height_m|Elevation (m a.s.l.)|height in m|elev (NAVD88)",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metres", SPELLED_UNITS)
def test_heights_are_converted_from_the_unit_that_their_column_names(tmp_path, metres):
    for name in SPELLED_UNITS[metres].split("|"):
        found = heights(text(tmp_path, f"lon,lat,{name}\n1,2,5\n"))
        assert found == [np.float32(5 * metres)], name
    name = SPELLED_UNITS[metres].partition("|")[0]
    pd.DataFrame({"lon": [1], "lat": 2, name: 5}).to_parquet(tmp_path / "a.parquet")
    assert heights(tmp_path / "a.parquet") == found
    assert heights(tmp_path / "a.parquet", z_unit="m") == [5]


def test_a_word_that_may_be_no_unit_is_not_guessed_at(tmp_path):
    path = text(tmp_path, "lon,lat,dem_1km,dem_1_km,z_in,h (ft or m),z (100 ft)\n1,2,3,4,5,6,7\n")
    assert heights(path, z="dem_1km") == [3]
    for name in ("dem_1_km", "z_in", "h (ft or m)", "z (100 ft)"):
        with pytest.raises(ValueError, match="is unclear.*z_unit="):
            heights(path, z=name)
    with pytest.raises(ValueError, match="no column for the height"):
        heights(text(tmp_path, "lon,lat,elev_ft_sd\n1,2,3\n"))


@pytest.mark.parametrize(("unit", "metres"), [("km", 1000), ("ft", 0.3048)])
def test_positions_are_converted_from_the_unit_that_their_columns_name(tmp_path, unit, metres):
    data = {f"x ({unit})": np.divide(X, metres), f"y ({unit})": np.divide(Y, metres), "z_m": Z}
    pd.DataFrame(data).to_csv(tmp_path / "a.csv")
    assert cells(tmp_path / "a.csv", crs=26917) == EXPECTED


def test_positions_far_from_their_crs_are_refused_until_confirmed(tmp_path):
    frame(np.add(X, 2e6), Y, Z, crs=26917).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(lc.FormatError, match="far from where .* crs="):
        heights(tmp_path / "a.parquet")
    assert heights(tmp_path / "a.parquet", crs=26917) == sorted(Z)
    path = text(tmp_path, f"x,y,z\n{Y[0]},{X[0]},1\n")
    with pytest.raises(ValueError, match="unless they are exchanged"):
        heights(path, crs=26917)
    assert cells(path, crs=26917, lon="y", lat="x").keys() < EXPECTED.keys()


@pytest.mark.parametrize("other", ["Oak", '"Oak, old"'])
@pytest.mark.parametrize("label", ["Sum", "Total"])
@pytest.mark.parametrize("sums", ["", "Total,,,6\n", "Sum,300,120,6\n# end\n"])
def test_a_site_named_sum_is_a_site(tmp_path, other, label, sums):
    content = f"site,lon,lat,z\n{other},99,40,1\n{label},100,40,2\nAsh,101,40,3\n{sums}"
    assert heights(text(tmp_path, content)) == [1, 2, 3]


@pytest.mark.filterwarnings("error")
def test_a_last_row_that_could_be_a_total_is_judged_or_refused(tmp_path):
    content = "site,lon,lat,z\nOak,1,2,1\nAsh,2,3,2\n"
    assert heights(text(tmp_path, content + "Sum,3,5,3\n")) == [1, 2]
    with pytest.warns(UserWarning, match="line 4: 'Sum' holds no sums"):
        assert heights(text(tmp_path, content + "Sum,2,2,7\n")) == [1, 2, 7]
    with pytest.raises(lc.FormatError, match="line 4: 'Total' could be a site or a summary"):
        heights(text(tmp_path, content + "Total,1.5,2.5,3\n"))
    with pytest.raises(lc.FormatError, match="line 4: the cell under 'z' is not a number"):
        heights(text(tmp_path, content + "Sum,2,2,tall\nElm,1,1,4\n"))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.text('a "#,;\né\0', max_size=6), st.floats(-900, 900)), min_size=1, max_size=12
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([16, 2**22]),
)
def test_what_the_csv_module_writes_is_read_and_a_bad_line_is_named(
    tmp_path_factory, records, separator, quoting, block
):
    folder, saved = tmp_path_factory.mktemp("rows"), io.StringIO()
    writer = csv.writer(saved, delimiter=separator, quoting=quoting)
    writer.writerows([("note", "lon", "lat", "z"), *((note, 1.5, 2.5, z) for note, z in records)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "BLOCK_CHARACTERS", block)
        patch.setattr(table, "HEAD_LINES", 2)
        found = heights(text(folder, saved.getvalue()))
        assert found == sorted(np.float32(z) for _, z in records)
        line = saved.getvalue().count("\n") + 1
        writer.writerow(["a", 1.5, 2.5])
        with pytest.raises(lc.FormatError, match=f"line {line}: it has 3 fields"):
            heights(text(folder, saved.getvalue()))


@pytest.mark.parametrize("cell", ["3\0" + "4", "True", "1_0"])
def test_what_only_looks_like_a_number_is_refused(tmp_path, cell):
    with pytest.raises(lc.FormatError, match="line 2: .* is not a number"):
        heights(text(tmp_path, f"lon,lat,z\n1,2,{cell}\n"))


@pytest.mark.parametrize(
    ("column", "cells", "options"),
    [
        ("date", ["2019-12-31", "2020/01/01"], {}),
        ("Time (UTC)", ["2020-01-01T01:00+02:00", "2020-06-01 12:00:00.5"], {}),
        ("delta_time", [63_071_999.5, 63_072_000], {}),
        ("flown", [2019, 2020], {"time": "flown"}),
    ],
)
def test_times_come_from_a_column(tmp_path, column, cells, options):
    path = text(tmp_path, f"lon,lat,z,{column}\n1,2,3,{cells[0]}\n1,2,4,{cells[1]}\n")
    done = lc.ingest(path, root := {}, orders=COARSE, schedule="yearly", **options)
    assert done.windows == ("2019", "2020")
    assert [found.tolist() for found in digests(root, window="2020").values()] == [[[4, 1]]]


@pytest.mark.parametrize("first", ["2020-01-02", "01/02/2020"])
@pytest.mark.filterwarnings("ignore:.*time")
def test_an_ambiguous_date_is_refused_only_where_it_is_needed(tmp_path, first):
    path = text(tmp_path, f"lon,lat,z,date\n1,2,3,{first}\n1,2,4,03/04/2020\n")
    assert heights(path) == [3, 4]
    with pytest.raises(ValueError, match="under 'date' is not a date such as"):
        heights(path, schedule="monthly")


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ([], [-5, 0, 7]),
        (["--nodata", 0, "--nodata", -5], [7]),
        (["--nodata", "none"], [-9999, -5, 0, 7]),
    ],
)
def test_fill_values_are_dropped_and_counted(tmp_path, flags, kept):
    path = text(tmp_path, "lon,lat,z\n" + "".join(f"1,2,{z}\n" for z in (7, 0, -5, -9999)))
    result = run("ingest", path, "-o", tmp_path / "hive", "--orders", "0,2,4", *flags)
    assert f"{len(kept)} point" in result.stdout
    assert [found[:, 0].tolist() for found in digests(tmp_path / "hive").values()] == [kept]


def test_each_file_counts_once_and_a_bad_one_changes_nothing(tmp_path):
    a, b, bad = (text(tmp_path, f"lon,lat,z\n1,2,{z}\n", f"{z}.csv") for z in (3, 4, "x"))
    lc.ingest(a, root := {}, orders=COARSE)
    before = dict(root)
    with pytest.raises(lc.FormatError, match=r"x\.csv: line 2"):
        lc.ingest([b, bad], root, orders=COARSE, if_exists="append")
    assert root == before
    run("ingest", a, "-o", tmp_path / "hive", "--orders", "0,2,4")
    result = run(
        "ingest", a, b, "-o", tmp_path / "hive", "--orders", "0,2,4", "--if-exists", "append"
    )
    assert result.exit_code == 0
    assert [found.tolist() for found in digests(tmp_path / "hive").values()] == [[[3, 1], [4, 1]]]


def test_no_flag_keeps_only_its_last_value(tmp_path):
    path = text(tmp_path, "lon,lat,z\n1,2,3\n")
    singles = [p.opts[-1] for p in command.params[1:] if not (p.multiple or p.is_flag)]
    assert {"--field", "--confidence", "--endpoint-url"} < set(singles)
    for flag in singles:
        result = run("ingest", path, flag, "1", f"{flag}=2")
        assert f"{flag} takes one value, and is given both 1 and 2" in result.stderr
    twice = ["--storage-option", "key=a", "--storage-option", "key=b"]
    assert "sets key twice" in run("ingest", path, "-o", tmp_path / "hive", *twice).stderr
    assert run("ingest", path, "-o", tmp_path / "hive", "--z", "z", "--z", "z").exit_code == 0
