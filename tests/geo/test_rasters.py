"""A raster is read by windows, and gives the same from a file, a URL, a VRT, tiles or an array."""

import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from leafcube.geo.raster import Raster
from tests.support.webserver import WebServer

UTM, WEST, NORTH = "EPSG:32618", 364_000, 4_307_000
TO_DEGREES = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform
VALUES = np.random.default_rng(0).integers(0, 3000, (2, 700, 1200), "i2")

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


def write(path, values, top=0, left=0, *, transform=None, crs=UTM, **options):
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    transform = transform or rasterio.Affine(2, 0, WEST + 2 * left, 0, -2, NORTH - 2 * top)
    options |= shape | {"dtype": values.dtype, "crs": crs, "transform": transform}
    with rasterio.open(path, "w", "GTiff", **options) as file:
        file.write(values)
    return path


def places(seed, count=3000):
    """Return positions, many of them near where the tiles meet, and the values there."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.uniform(0, 699, count), rng.uniform(0, 1199, count)
    rows[::3], columns[::2] = (rng.uniform(296, 304, a.size) for a in (rows[::3], columns[::2]))
    expected = [map_coordinates(band, [rows, columns], float, order=1) for band in VALUES]
    return *TO_DEGREES(WEST + 2 * columns + 1, NORTH - 2 * rows - 1), np.array(expected)


def vrt(path, tiles):
    def band(number):
        sources = "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{tile.name}</SourceFilename>'
            f'<SourceBand>{number}</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
            f'<DstRect xOff="{left}" yOff="{top}" {size}/></SimpleSource>'
            for tile, (top, left, height, width) in tiles.items()
            for size in [f'xSize="{width}" ySize="{height}"']
        )
        return f'<VRTRasterBand dataType="Int16" band="{number}">{sources}</VRTRasterBand>'

    path.write_text(
        f'<VRTDataset rasterXSize="1200" rasterYSize="700"><SRS>{UTM}</SRS><GeoTransform>'
        f"{WEST},2,0,{NORTH},0,-2</GeoTransform>{band(1)}{band(2)}</VRTDataset>"
    )
    return path


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rasters")

    def tiles(overlap):
        found = {}
        for top, bottom in ((0, 300 + overlap), (300, 700)):
            for left, right in ((0, 300 + overlap), (300, 1200)):
                path = folder / f"{overlap}_{top}_{left}.tif"
                write(path, VALUES[:, top:bottom, left:right], top, left)
                found[path] = top, left, bottom - top, right - left
        return found

    tiled = write(folder / "tiled.tif", VALUES, tiled=True, compress="deflate")
    with rioxarray.open_rasterio(tiled) as array:
        array = array.load()
    return {
        "tiled": tiled,
        "striped": write(folder / "striped.tif", VALUES),
        "tiles": list(tiles(0)),
        "overlapping": list(tiles(3))[::-1],
        "vrt": vrt(folder / "mosaic.vrt", tiles(0)),
        "array": array,
        "turned array": array.isel(y=slice(None, None, -1)).transpose("x", "band", "y"),
        "arrays": [array[:, :300], array[:, 300:]],
    }


@settings(max_examples=3)
@given(st.integers(0, 2**32))
def test_every_form_of_a_raster_matches_scipy(sources, seed):
    lon, lat, expected = places(seed)
    for name, source in sources.items():
        found = Raster.open(source, "dem").sample(lon, lat)
        np.testing.assert_allclose(found, expected, atol=0.02, err_msg=name)


def test_a_raster_ends_at_its_edge_and_nearest_gives_a_pixel(sources):
    x = WEST + np.array([[-0.1, 0.1, 599.9], [600.1, 2399.9, 2400.1]])
    lon, lat = TO_DEGREES(x, np.full(x.shape, NORTH - 1.0))
    expected = np.r_[np.nan, VALUES[0, 0, [0, 299, 300, -1]], np.nan].reshape(2, 3)
    for name, source in sources.items():
        raster = Raster.open(source, "dem")
        np.testing.assert_array_equal(raster.sample(lon, lat, "nearest")[0], expected, name)
        assert np.array_equal(np.isnan(raster.sample(lon, lat)[0]), np.isnan(expected)), name
        assert np.isnan(raster.sample([np.nan, 100], [0, -89])).all()
        assert raster.sample([], []).shape == (2, 0)


def test_a_rotated_raster_and_one_from_0_to_360_degrees(tmp_path):
    ramp = np.tile(np.arange(360, dtype="f4"), (1, 180, 1))
    world = write(tmp_path / "a.tif", ramp, transform=rasterio.Affine(1, 0, 0, 0, -1, 90), crs=4326)
    assert Raster.open(world, "dem").sample([-76.5, 10, 0], 5).tolist() == [[283, 9.5, 179.5]]
    turned = rasterio.Affine(0, 0.01, 10, 0.01, 0, 20)
    raster = Raster.open(write(tmp_path / "b.tif", ramp, transform=turned, crs=4326), "dem")
    assert raster.sample(10.5, 21).item() == pytest.approx(99.5)


@pytest.fixture
def huge(tmp_path):
    """A DEM of 40,000 x 40,000 pixels, of which only the corner takes room on the disk."""
    path, transform = tmp_path / "huge.tif", rasterio.Affine(2, 0, WEST, 0, -2, NORTH)
    shape = {"width": 40_000, "height": 40_000, "count": 2, "dtype": "int16", "sparse_ok": True}
    shape |= {"crs": UTM, "transform": transform, "tiled": True}
    with rasterio.open(path, "w", "GTiff", **shape) as file:
        file.write(VALUES, window=((0, 700), (0, 1200)))
    return path


def test_only_the_windows_of_a_huge_file_or_lazy_array_are_read(huge):
    lon, lat, expected = places(1)
    with rioxarray.open_rasterio(huge) as lazy:
        for source in (huge, lazy):
            tracemalloc.start()
            found = Raster.open(source, "dem").sample(lon, lat)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            np.testing.assert_allclose(found, expected, atol=0.02)
            assert peak < 40e6


_inherited = {}


def _sampled(seed):
    return _inherited["raster"].sample(*places(seed)[:2])


@pytest.mark.parametrize("remote", [False, True])
def test_threads_forks_and_copies_read_alike(sources, remote):

    with WebServer(sources["tiled"].parent) as server:
        source = f"{server.url}/tiled.tif" if remote else sources["tiled"]
        raster = _inherited["raster"] = Raster.open(source, "dem")
        raster.sample(*TO_DEGREES(WEST + 9, NORTH - 9))
        assert len(pickle.dumps(raster)) < 10_000
        with multiprocessing.get_context("fork").Pool(2) as forks:
            found = forks.map_async(_sampled, range(4)).get(60)
        _inherited["raster"] = pickle.loads(pickle.dumps(raster))
        with ThreadPoolExecutor(4) as threads:
            found += threads.map(_sampled, range(4))
    np.testing.assert_allclose(found, [places(seed)[2] for seed in range(4)] * 2, atol=0.02)


def test_a_fork_shares_a_large_array_only_if_it_is_loaded(huge):
    with rioxarray.open_rasterio(huge) as lazy:
        part = lazy[:, :4200, :4200]
        _inherited["raster"] = Raster.open(part, "dem")
        with (
            multiprocessing.get_context("fork").Pool(1) as fork,
            pytest.raises(ValueError, match="path"),
        ):
            fork.apply_async(_sampled, [0]).get(60)
        _inherited["raster"] = Raster.open(part.load(), "dem")
    with multiprocessing.get_context("fork").Pool(1) as fork:
        np.testing.assert_allclose(fork.apply_async(_sampled, [0]).get(60), places(0)[2], atol=0.02)
    _inherited.clear()


def test_a_mosaic_in_a_public_bucket(sources, public_bucket, monkeypatch):
    public_bucket.upload(sources["vrt"].parent)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
    monkeypatch.setenv("AWS_ENDPOINT_URL", public_bucket.endpoint)
    lon, lat, expected = places(4)
    found = Raster.open(f"{public_bucket.url}/mosaic.vrt", "dem").sample(lon, lat)
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_what_cannot_be_read_is_named(sources, tmp_path):
    lon, lat, _ = places(2)
    with pytest.raises(FileNotFoundError, match="dem: .*absent.tif"):
        Raster.open([sources["tiled"], tmp_path / "absent.tif"], "dem")
    with pytest.raises(OSError, match="cannot be read as a raster"):
        Raster.open(__file__, "dem")
    with pytest.raises(ValueError, match="does not say where it lies"):
        Raster.open(write(tmp_path / "bare.tif", VALUES, crs=None), "dem")
    with pytest.raises(ValueError, match="has 1 bands"):
        Raster.open([sources["tiled"], write(tmp_path / "one.tif", VALUES[:1])], "dem")
    (cut := tmp_path / "cut.tif").write_bytes(sources["tiled"].read_bytes()[:900_000])
    (lost := tmp_path / "lost.vrt").write_text(sources["vrt"].read_text())
    for damaged in (cut, lost):
        with pytest.raises(OSError, match=damaged.name):
            Raster.open(damaged, "dem").sample(lon, lat)


def test_a_url_costs_few_requests_and_brings_what_lies_beside_it(sources, tmp_path):
    lon, lat, expected = places(3)
    with WebServer(sources["vrt"].parent) as server:
        mosaic = Raster.open(f"{server.url}/mosaic.vrt", "dem").sample(lon, lat)
        np.testing.assert_allclose(mosaic, expected, atol=0.02)
        server.requests.clear()
        raster = Raster.open(f"{server.url}/tiled.tif?token=secret", "dem")
        for _ in range(2):
            raster.sample(*TO_DEGREES(WEST + 9, NORTH - 9))
        assert len(server.requests) <= 6
        assert server.bytes_sent < sources["tiled"].stat().st_size / 5
        with pytest.raises(FileNotFoundError, match="absent.tif") as caught:
            Raster.open(f"{server.url}/absent.tif?token=secret", "dem")
        assert "secret" not in str(caught.value)
    write(tmp_path / "a.tif", VALUES[:1])
    (tmp_path / "a.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><Scale>2</Scale></PAMRasterBand></PAMDataset>'
    )
    with WebServer(tmp_path) as server:
        raster = Raster.open(f"{server.url}/a.tif", "dem")
        np.testing.assert_allclose(raster.sample(lon[:1], lat[:1]), 2 * expected[:1, :1], atol=0.04)
        (tmp_path / "a.tif").unlink()
        with pytest.raises(OSError):
            raster.sample(lon, lat)
