"""Every reader and writer against a real S3 server and a web server, from Python and the shell."""

import json
import subprocess
import sys
import traceback

import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main
from tests.readers.points import tracks
from tests.support.leaves import assert_same_blocks
from tests.support.proxy import FaultyProxy
from tests.support.webserver import WebServer

RNG = np.random.default_rng(0)
POINTS = RNG.uniform(10, 10.4, 3000), RNG.uniform(45, 45.3, 3000), RNG.gamma(4, 3, 3000)
ORDERS = (8, 10, 12)
IMAGE = RNG.integers(1, 999, (64, 96)).astype(">i4")
KEY, SECRET = "dummy-key", "dummy-secret"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("objects")
    lc.write_hive(root / "hive", *POINTS, orders=ORDERS)
    zarr.create_array(root / "array", data=IMAGE.astype("i4"), chunks=(8, 8), shards=(32, 48))
    lc.write_asdf(root / "image.asdf", {"image": IMAGE}, compression="lz4")
    return root


@pytest.fixture(params=["s3", "s3 anonymous", "http"])
def remote(request, folder):
    """(URL, storage options, the same as flags)"""
    if request.param == "http":
        with WebServer(folder) as server:
            yield server.url, None, []
        return
    anonymous = "anonymous" in request.param
    bucket = request.getfixturevalue("public_bucket" if anonymous else "bucket").upload(folder)
    flags = ["--endpoint-url", bucket.endpoint, *["--anon"] * anonymous]
    yield bucket.url, bucket.options | {"anon": anonymous}, flags


def leafcube(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def blocks(root, options=None):
    return list(lc.open_hive(root, storage_options=options).read_tensors("h_tdigest"))


def test_every_reader(remote, folder):
    url, options, _ = remote
    here, there = (
        lc.open_hive(folder / "hive"),
        lc.open_hive(f"{url}/hive", storage_options=options),
    )
    assert there.leaves() == here.leaves()
    assert len(here.leaves()) > 2
    assert_same_blocks(there.read_tensors("h_tdigest"), here.read_tensors("h_tdigest"))
    for method in ("cube", "quantiles", "canopy"):
        xr.testing.assert_equal(*(getattr(hive, method)("h_tdigest") for hive in (here, there)))
    xr.testing.assert_equal(there.cube("h_tdigest", chunks=16).compute(), here.cube("h_tdigest"))
    assert lc.pair(here, "h_tdigest", there, "h_tdigest").weight_b.sum() == 3000
    assert np.array_equal(there.intersection(here), here.intersection(here))

    leaf = here.leaves()[0]
    rows = lc.read_ragged(f"{url}/hive/{leaf.path}", "h_tdigest", storage_options=options)
    expected = lc.read_ragged(leaf.store, "h_tdigest")
    assert [(w, d.tolist()) for w, d in rows] == [(w, d.tolist()) for w, d in expected]

    patches = lc.CubeDataset(f"{url}/hive", "h_tdigest", side=4, storage_options=options)
    np.testing.assert_equal(patches[3], lc.CubeDataset(folder / "hive", "h_tdigest", side=4)[3])

    array = lc.open_array(f"{url}/array", storage_options=options)
    assert np.array_equal(array[5:60:3, 40:], IMAGE[5:60:3, 40:])
    with lc.open_asdf(f"{url}/image.asdf", storage_options=options) as file:
        assert np.array_equal(file.get_ndarray("image")[5:60:3, 40:], IMAGE[5:60:3, 40:])


def test_every_command_that_reads(remote, folder, tmp_path):
    url, _, flags = remote
    assert "h_tdigest" in leafcube("info", f"{url}/hive", *flags)
    assert "image" in leafcube("info", f"{url}/image.asdf", *flags)
    for node in ("hive", "array"):
        report = json.loads(leafcube("validate", f"{url}/{node}", "--deep", "--json", *flags))
        assert report["problems"] == []
    leafcube("tensors", f"{url}/hive", "h_tdigest", "-o", tmp_path / "out.npz", *flags)
    with np.load(tmp_path / "out.npz") as saved:
        assert np.array_equal(saved["tensors"], [block[0] for block in blocks(folder / "hive")])
    leafcube("canopy", f"{url}/hive", "h_tdigest", "-o", tmp_path / "out.nc", *flags)
    expected = lc.open_hive(folder / "hive").canopy("h_tdigest").canopy_height
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "out.nc").canopy_height, expected)


def test_leaves_are_found_by_listing_a_bucket(bucket, folder):
    hive = lc.open_hive(
        f"{bucket.upload(folder).url}/hive", listing=True, storage_options=bucket.options
    )
    assert hive.leaves() == lc.open_hive(folder / "hive").leaves()


def test_writing_and_replacing_a_hive(bucket, folder):
    lon, lat, z = POINTS
    options = {"orders": ORDERS, "storage_options": bucket.options}
    lc.write_hive(bucket.url, lon, lat, z + 1, **options)
    with pytest.raises(FileExistsError):
        lc.write_hive(bucket.url, lon, lat, z, **options)
    lc.write_hive(bucket.url, lon, lat, z, if_exists="replace", **options)
    assert_same_blocks(blocks(bucket.url, bucket.options), blocks(folder / "hive"))
    leafcube("validate", bucket.url, "--deep", "--endpoint-url", bucket.endpoint)


def test_ingesting_into_a_bucket_and_exporting_within_it(bucket, folder, tmp_path):
    table, flags = tmp_path / "points.csv", ["--endpoint-url", bucket.endpoint]
    np.savetxt(table, np.transpose(POINTS), delimiter=",", header="lon,lat,z", comments="")
    leafcube("ingest", table, "-o", f"{bucket.url}/hive", "--orders", "8,10,12", *flags)
    for output in ("cubes.zarr", "cubes.npz"):
        leafcube(
            "tensors", f"{bucket.url}/hive", "h_tdigest", "-o", f"{bucket.url}/{output}", *flags
        )
    expected = [block[0] for block in blocks(folder / "hive")]
    exported = xr.open_zarr(f"{bucket.url}/cubes.zarr", storage_options=bucket.options, chunks=None)
    assert np.array_equal(exported.tensors, expected)
    with bucket.files.open(f"{bucket.path}/cubes.npz") as file, np.load(file) as saved:
        assert np.array_equal(saved["tensors"], expected)


def test_ingesting_an_area_of_granules_that_lie_in_a_bucket(bucket, tmp_path):
    path, box = tracks.save_chunked(tmp_path / "a.h5", tracks.atl03()), (9, 45.01, 11, 45.02)
    bucket.files.put_file(str(path), f"{bucket.path}/granules/a.h5")
    lc.ingest(path, local := {}, bbox=box)
    wanted, options = lc.open_hive(local).cell_metrics(names="p50"), bucket.options
    for root in (f"{bucket.url}/hive", str(tmp_path / "hive")):
        lc.ingest(f"{bucket.url}/granules/*.h5", root, bbox=box, storage_options=options)
        assert lc.open_hive(root, storage_options=options).cell_metrics(names="p50").equals(wanted)
    with bucket.files.open(f"{bucket.path}/granules/a.h5") as file:
        assert lc.ingest(file, local, bbox=box).unchanged == 1


def test_writing_and_updating_an_asdf_file(bucket):
    url, options = f"{bucket.url}/image.asdf", {"storage_options": bucket.options}
    lc.write_asdf(url, {"a": IMAGE, "b": lc.StoredAs(IMAGE.T, storage="external")}, **options)
    lc.update_asdf(url, {"c": IMAGE[0]}, **options)
    with lc.open_asdf(url, **options) as file:
        for path, expected in {"a": IMAGE, "b": IMAGE.T, "c": IMAGE[0]}.items():
            assert np.array_equal(file.get_ndarray(path).read_all(), expected)


def test_encoding_into_a_bucket(bucket):
    group = zarr.open_group(bucket.url, mode="w", storage_options=bucket.options)
    encoder, values = lc.encoding.ArrayEncoder(), POINTS[2].astype(np.float32)
    for name in ("first", "again"):
        encoder.encode(
            values, group, name, lc.encoding.SemanticType.POSITIVE_SCALAR, max_abs_error=0.01
        )
    assert group["again"].attrs["encoding"]["name"] == "array_ref"
    assert np.abs(lc.encoding.ArrayDecoder().decode(group["again"], group) - values).max() <= 0.01


def test_a_web_server_cannot_be_written(tmp_path):
    with WebServer(tmp_path) as server:
        with pytest.raises(OSError, match="cannot be written"):
            lc.write_hive(server.url, *POINTS, orders=ORDERS)
        with pytest.raises(OSError, match="cannot be written"):
            lc.write_asdf(f"{server.url}/image.asdf", {"image": IMAGE})


def test_a_private_bucket_refuses_anonymous_readers(bucket, folder):
    with pytest.raises(PermissionError, match="morton_hive.json"):
        blocks(f"{bucket.upload(folder).url}/hive", bucket.options | {"anon": True})


def test_requester_pays_goes_with_every_request(bucket, folder, tmp_path):
    url = f"{bucket.upload(folder).url}/hive"

    def refuse_unless_paid(path, headers):
        return None if headers["x-amz-request-payer"] == "requester" else 403

    with FaultyProxy(bucket.endpoint, refuse_unless_paid) as proxy:
        options = {"endpoint_url": proxy.url}
        with pytest.raises(PermissionError):
            blocks(url, options)
        assert_same_blocks(blocks(url, options | {"requester_pays": True}), blocks(folder / "hive"))
        flags = ["--endpoint-url", proxy.url, "--requester-pays", "--listing"]
        leafcube("tensors", url, "h_tdigest", "-o", tmp_path / "out.npz", *flags)


def assert_no_credentials(*texts):
    for text in texts:
        assert KEY not in str(text)
        assert SECRET not in str(text)


@pytest.fixture(params=["s3 keys", "http password", "http query"])
def with_credentials(request, folder):
    """(proxy, the URL of a key, storage options)"""
    if request.param == "s3 keys":
        bucket = request.getfixturevalue("bucket").upload(folder)
        with FaultyProxy(bucket.endpoint) as proxy:
            options = {"endpoint_url": proxy.url, "key": KEY, "secret": SECRET}
            yield proxy, f"{bucket.url}/{{}}".format, options
        return
    with WebServer(folder) as server, FaultyProxy(server.url) as proxy:
        signed = f"{proxy.url}/{{}}?key={KEY}&signature={SECRET}"
        logged_in = proxy.url.replace("://", f"://{KEY}:{SECRET}@") + "/{}"
        yield proxy, (signed if "query" in request.param else logged_in).format, None


def test_credentials_are_in_no_repr_error_or_output(with_credentials, tmp_path):
    proxy, url, options = with_credentials
    hive = lc.open_hive(url("hive"), storage_options=options)
    lazy = hive.canopy("h_tdigest", chunks=16)
    assert_no_credentials(
        *(hive, hive._repr_html_(), hive.leaves()[0].store, lazy, lazy.attrs, lazy.encoding),
        list(lazy.__dask_graph__()),
        lc.open_array(url("array"), storage_options=options),
        lc.open_asdf(url("image.asdf"), storage_options=options),
        lc.CubeDataset(url("hive"), "h_tdigest", side=4, storage_options=options),
    )
    flags = [f"--storage-option={name}={value}" for name, value in (options or {}).items()]
    for command, output in (
        ("tensors", "a.zarr"),
        ("tensors", "a.npz"),
        ("canopy", "a.nc"),
        ("canopy", "a.tif"),
        ("canopy", "a.png"),
    ):
        printed = leafcube(command, url("hive"), "h_tdigest", "-o", tmp_path / output, *flags)
        assert_no_credentials(printed)
    for node in ("hive", "array"):
        assert_no_credentials(leafcube("info", url(node), *flags))
        assert_no_credentials(leafcube("validate", url(node), "--json", *flags))
    assert_no_credentials(*(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()))

    for fault in (403, 404, 400):
        proxy.fault = lambda *_, status=fault: status
        for opener in (lc.open_hive, lc.open_array, lc.open_asdf, lc.has_exact_occupancy):
            with pytest.raises(OSError) as caught:
                opener(url("hive"), storage_options=options)
            assert_no_credentials("".join(traceback.format_exception(caught.value)))


def test_the_shell_gets_one_line_and_no_traceback(bucket):
    command = [sys.executable, "-m", "leafcube", "info", bucket.url, "--anon"]
    result = subprocess.run(
        [*command, "--endpoint-url", bucket.endpoint], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: {bucket.url}")
    assert result.stderr.count("\n") == 1
