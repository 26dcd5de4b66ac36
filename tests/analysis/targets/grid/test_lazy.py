import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import xarray as xr

import leafcube as lc
from tests.analysis.targets.grid import scenes
from tests.analysis.targets.grid.scenes import FIELD, PLACES, write
from tests.support import needs
from tests.support.webserver import WebServer

pytestmark = pytest.mark.kernels
dask = needs.peer("dask")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lazy")
    write(folder, *scenes.cloud(PLACES["north antimeridian"]))
    return folder


@pytest.mark.parametrize("crs", [None, "auto"])
@pytest.mark.parametrize("place", ["maryland", "three base cells", "south pole"])
@pytest.mark.parametrize(
    ("method", "options"),
    [("cube", {}), ("cube", {"binning": "cdf", "above_ground": True}), ("canopy", {})],
)
def test_lazy_equals_eager(site, place, crs, method, options):
    make = getattr(site(place)[0], method)
    lazy = make(FIELD, crs=crs, chunks=(19, 13), **options)
    assert all(lazy[name].chunks for name in (*lazy, "lon", "lat"))
    assert (lazy.chunks["y"][0], lazy.chunks["x"][0]) == (19, 13)
    xr.testing.assert_identical(lazy.compute(), make(FIELD, crs=crs, **options))


@pytest.mark.parametrize("chunks", ["auto", {}, -1, 20, {"x": 16, "quantile": 2}])
def test_spellings_of_chunks(site, chunks):
    hive = site()[0]
    assert hive.quantiles(FIELD, chunks=chunks).compute().identical(hive.quantiles(FIELD))


def test_far_leaves_pairs_and_empty_areas(site, tmp_path):
    clouds = [scenes.cloud(PLACES[name], 200, 500) for name in ("maryland", "two belts")]
    far, near = write(tmp_path, *np.hstack(clouds), orders=(9, 12, 15)), site()[0]
    lazy = lc.pair(far, FIELD, near, FIELD, chunks=9)
    xr.testing.assert_identical(lazy.compute(), lc.pair(far, FIELD, near, FIELD))
    for crs in (None, "auto"):
        options = {"bbox": (0, 0, 1, 1), "crs": crs}
        with pytest.warns(UserWarning, match="extent") as caught:
            assert (
                far.cube(FIELD, chunks=9, **options).compute().identical(far.cube(FIELD, **options))
            )
        assert len(caught) == 2


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_cube_too_large_for_memory_goes_to_zarr_in_chunks(site, tmp_path):
    hive = site()[0]
    with pytest.raises(ValueError, match="one chunk"):
        hive.cube(FIELD, chunks=-1, max_bytes=200_000)
    hive.cube(FIELD, chunks="auto", max_bytes=200_000).to_zarr(tmp_path)
    xr.testing.assert_equal(xr.load_dataset(tmp_path, engine="zarr"), hive.cube(FIELD))


def test_tasks_carry_addresses_and_read_only_their_own_leaves(root):
    with WebServer(root) as server:
        options = {"headers": {"Authorization": "Bearer hunter2"}}
        url = server.url.replace("//", "//user:hunter2@")
        for hive in (lc.open_hive(url), lc.open_hive(server.url, storage_options=options)):
            lazy = hive.cube(FIELD, z_range=(80, 140), chunks=8)
            graph = dict(lazy.__dask_graph__())
            assert "hunter2" not in f"{graph}{lazy.to_dict(data=False, encoding=True)}"
            assert len(pickle.dumps(lazy)) < 50_000 < lazy.nbytes / 4

        def shards():
            return {key for key, size in server.requests if f"{FIELD}/c/" in key}

        everywhere = shards()
        assert all(size < 2000 for key, size in server.requests if key in everywhere)
        server.requests.clear()
        lazy.lon.compute()
        assert not server.requests
        lazy.weight.data.blocks[0, 2].compute()
        assert len(shards()) < len(everywhere)
        with xr.open_dataset(url, engine="leafcube", chunks={}) as opened:
            described = opened.to_dict(data=False, encoding=True)
            assert "hunter2" not in f"{dict(opened.__dask_graph__())}{described}"


def test_a_task_works_on_its_own_thread(site):
    names = set()

    def ground(lon, lat):
        names.add(threading.current_thread().name)
        return 0

    site("four base cells")[0].canopy(FIELD, ground=ground, chunks=-1).compute(scheduler="sync")
    assert names == {threading.current_thread().name}


def test_a_leaf_replaced_after_planning_is_an_error(tmp_path):
    hive = write(tmp_path, [-76.56], [38.89], [1.0])
    lazy = hive.quantiles(FIELD, chunks="auto")
    write(tmp_path, [-76.56], [38.89], [2.0], if_exists="replace")
    with pytest.raises(OSError, match="was replaced"):
        lazy.compute()


def test_worker_processes_give_the_eager_result(root):
    distributed = needs.peer("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with WebServer(root) as server, cluster, distributed.Client(cluster):
        remote, local = lc.open_hive(server.url), lc.open_hive(root)
        xr.testing.assert_identical(remote.cube(FIELD, chunks=24).compute(), local.cube(FIELD))
        opened = xr.open_dataset(
            server.url, engine="leafcube", kind="canopy", field=FIELD, crs="auto", chunks={}
        )
        xr.testing.assert_identical(opened.compute(), local.canopy(FIELD, crs="auto"))


@pytest.mark.parametrize("kind", ["cube", "quantiles", "canopy"])
def test_the_backend_equals_the_methods(root, kind):
    eager = getattr(lc.open_hive(root), kind)(FIELD)
    xr.testing.assert_identical(xr.load_dataset(root, engine="leafcube", kind=kind), eager)
    opened = xr.open_dataset(root, engine="leafcube", kind=kind, max_bytes=60_000)
    for key in (
        {"y": 10, "x": slice(None, None, -3)},
        {"y": [18, 2, 2, 11], "x": slice(3, 3)},
        {"y": [18, 2, 2, 11], "x": [3, 17], "z": slice(5, 40, 2), "quantile": 1},
    ):
        key = {dim: part for dim, part in key.items() if dim in eager.dims}
        xr.testing.assert_identical(opened.isel(key).load(), eager.isel(key))


def test_the_backend_is_guessed_and_explains_itself(root):
    assert list(xr.open_dataset(root, drop_variables="clipped")) == ["weight", "mask"]
    with pytest.raises(ValueError, match="Index it first"):
        xr.open_dataset(root, max_bytes=60_000).load()
    with pytest.raises(ValueError, match="kind"):
        xr.open_dataset(root, kind="tensor")
    with pytest.raises(ValueError, match="field=.*h_tdigest_noise"):
        xr.open_dataset(needs.data("hive", "strata_hive"))


def test_loading_the_entry_point_does_not_import_numba():
    code = (
        "import sys, importlib.metadata as m\n"
        "m.entry_points(group='xarray.backends')['leafcube'].load()().guess_can_open('a.nc')\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "decoders",
    [
        {"decode_coords": "all"},
        {"decode_coords": False},
        {"decode_cf": False},
        {"mask_and_scale": False, "decode_times": False, "decode_timedelta": True},
        {"mask_and_scale": {"ground": False}, "concat_characters": False, "decode_coords": True},
    ],
)
def test_the_backend_decodes_as_a_saved_result_is_decoded(root, tmp_path, decoders):
    options = {"crs": "auto", "above_ground": True, "resolution": 10}
    lc.open_hive(root).cube(FIELD, **options).to_netcdf(tmp_path / "cube.nc")
    saved = xr.load_dataset(tmp_path / "cube.nc", **decoders)
    saved.attrs.pop("coordinates", None)
    xr.testing.assert_identical(
        xr.load_dataset(root, engine="leafcube", **options, **decoders), saved
    )


@pytest.mark.parametrize("chunked", ["at the opening", "later"])
def test_a_hive_reopened_after_an_append_is_not_taken_for_the_old_one(tmp_path, chunked):
    def total(url):
        if chunked == "later":
            return xr.open_dataset(url, engine="leafcube", kind="canopy").chunk().total_weight.sum()
        return xr.open_dataset(url, engine="leafcube", kind="canopy", chunks={}).total_weight.sum()

    write(tmp_path, [-76.56], [38.89], [1.0])
    with WebServer(tmp_path) as server:
        kept = total(server.url).persist()
        assert kept.compute() == 1
        write(tmp_path, [-76.56] * 2, [38.89] * 2, [2.0, 3.0], if_exists="append")
        assert dask.compute(total(server.url), kept) == (3, 1)


def test_the_backend_offers_metrics_and_variables(root):
    hive, names = lc.open_hive(root), ["ground", "pavd", "count"]
    opened = xr.open_dataset(root, engine="leafcube", kind="metrics", names=names, chunks={})
    xr.testing.assert_identical(opened.compute(), hive.pixel_metrics(FIELD, names))
    opened = xr.load_dataset(root, engine="leafcube", kind="variables", order=hive.cell_order - 2)
    xr.testing.assert_identical(opened, hive.select(order=hive.cell_order - 2).variables())
    assert opened["count"].sum() == hive.cube(FIELD).weight.sum()
