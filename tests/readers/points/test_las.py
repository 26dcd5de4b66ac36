"""LAS and LAZ, in any CRS and unit."""

import datetime
import itertools
import multiprocessing
import struct
import zipfile

import laspy
import numpy as np
import pyproj
import pytest
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct

import leafcube as lc
from leafcube.readers.points import las
from tests.readers.points.support import (
    COARSE,
    array_attributes,
    digests,
    heights,
    stored_weights,
    weight_by_cell,
)
from tests.support import needs

US_FOOT = 1200 / 3937
X, Y = 500_000.0, 4_100_000.0


def cloud(path, crs=26917, keys=None, point_format=6, z=range(6), x=X, y=Y, edit=None, **columns):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.global_encoding.gps_time_type = [x, y, 0], "gps_time" in columns
    if crs:
        header.add_crs(pyproj.CRS(crs))
    if keys:
        header.vlrs.append(record := GeoKeyDirectoryVlr())
        record.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in keys.items()]
        record.geo_keys_header.number_of_keys = len(keys)
    if edit:
        edit(header)
    data = laspy.LasData(header)
    data.x, data.y, data.z = np.full(len(z), x), np.full(len(z), y), np.array(z, float)
    for name, values in columns.items():
        data[name] = values
    data.write(path)
    return path


@pytest.mark.parametrize(("name", "point_format"), [("a.las", 1), ("a.laz", 1), ("a.laz", 6)])
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [0, 1, 5]),
        ({"classes": "ground"}, [1]),
        ({"classes": ["vegetation,2", 7]}, [1, 2, 5]),
        ({"keep_flagged": True}, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_noise_and_withheld_points_go(tmp_path, monkeypatch, name, point_format, options, kept):
    monkeypatch.setattr(las, "BATCH_POINTS", 4)
    flags = {"classification": [1, 2, 7, 18, 2, 5], "withheld": [0, 0, 0, 0, 1, 0]}
    assert heights(cloud(tmp_path / name, point_format=point_format, **flags), **options) == kept


@pytest.mark.parametrize(
    ("file", "options", "across", "up", "datum"),
    [
        ({"crs": "EPSG:26917+6360"}, {}, 1, US_FOOT, "NAVD88"),
        ({"crs": None}, {"crs": "EPSG:26917+3855"}, 1, 1, "EGM2008"),
        ({"crs": "EPSG:2903+6360"}, {"crs": 26917}, 1, US_FOOT, "NAVD88"),
        ({}, {"z_unit": "ft", "vertical_datum": "ellipsoid"}, 1, 0.3048, "WGS84 ellipsoid"),
        ({"crs": None, "keys": {3072: 26917, 3076: 9002}}, {}, 0.3048, 0.3048, None),
        ({"crs": None, "keys": {3072: 26917, 4096: 5703, 4099: 9003}}, {}, 1, US_FOOT, "NAVD88"),
        ({"crs": None, "keys": {3072: 26917, 4096: 5030}}, {}, 1, 1, "WGS84 ellipsoid"),
        ({"keys": {3072: 32633}}, {}, 1, 1, None),
    ],
)
def test_the_crs_units_and_datum_are_honoured(tmp_path, file, options, across, up, datum):
    path = cloud(tmp_path / "a.las", z=[100, -9999], x=X / across, y=Y / across, **file)
    with pytest.warns(UserWarning, match="fill"):
        lc.ingest(path, root := {}, orders=(14, 16, 18), **options)
    place = pyproj.Transformer.from_crs(26917, 4326, always_xy=True).transform(X, Y)
    assert {w: rows.tolist() for w, rows in digests(root).items()} == {
        lc.morton.from_lonlat(*place, 18): [[np.float32(100 * up), 1]]
    }
    assert array_attributes(root).get("vertical_datum") == datum


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ({"crs": None}, "names no CRS"),
        ({"crs": None, "keys": {1024: 1, 2048: 4269, 3072: 32767}}, "no known code"),
        ({"crs": 4326}, "is no place"),
    ],
)
def test_a_missing_or_impossible_crs_asks_for_one(tmp_path, file, message):
    with pytest.raises(lc.FormatError, match=f"a.las: .*{message}.*crs="):
        heights(cloud(tmp_path / "a.las", **file))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("point_format", [1, 6])
def test_points_far_from_their_crs_are_refused_until_it_is_confirmed(tmp_path, point_format):
    crs = pyproj.CRS(26917).to_wkt("WKT1_GDAL")
    path = cloud(tmp_path / "a.las", crs, point_format=point_format, z=[1, 2], X=[0, 150_000_000])
    with pytest.raises(lc.FormatError, match=r"\(2000000.0, .* far from where .* with crs="):
        heights(path)
    assert heights(path, crs=26917) == [1, 2]


def test_datums_that_differ_are_not_mixed(tmp_path):
    paths = [cloud(tmp_path / f"{code}.las", f"EPSG:26917+{code}") for code in (5703, 3855)]
    with pytest.raises(ValueError, match="3855.las: converting heights .* needs PROJ.s grid"):
        heights(paths)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("size", [20, -30, -45])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, size):
    path = cloud(tmp_path / name)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(lc.FormatError, match=f"{name}: .*damaged"):
        heights(path)


def test_no_damage_to_laz_ends_the_process(tmp_path):
    """The decoder panics on some of these, and for others would ask for 100 GB."""
    path = cloud(tmp_path / "a.laz", point_format=1, z=range(50))
    sound, refused = path.read_bytes(), 0
    settings = sound.index(b"laszip encoded") + 52
    table = int.from_bytes(sound[int.from_bytes(sound[96:100], "little") :][:8], "little")
    places = [settings + at for at in (0, 13, 15, 32, 34, 36, 37)] + [table + 7, table + 8]
    for at, value in itertools.product(places, (0, 255)):
        path.write_bytes(sound[:at] + bytes([value]) + sound[at + 1 :])
        try:
            assert heights(path) == list(range(50))
        except lc.FormatError:
            refused += 1
    assert refused > 5


@pytest.mark.parametrize(("point_format", "has_table"), [(6, True), (7, False), (10, True)])
def test_a_damaged_layer_is_refused_before_it_is_decoded(tmp_path, point_format, has_table):
    """The decoder would fill 4 GB of memory for it."""
    z, extra = np.arange(50_010) % 7, laspy.ExtraBytesParams("age", "u2")
    path = cloud(
        tmp_path / "a.laz", point_format=point_format, z=z, edit=lambda h: h.add_extra_dim(extra)
    )
    data = bytearray(path.read_bytes())
    start = int.from_bytes(data[96:100], "little")
    assert lc.ingest(path, {}, orders=COARSE).points == z.size
    if not has_table:
        del data[int.from_bytes(data[start : start + 8], "little") :]
    # The second chunk begins with its first point and its count of 10.
    second = data.index(struct.pack("<3i", 0, 0, 100 * z[50_000]), start + 8)
    first_length = second + int.from_bytes(data[105:107], "little") + 4
    assert data[first_length - 4] == 10
    data[first_length + 3] = 255
    path.write_bytes(data)
    with pytest.raises(lc.FormatError, match=f"a.laz: .*damaged, in the chunk at byte {second:,}"):
        heights(path)


def test_a_decoder_that_panics_gives_a_format_error(tmp_path, monkeypatch):
    def panic(*_):
        raise type("PanicException", (BaseException,), {})("index out of bounds")

    monkeypatch.setattr(laspy.LasReader, "read_points", panic)
    with pytest.raises(lc.FormatError, match=r"a\.laz: .*damaged.*index out of bounds"):
        heights(cloud(tmp_path / "a.laz"))


def test_gps_time_is_utc_and_a_week_needs_a_date(tmp_path):
    new_year = 1_198_800_018 - 1e9
    dated = cloud(tmp_path / "a.las", z=[1, 2], gps_time=[new_year - 0.5, new_year])
    assert lc.ingest(dated, {}, orders=COARSE, schedule="monthly").windows == ("201712", "201801")
    undated = cloud(tmp_path / "b.las")
    with pytest.raises(ValueError, match=r"b\.las: its points have no dates.*date="):
        heights(undated, schedule="yearly")
    done = lc.ingest(undated, {}, orders=COARSE, schedule="yearly", date="2010-06-01")
    assert done.windows == ("2010",)


def unset_bit(header):
    header.global_encoding.gps_time_type = 0


def offset_of_1400(header):
    header.version = laspy.header.Version(1, 5)
    header.global_encoding.gps_time_offset, header.gps_time_offset = True, 1400


def made_in_2010(header):
    header.global_encoding.gps_time_type, header.creation_date = 0, datetime.date(2010, 5, 25)


def days(path):
    return lc.ingest(path, {}, orders=COARSE, schedule="daily").windows


@pytest.mark.parametrize(
    ("edit", "offset", "day"),
    [
        (None, 1e9, "2020-08-21"),
        (unset_bit, 1e9, "2020-08-21"),
        (unset_bit, 1e9, "2009-03-01"),
        (offset_of_1400, 1.4e9, "2025-01-31"),
        (offset_of_1400, 1.4e9, "2024-05-18"),
    ],
)
def test_gps_times_give_the_day_of_the_survey(tmp_path, edit, offset, day):
    noon = (np.datetime64(f"{day}T12:00:00") - np.datetime64("1980-01-06")).astype(float)
    path = cloud(tmp_path / "a.las", z=[1], gps_time=[noon - offset], edit=edit)
    assert days(path) == (day.replace("-", ""),)


@pytest.mark.parametrize(
    ("edit", "seconds"), [(None, 345_600), (unset_bit, 1.282e9), (made_in_2010, 8e6)]
)
def test_gps_times_that_name_no_day_give_none(tmp_path, edit, seconds):
    path = cloud(tmp_path / "a.las", z=[1], gps_time=[seconds], edit=edit)
    assert "no times, as" in lc.ingest(path, {}, orders=COARSE).notes[0]
    with pytest.raises(ValueError, match="no dates"):
        days(path)


@pytest.mark.parametrize("seconds", [1_282_008_000, -9e8])
def test_an_impossible_gps_time_is_refused(tmp_path, seconds):
    path = cloud(tmp_path / "a.las", z=[1], gps_time=[seconds])
    with pytest.raises(lc.FormatError, match="no possible date.*times=False"):
        heights(path)
    assert heights(path, times=False) == [1]


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_overlap_is_a_flag_or_a_class(tmp_path, name):
    path = cloud(tmp_path / name, z=range(3), classification=[2, 2, 12], overlap=[0, 1, 0])
    assert heights(path, classes="overlap") == [1, 2]
    assert heights(path, classes="ground") == [0, 1]


def spelled(keys):
    """Return what gives a header GeoTIFF keys, among which floats are parameters."""
    numbers = [value for value in keys.values() if isinstance(value, float)]
    directory = struct.pack("<4H", 1, 1, 0, len(keys) + 1)
    for key, value in keys.items():
        place = (34736, 1, numbers.index(value)) if isinstance(value, float) else (0, 1, value)
        directory += struct.pack("<4H", key, *place)
    records = {34735: directory + bytes(8), 34736: np.array(numbers).tobytes()}
    return lambda header: header.vlrs.extend(
        laspy.VLR("LASF_Projection", number, "", data) for number, data in records.items()
    )


def under_liblas(header):
    wkt = pyproj.CRS(26917).to_wkt("WKT1_GDAL")
    header.vlrs.append(laspy.VLR("liblas", 2112, "", wkt.encode() + b"\0"))


OWN = {1024: 1, 2048: 4269, 3072: 32767, 3074: 32767, 3076: 9001}
UTM_17 = {3075: 1, 3080: -81.0, 3081: 0.0, 3082: 5e5, 3083: 0.0, 3092: 0.9996}
OREGON = {3075: 8, 3076: 9002, 3078: 43.0, 3079: 45.5, 3084: -120.5, 3085: 41.75}
ALBERS = {3075: 11, 3078: 29.5, 3079: 45.5, 3080: -96.0, 3081: 23.0, 3082: 0.0, 3083: 0.0}


@pytest.mark.parametrize(
    ("edit", "crs", "place", "up"),
    [
        (under_liblas, 26917, (-81.2, 37), 1),
        (spelled(OWN | UTM_17), 26917, (-81.2, 37), 1),
        (spelled(OWN | {3074: 16017}), 26917, (-81.2, 37), 1),
        (spelled(OWN | UTM_17 | {2048: 32767, 2050: 6269}), 26917, (-81.2, 37), 1),
        (spelled(OWN | OREGON | {3086: 1312335.958, 3087: 0.0}), 2992, (-123.1, 44.1), 0.3048),
        (spelled(OWN | ALBERS), 5070, (-100, 40), 1),
    ],
)
def test_a_crs_without_a_code_is_read(tmp_path, edit, crs, place, up):
    x, y = pyproj.Transformer.from_crs(4269, crs, always_xy=True).transform(*place)
    path = cloud(tmp_path / "a.las", None, point_format=1, z=[100], x=x, y=y, edit=edit)
    lc.ingest(path, root := {}, orders=(13, 15, 17))
    found = {word: rows.tolist() for word, rows in digests(root).items()}
    assert found == {lc.morton.from_lonlat(*place, 17): [[np.float32(100 * up), 1]]}


@pytest.mark.parametrize("lost", [2048, 3076, 3080])
def test_keys_that_leave_something_to_guess_are_refused(tmp_path, lost):
    keys = {key: value for key, value in (OWN | UTM_17).items() if key != lost}
    with pytest.raises(lc.FormatError, match="crs="):
        heights(cloud(tmp_path / "a.las", None, point_format=1, edit=spelled(keys)))


def test_real_keys_place_a_cloud_where_its_wkt_does(tmp_path):
    data = laspy.read(needs.data("lidar", "las", "autzen_trim.laz"))
    data.points = data.points[::100].copy()
    data.write(tmp_path / "both.las")
    data.vlrs = [record for record in data.vlrs if record.record_id != 2112]
    data.write(tmp_path / "keys.las")
    for name, root in (roots := {"both.las": {}, "keys.las": {}}).items():
        lc.ingest(tmp_path / name, root, orders=(9, 12, 15))
    assert stored_weights(roots["both.las"]) == stored_weights(roots["keys.las"])


def test_laz_is_read_in_a_process_forked_after_use(tmp_path):
    path = cloud(tmp_path / "a.laz", point_format=1, z=range(3))
    assert heights(path) == [0, 1, 2]
    with multiprocessing.get_context("fork").Pool(1) as workers:
        assert workers.apply_async(heights, [path]).get(300) == [0, 1, 2]


def test_tiles_are_read_from_an_archive_or_a_pattern(tmp_path):
    with zipfile.ZipFile(tmp_path / "tiles.zip", "w") as archive:
        for i in range(2):
            archive.write(cloud(tmp_path / f"{i}.laz", z=[i]), f"survey {i}/tile.laz")
        archive.writestr("README.txt", "Two tiles.")
    assert heights(tmp_path / "tiles.zip") == heights(str(tmp_path / "*.laz")) == [0, 1]


@pytest.mark.parametrize(
    ("name", "crs", "up", "datum", "place"),
    [
        ("mvk-thin.las", 2255, US_FOOT, "NAVD88", (-91.1, 33.0)),
        ("4_6_crop.las", 2903, US_FOOT, "NAVD88", (-106.3, 35.0)),
        ("autzen-bmx-2010.las", 2991, US_FOOT, "NAVD88", (-123.1, 44.1)),
        ("autzen_trim.laz", 2994, 0.3048, None, (-123.1, 44.1)),
        ("file_with_both_wkt_and_geotiff_vlrs.las", 6880, US_FOOT, None, (-97.1, 41.5)),
        ("Megaplot.laz", 26917, 1, None, (-78.6, 45.3)),
        ("Topography.laz", 2949, 1, None, (-70.9, 47.6)),
        pytest.param("bcts_1.laz", 3005, 1, "CGVD28", (-127.6, 50.7), marks=pytest.mark.exhaustive),
    ],
)
def test_real_clouds_land_in_their_place_in_metres(name, crs, up, datum, place):
    path = needs.data("lidar", "las", name)
    done, data = lc.ingest(path, root := {}, orders=(9, 12, 15)), laspy.read(path)
    x, y, z = data.xyz[data.classification != 7].T
    lon, lat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)
    assert (lon.mean(), lat.mean()) == pytest.approx(place, abs=0.06)
    ours, theirs = stored_weights(root), weight_by_cell(lon, lat, 15)
    assert sum(ours.values()) == done.points == z.size
    # Two spellings of one CRS may differ by a datum shift of a metre or two.
    assert sum(abs(ours.get(word, 0) - count) for word, count in theirs.items()) < 0.03 * z.size
    rows = np.concatenate(list(digests(root).values()), dtype=float)
    assert np.average(rows[:, 0], weights=rows[:, 1]) == pytest.approx(z.mean() * up, rel=5e-7)
    assert array_attributes(root).get("vertical_datum") == datum
