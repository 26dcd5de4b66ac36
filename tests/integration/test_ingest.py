"""``leafcube ingest``, on ATL03 granules and on tables as people save them."""

import gzip

import h5py
import numpy as np
import pytest

import leafcube as lc
from tests.support import needs
from tests.writers.support import files, run, stored

ROWS = [(-8.125, 46.5, 1234.5), (-8.25, 46.75, -3.25), (7.0, 46.0, 987.654)]
PLAIN = "lon,lat,z\n-8.125,46.5,1234.5\n-8.25,46.75,-3.25\n7,46,987.654\n"
HEADER, *LINES = PLAIN.splitlines()
BODY = PLAIN.partition("\n")[2]
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


def ingest(tmp_path, content, *options):
    path = tmp_path / "points.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return run("ingest", path, "-o", tmp_path / "hive", "--orders", "0,2,4", *options)


def expected(rows, order=4):
    cells = {}
    for lon, lat, z, *weight in sorted(rows, key=lambda row: row[2]):
        pair = [float(np.float32(z)), *(weight or [1.0])]
        cells.setdefault(lc.morton.from_lonlat(lon, lat, order), []).append(pair)
    return cells


def with_column(first, values):
    return "".join(f"{a},{b}\n" for a, b in zip([first, *values], [HEADER, *LINES], strict=True))


SPELLINGS = {
    "plain": PLAIN,
    "windows": ("\ufeff" + PLAIN.replace("\n", "\r\n")),
    "old mac": PLAIN.replace("\n", "\r").rstrip(),
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-le"),
    "cp1252": with_column("région", "éàü").encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "semicolons and decimal commas": EUROPEAN,
    "quoted decimal commas": "".join(f'"{r}"\n' for r in EUROPEAN.replace(";", '","').split()),
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234"),
    "thousands commas": PLAIN.replace("1234.5", '"1,234.5"'),
    "pipes": PLAIN.replace(",", "|"),
    "aligned by spaces": "  " + PLAIN.replace(",", "   ").replace("\n", " \n  "),
    "spaces after commas": PLAIN.replace(",", ", "),
    "title rows": "Height z by lon and lat\nsep=,\nExported,2020,1\n\n" + PLAIN,
    "commented header": f"# survey\n# {PLAIN}# end\n",
    "blank rows": PLAIN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "units row": f"{HEADER}\ndeg,deg,m\n{BODY}",
    "rule": f"{HEADER}\n-,-,-\n{BODY}",
    "total row": with_column("id", "abc") + "Total,1.5,2.5,3.5\n",
    "joined files": f"{HEADER}\n{LINES[0]}\n{HEADER}\n{LINES[1]}\n{LINES[2]}\n",
    "names in words": f"Longitude (°), LATITUDE ,Elevation [m]\n{BODY}",
    "ATL03 names": f"lon_ph,lat_ph,h_ph\n{BODY}",
    "x and y": f"//X,Y,Z\n{BODY}",
    "x beside lon": with_column("x", [500_000] * 3),
    "unnamed index": with_column("", range(3)),
    "latitude first": "lat,lon,z\n" + "".join(f"{b},{a},{c}\n" for a, b, c in ROWS),
    "notes over lines": with_column("note", ['"a,\nb"', '"say ""c"""', "d"]),
    "minus signs": PLAIN.replace("-8.125", "\u22128.125").replace("-3.25", "(3.25)"),
    "exponents": PLAIN.replace("1234.5", "1.2345E+03"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    result = ingest(tmp_path, SPELLINGS[name])
    assert result.exit_code == 0, result.output
    assert stored(tmp_path / "hive") == expected(ROWS)
    assert "dropped" not in result.output


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (BODY.replace(",", " "), ["--lon", 1, "--lat", 2, "--z", 3]),
        (EUROPEAN.partition("\n")[2], ["--lon", 1, "--lat", 2, "--z", 3]),
        (PLAIN, ["--lon", 1, "--lat", 2, "--z", 3]),
        (f"Länge,Breite,Höhe\n{BODY}", ["--lon", "länge", "--lat", "Breite", "--z", "Höhe"]),
        (with_column("height", range(3)), ["--z", "z"]),
    ],
)
def test_columns_are_chosen_by_name_or_number(tmp_path, content, options):
    assert ingest(tmp_path, content, *options).exit_code == 0
    assert stored(tmp_path / "hive") == expected(ROWS)


@pytest.mark.parametrize(("mark", "height"), [(".", 1234), (",", 1.234)])
def test_an_ambiguous_number_needs_the_decimal_mark(tmp_path, mark, height):
    content = "lon;lat;z\n1.5;2.5;1,234\n"
    assert "line 2: '1,234' under 'z' could be 1.234 or 1234" in ingest(tmp_path, content).stderr
    assert ingest(tmp_path, content, "--decimal", mark).exit_code == 0
    assert stored(tmp_path / "hive") == expected([(1.5, 2.5, height)])


def test_weights_and_missing_values(tmp_path):
    content = "lon,lat,z,w\n1,2,3,0.5\n1,2,,1\nNaN,2,3,1\n1,2,#N/A,1\n1,n/a,3,1\n1,2,inf,1\n"
    result = ingest(tmp_path, content, "--weights", "w")
    assert "1 point of field h_tdigest in 1 leaf; 5 points dropped" in result.stdout
    assert stored(tmp_path / "hive") == expected([(1, 2, 3, 0.5)])


@pytest.mark.parametrize("mark", ".,")
def test_a_long_table_is_exact_and_its_lines_are_counted(tmp_path, mark):
    rows = np.random.default_rng(0).uniform(1, 2, (9000, 3)).tolist()
    lines = [";".join(map(repr, row)).replace(".", mark) + ";" for row in rows]
    lines[4095] += '"a note that runs\npast a block"'
    content = "lon;lat;z;note\n" + "\n".join(lines)
    assert "line 9003: 'x'" in ingest(tmp_path, content + "\n1;2;x;").stderr
    assert ingest(tmp_path, content, "--delta", 1e6).exit_code == 0
    assert stored(tmp_path / "hive") == expected(rows)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", [], "the file is empty"),
        (f"{HEADER}\n", [], "no points"),
        (BODY, [], "no line names columns"),
        ("lon,lat,depth\n1,2,3\n", [], "no column for the height among 'lon', 'lat', 'depth'"),
        (with_column("height", range(3)), [], "'height' (column 1) and 'z' (column 4) could each"),
        (PLAIN, ["--weights", "w"], "no column 'w'"),
        (PLAIN, ["--z", "lat"], "a column of its own"),
        (PLAIN + "1,5,2,5,3,5\n", [], "line 5: it has 6 fields, but the table 3; are decimal"),
        (PLAIN + "1,2", [], "line 5: it has 2 fields"),
        (PLAIN + "1,2,about 3\n", [], "line 5: 'about 3' under 'z' is not a number"),
        (PLAIN + "1,91,3\n", [], "line 5: '91' under 'lat' is beyond 90"),
        ("x,y,z\n500000,4000000,1\n", [], "projected"),
        ('lon,lat,z,n\n1.5,2,3,"a\n2.5,2,3,b\n', [], "line 2: a quote is opened and not closed"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], [], "points.csv"),
        (b"PK\x03\x04abc", [], "save its points as CSV"),
        (b"\x89HDF\r\n\x1a\nabc", [], "points.csv"),
        (PLAIN, ["--confidence", 3], "--confidence is for ATL03"),
    ],
)
def test_what_cannot_be_read_one_way_is_refused_by_name(tmp_path, content, options, message):
    result = ingest(tmp_path, content, *options)
    assert result.exit_code != 0
    assert message in result.stderr.splitlines()[-1]
    assert list(files(tmp_path)) == ["points.csv"]


@pytest.fixture
def granule(tmp_path):
    """Photon ``i`` has height ``i``; its confidence over land is ``i - 2``, in two beams."""
    with h5py.File(tmp_path / "granule.bin", "w") as file:
        for beam, lon in (("gt1l", 10), ("gt3r", 50)):
            heights = file.create_group(f"{beam}/heights")
            heights["lon_ph"], heights["lat_ph"] = np.full((2, 8), [[lon], [20.0]])
            heights["h_ph"] = np.array([*range(7), np.finfo("f4").max], "f4")
            flags = np.full((8, 5), -1, "i1")
            flags[:, 0], flags[0], flags[2, 1] = [-2, -1, 0, 1, 2, 3, 4, 4], -2, 4
            heights["signal_conf_ph"] = flags
        file.create_group("gt2l/geolocation")
    return tmp_path / "granule.bin"


@pytest.mark.parametrize(
    ("options", "longitudes", "heights"),
    [
        ([], [10, 50], [2, 4, 5, 6]),
        (["--confidence", 4], [10, 50], [2, 6]),
        (["--confidence", 0], [10, 50], [2, 3, 4, 5, 6]),
        (["--confidence", -2], [10, 50], range(7)),
        (["--surface", "land", "--beam", "gt3r"], [50], [4, 5, 6]),
    ],
)
def test_beams_and_confidence_choose_the_photons(granule, tmp_path, options, longitudes, heights):
    result = run("ingest", granule, "-o", tmp_path / "hive", "--orders", "0/2/4", *options)
    assert result.exit_code == 0, result.output
    assert stored(tmp_path / "hive") == expected([(x, 20, z) for x in longitudes for z in heights])


def test_granules_and_tables_go_in_together_but_none_twice(granule, tmp_path):
    assert "named twice" in ingest(tmp_path, PLAIN, granule, granule).stderr
    assert ingest(tmp_path, PLAIN, granule, "--confidence", 4).exit_code == 0
    photons = [(lon, 20, z) for lon in (10, 50) for z in (2, 6)]
    assert stored(tmp_path / "hive") == expected(ROWS + photons)


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        (["gt1l", "gt3r"], "as ATL03 granules have; it holds gt2l"),
        (["gt3r/heights/h_ph"], "/gt3r/heights has no array of numbers named h_ph"),
        (["gt1l/heights/signal_conf_ph"], "--confidence -2"),
    ],
)
def test_other_hdf5_files_are_refused_by_name(granule, tmp_path, lost, message):
    with h5py.File(granule, "r+") as file:
        for name in lost:
            del file[name]
    assert message in run("ingest", granule, "-o", tmp_path / "hive").stderr


@pytest.fixture(scope="module")
def sea_ice(tmp_path_factory):
    path, root = needs.data("hive", "real", "ATL03_gt1l.h5"), tmp_path_factory.mktemp("sea_ice")
    assert run("ingest", path, "-o", root, "--confidence", -2).exit_code == 0
    with h5py.File(path) as file:
        return root, *(file[f"gt1l/heights/{name}"][:] for name in ("lon_ph", "lat_ph", "h_ph"))


def test_real_photons_lie_in_morties_cells(sea_ice):
    root, lon, lat, z = sea_ice
    words = np.asarray(needs.peer("mortie").geo2mort(lat, lon, order=19), np.uint64)
    leaves = lc.open_hive(root).leaves()
    found = {w: d for leaf in leaves for w, d in lc.read_ragged(leaf.store, "h_tdigest")}
    assert (len(leaves), len(found)) == (3, 124)
    assert list(found) == np.unique(words).tolist()
    for word, digest in found.items():
        assert digest[:, 0].tolist() == np.sort(z[words == np.uint64(word)]).tolist()


def test_real_photons_read_the_same_in_moczarr(sea_ice):
    moczarr, root = needs.peer("moczarr"), str(sea_ice[0])
    for leaf in lc.open_hive(root).leaves():
        assert moczarr.verify_arrays(root, leaf.id)["match"]
        store = moczarr.open_leaf(root, leaf.id)
        theirs = moczarr.read_tensors(store, "19/h_tdigest", fit="degrade_resolution")
        ours = lc.read_tensors(leaf.store, "h_tdigest", fit="degrade_resolution")
        for one, other in zip(ours, theirs, strict=True):
            assert all(map(np.array_equal, one, other))


def test_real_photons_are_all_counted(sea_ice):
    root, _, _, z = sea_ice
    assert lc.open_hive(root).cube("h_tdigest").weight.sum() == z.size == 2909
