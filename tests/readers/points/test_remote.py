"""Inputs that are URLs, open files and earthaccess's results, from servers on loopback."""

import gzip
import io
import os
import re
import signal
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import fsspec
import h5py
import numpy as np
import pytest

import leafcube as lc
from leafcube.readers.points import chunks, locations
from tests.readers.points import tracks
from tests.readers.points.support import digests
from tests.support import needs
from tests.support.webserver import LoopbackServer, QuietHandler, WebServer

SMALL = (7, 9, 15)
BOX = (9.9, 45.2, 10.2, 45.21)
TOKEN, SIGNATURE = "dummy-token-123", "dummy-signature-456"


def cells(paths, **options):
    done = lc.ingest(paths, root := {}, **{"orders": SMALL} | options)
    return {word: rows.tobytes() for word, rows in digests(root, done.field).items()}


@pytest.fixture(scope="module")
def granule(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    return tracks.save_chunked(folder / "a.h5", tracks.atl03(metres=60_000), 400)


@pytest.fixture(scope="module")
def wanted(granule):
    return cells(granule, bbox=BOX)


@pytest.fixture
def server(granule):
    with WebServer(granule.parent, lists=True) as serving:
        yield serving


def test_an_area_takes_a_small_part_of_a_granule_in_few_round_trips(
    granule, wanted, server, monkeypatch
):
    rounds, fetch = [], chunks._BlockFile._fetch

    def counting(self, numbers, blocks):
        rounds.append(bool(numbers))
        fetch(self, numbers, blocks)

    monkeypatch.setattr(chunks, "_BLOCK", 2048)
    monkeypatch.setattr(chunks._BlockFile, "_fetch", counting)
    assert cells(f"{server.url}/a.h5", bbox=BOX) == wanted
    assert server.bytes_sent < 0.35 * granule.stat().st_size
    assert sum(rounds) < len(server.requests) / 2


@pytest.mark.parametrize(
    "filters",
    [
        {"shuffle": True},
        {"compression": None, "shuffle": False},
        {"compression": "lzf"},
        {"fletcher32": True},
        {"compression": None, "shuffle": False, "chunks": None, "maxshape": None},
    ],
)
def test_any_storage_of_the_arrays_gives_the_same_photons(tmp_path, filters):
    arrays = tracks.atl03(metres=2000)
    turned = {name: values.astype(values.dtype.newbyteorder()) for name, values in arrays.items()}
    path = tracks.save_chunked(tmp_path / "a.h5", turned, **filters)
    expected = tracks.by_cell(*tracks.good_photons(arrays), SMALL[2])
    with WebServer(tmp_path) as server:
        for given in (path, f"{server.url}/a.h5"):
            lc.ingest(given, root := {}, orders=SMALL)
            assert {w: rows[:, 0].tolist() for w, rows in digests(root).items()} == expected


def test_chunks_that_were_never_written_or_never_compressed(tmp_path):
    arrays = tracks.atl03(metres=2000, beams=["gt1l"])
    quality = arrays.pop("gt1l/heights/quality_ph")
    path = tracks.save_chunked(tmp_path / "a.h5", arrays)
    with h5py.File(path, "r+") as file:
        shape = {"shape": quality.shape, "chunks": (200,), "compression": "gzip"}
        sparse = file.create_dataset("gt1l/heights/quality_ph", dtype="i1", fillvalue=1, **shape)
        sparse.id.write_direct_chunk((200,), bytes(200), filter_mask=1)
    arrays["gt1l/heights/quality_ph"] = np.arange(quality.size) // 200 != 1
    assert lc.ingest(path, {}, orders=SMALL).points == tracks.good_photons(arrays)[0].size > 0


def test_a_damaged_or_truncated_granule_is_named(granule, tmp_path):
    data = bytearray(granule.read_bytes())
    (tmp_path / "short.h5").write_bytes(data[: len(data) // 2])
    with h5py.File(granule) as file:
        chunk = file["gt1l/heights/h_ph"].id.get_chunk_info(2)
    data[chunk.byte_offset + chunk.size // 2] ^= 1
    (tmp_path / "bad.h5").write_bytes(data)
    with WebServer(tmp_path) as server:
        with pytest.raises(
            lc.FormatError, match=r"bad\.h5: the chunk of /gt1l/heights/h_ph at row 800"
        ):
            cells(f"{server.url}/bad.h5")
        with pytest.raises(OSError, match=r"short\.h5: .*truncated"):
            cells(f"{server.url}/short.h5")


def test_a_granule_that_claims_too_many_rows_is_refused_at_once(tmp_path):
    with h5py.File(tracks.save_chunked(tmp_path / "a.h5", tracks.atl03(metres=200)), "r+") as file:
        for array in file["gt1l/heights"].values():
            array.resize(2**50, axis=0)
    with pytest.raises(lc.FormatError, match="claims more values"):
        cells(tmp_path / "a.h5")


def test_open_files_of_every_kind(granule, wanted, server):
    url, packed = f"{server.url}/a.h5", io.BytesIO(gzip.compress(granule.read_bytes(), 0))
    with granule.open("rb") as local, fsspec.open(url) as remote, gzip.open(packed) as stream:
        local.seek(100)
        for file in (local, io.BytesIO(granule.read_bytes()), remote, fsspec.open(url), stream):
            assert cells(file, bbox=BOX) == wanted
        assert local.tell() == 100
    with granule.open() as text, pytest.raises(TypeError, match="mode 'rb'"):
        cells(text)


def test_a_pattern_and_an_archive_at_a_url(granule, wanted, server):
    with zipfile.ZipFile(granule.with_name("order.zip"), "w") as archive:
        archive.write(granule, "5000/a.h5")
    assert cells(f"{server.url}/*.h5", bbox=BOX) == wanted
    assert cells(f"{server.url}/order.zip", bbox=BOX) == wanted
    with pytest.raises(FileNotFoundError, match="matches nothing"):
        cells(f"{server.url}/*.laz")


@pytest.mark.filterwarnings("ignore::leafcube.LeafcubeWarning")
@pytest.mark.parametrize(
    ("folder", "pattern", "options"),
    [
        ("icesat2", "atl0[38]_clip.h5", {"classes": "canopy"}),
        ("gedi", "redwood_GEDI0[12]_[AB]*", {}),
        ("gedi", "redwood_GEDI02_A*", {}),
    ],
)
def test_real_granules_and_their_companions_read_the_same_from_urls(folder, pattern, options):
    paths = sorted(needs.data("lidar", folder).glob(pattern))
    with WebServer(paths[0].parent) as server:
        assert cells([f"{server.url}/{p.name}" for p in paths], **options) == cells(
            paths, **options
        )


def test_no_thread_is_in_hdf5_without_h5pys_lock(granule, wanted, monkeypatch):
    """Two threads in the library at once crash it, or mix up their positions in a file."""
    locked, read = set(), chunks._BlockFile.readinto

    def watched(self, buffer):
        locked.add(h5py._objects.phil._is_owned())
        return read(self, buffer)

    monkeypatch.setattr(chunks._BlockFile, "readinto", watched)
    with WebServer(granule.parent) as server:
        assert cells(f"{server.url}/{granule.name}", bbox=BOX) == wanted
    assert locked == {True}


class _Gate(QuietHandler):
    """Like Earthdata: a token buys a redirect to a signed URL of another origin."""

    def do_GET(self):
        is_known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        self.server.requests.append(is_known)
        page = b"" if is_known or self.server.status != 200 else b"<!DOCTYPE html><p>Log in"
        self.send_response(307 if is_known else self.server.status)
        self.send_header("Location", f"{self.server.target}{self.path}?Signature={SIGNATURE}")
        self.send_header("Content-Length", len(page))
        self.end_headers()
        self.wfile.write(page)

    do_HEAD = do_GET


@pytest.fixture
def earthdata(server, monkeypatch):
    """The gate's URL, and the headers of every request that reaches the data behind it."""
    seen, handler = [], server.RequestHandlerClass
    serve = handler.do_GET
    monkeypatch.setattr(
        handler, "do_GET", lambda self: (seen.append(str(self.headers)), serve(self))
    )
    monkeypatch.delenv("EARTHDATA_TOKEN", raising=False)
    with LoopbackServer(_Gate) as gate:
        gate.target, gate.status, gate.seen = server.url, 401, seen
        yield gate


@pytest.fixture
def earthaccess(monkeypatch):
    """earthaccess as after a login. Logging in, or making its store, would ask outside hosts."""
    if sys.version_info < (3, 12):
        pytest.skip("earthaccess 1.0, whose classes this stands on, needs Python 3.12")
    module = needs.peer("earthaccess")
    store = object.__new__(module.Store)
    store.auth = SimpleNamespace(authenticated=True, token={"access_token": TOKEN})
    monkeypatch.setitem(vars(module), "__store__", store)
    return module


def result(earthaccess, *urls):
    links = [{"Type": "GET DATA", "URL": url} for url in urls]
    record = {"umm": {"GranuleUR": "a.h5", "RelatedUrls": links}, "meta": {"concept-id": "G1-X"}}
    return earthaccess.DataGranule(record, cloud_hosted=True)


def test_search_results_and_opened_files_send_the_token_to_one_origin(
    earthaccess, earthdata, wanted
):
    found = [result(earthaccess, f"{earthdata.url}/a.h5", f"{earthdata.url}/a.iso.xml")]
    opened = earthaccess.open([result(earthaccess, f"{earthdata.url}/a.h5")], show_progress=False)
    for given in (found, found[0], [found, []], opened):
        done = lc.ingest(given, root := {}, bbox=BOX, orders=SMALL)
        assert {word: rows.tobytes() for word, rows in digests(root).items()} == wanted
        shown = repr(done) + repr(root)
        assert TOKEN not in shown
        assert SIGNATURE not in shown
    assert all(earthdata.requests)
    assert earthdata.seen
    assert not any(TOKEN in headers for headers in earthdata.seen)


def test_search_results_need_a_login(earthaccess, earthdata, monkeypatch):
    monkeypatch.setitem(vars(earthaccess), "__store__", None)
    with pytest.raises(ValueError, match=r"earthaccess\.login\(\)"):
        cells(result(earthaccess, f"{earthdata.url}/a.h5"))
    assert not earthdata.requests


def test_a_token_from_the_environment_goes_only_to_earthdata(earthdata, wanted, monkeypatch):
    monkeypatch.setenv("EARTHDATA_TOKEN", TOKEN)
    with pytest.raises(PermissionError):
        cells(f"{earthdata.url}/a.h5")
    assert not any(earthdata.requests)
    assert locations.EARTHDATA.match("https://data.lpdaac.earthdatacloud.nasa.gov/a.h5")
    for other in (
        "http://a.nasa.gov/",
        "https://a.nasa.gov.example/",
        "https://a.nasa.gov@example/",
    ):
        assert not locations.EARTHDATA.match(other)
    monkeypatch.setattr(locations, "EARTHDATA", re.compile(re.escape(f"{earthdata.url}/")))
    assert cells(f"{earthdata.url}/a.h5", bbox=BOX) == wanted
    monkeypatch.setenv("EARTHDATA_TOKEN", "expired")
    with pytest.raises(PermissionError, match="set EARTHDATA_TOKEN"):
        cells(f"{earthdata.url}/a.h5")


def test_a_login_page_is_not_taken_for_a_table(earthdata):
    earthdata.status = 200
    with pytest.raises(lc.FormatError, match="web page.*login"):
        cells(f"{earthdata.url}/a.h5")


@pytest.mark.parametrize("name", ["absent.h5", "notes.csv", "a.h5", "*.laz"])
def test_no_password_or_signature_is_in_an_error(granule, server, name):
    granule.with_name("notes.csv").write_text("no,points\nhere,either\n")
    url = f"{server.url.replace('//', '//user:hunter2@')}/{name}?Signature={SIGNATURE}"
    with pytest.raises((OSError, ValueError), match=re.escape(name)) as caught:
        cells(url, bbox=(0, 0, 1, 1))
    assert not re.search(f"hunter2|{SIGNATURE}", str(caught.value))


def test_a_signed_url_that_is_refused_is_not_in_the_error(earthdata):
    options = {"headers": {"Authorization": f"Bearer {TOKEN}"}}
    with pytest.raises(FileNotFoundError, match=r"absent\.h5") as caught:
        cells(f"{earthdata.url}/absent.h5", storage_options=options)
    assert not re.search(f"{TOKEN}|{SIGNATURE}", str(caught.value))


_STOPPED = """
import os, signal, sys
import leafcube as lc
from leafcube.readers.points import inputs
inputs.open_sources = lambda *_: os.kill(os.getpid(), int(sys.argv[2]))
lc.ingest(sys.argv[1], {})
"""


def test_a_stopped_ingest_leaves_no_unpacked_archive(granule, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(granule, "a.h5")
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-c", _STOPPED, tmp_path / "a.zip", str(int(signal.SIGTERM))]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch)}, check=False)
    assert done.returncode == -signal.SIGTERM
    assert not list(scratch.iterdir())
