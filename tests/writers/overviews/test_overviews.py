"""Pyramids against zagg's own, and through moczarr's reader."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main
from tests.support import needs
from tests.writers.overviews.conftest import derived, hashes, strip

pytestmark = pytest.mark.kernels
HIVES = ["pyramid_hive", "timed_hive", "yearly_hive"]
OF_THE_RUN = {"written_at", "generated_at", "max_leaf_timestamp", "run_id", "run_ids"}
OF_ONE_PROGRAM = {"leafcube", "content_hash", "missing"}


def lasting(record):
    if not isinstance(record, dict):
        return record
    return {k: lasting(v) for k, v in record.items() if k not in OF_THE_RUN | OF_ONE_PROGRAM}


def layouts(root):
    paths = [path for key in derived(root) for path in (root / key).glob("*/*/zarr.json")]
    documents = {path: lasting(json.loads(path.read_text())) for path in paths}
    return {path: d | {"storage_transformers": []} for path, d in documents.items()}


def undeclare(root):
    strip(root)
    manifest = json.loads((root / "morton_hive.json").read_text())
    (root / "morton_hive.json").write_text(json.dumps(manifest | {"pyramid": None}))
    return manifest["pyramid"]


@pytest.mark.parametrize("name", HIVES)
def test_rebuilding_gives_zaggs_objects(unzipped, name):
    root = unzipped(name)
    theirs, arrays = derived(root), layouts(root)
    assert str(lc.build_overviews(root)).startswith("Up to date")
    strip(root)
    report = lc.build_overviews(root)
    assert report.columns + report.overviews == len(theirs)
    assert lasting(derived(root)) == lasting(theirs)
    assert layouts(root) == arrays
    # The hashes that matched are also those of what is stored.
    checked = CliRunner().invoke(main, ["validate", "--deep", str(root)])
    assert checked.exit_code == 0, checked.output
    assert str(lc.build_overviews(root)).startswith("Up to date")


@pytest.mark.parametrize(
    ("name", "orders", "delta"),
    [("pyramid_hive", range(6, 10), 12), ("timed_hive", [3, 4], 8), ("yearly_hive", 3, 8)],
)
def test_the_fields_are_declared_as_zagg_declares_them(unzipped, name, orders, delta):
    root = unzipped(name)
    theirs, block = hashes(root), undeclare(root)
    lc.build_overviews(root, orders=orders, delta=delta)
    assert hashes(root) == theirs
    manifest = json.loads((root / "morton_hive.json").read_text())
    ours = manifest["pyramid"]["overview"]
    for record in [*ours["fields"].values(), *block["overview"]["fields"].values()]:
        record.pop("delta", None)  # a leaf does not tell it
    assert ours == block["overview"]
    assert "multiscales" not in manifest


@pytest.fixture
def from_photons(tmp_path):
    photons = np.load(needs.data("hive", "pipeline", "photons.npz"))
    points = (photons[f"pyramid_hive.{key}"] for key in ("lon", "lat", "h"))
    lc.write_hive(root := tmp_path / "ours", *points, orders=(4, 7, 10), delta=32)
    arguments = ["overviews", str(root), "--orders", "9-6", "--delta", "12"]
    done = CliRunner().invoke(main, arguments)
    assert "Built 5 columns and 11 overviews: count, h_tdigest at orders 9 to 2." in done.output
    return root


def test_from_photons_to_zaggs_bits(from_photons, unzipped):
    ours, theirs = hashes(from_photons), hashes(unzipped("pyramid_hive"))
    for key, listed in theirs.items():
        wanted = {path: h for path, h in listed["arrays"].items() if "h_min" not in path}
        assert ours[key]["arrays"] == wanted


def test_moczarr_reads_every_level(from_photons):
    moczarr = needs.peer("moczarr")
    path = needs.data("hive", "pipeline", "pyramid_hive.expected.json")
    for order, level in json.loads(path.read_text())["levels"].items():
        found = moczarr.open_level(str(from_photons), int(order))
        names, digests = lc.morton.to_decimal(found["morton"].values), found["h_tdigest"].values
        cells = {
            name: (count, bytes(digest))
            for name, count, digest in zip(names, found["count"].values, digests, strict=True)
            if count
        }
        assert cells == {
            name: (cell["count"], np.float32(cell["h_tdigest"]).tobytes())
            for name, cell in level["cells"].items()
        }


def test_zaggs_checker_passes(from_photons):
    check = needs.peer("zagg.pyramid_check")
    assert "VERDICT: PASS" in check.format_report(check.validate_pyramid(str(from_photons)))


def test_another_declaration_leaves_nothing_of_the_old(unzipped):
    root = unzipped("timed_hive")
    report = lc.build_overviews(root, orders=3, fields="h_tdigest_noise", delta=5)
    assert (report.levels, report.fields) == ((3, 2, 1), ("count", "h_tdigest_noise"))
    for key, listed in hashes(root).items():
        stored = {p.relative_to(root / key).as_posix() for p in (root / key).glob("*/*/")}
        assert stored == listed["arrays"].keys()
    again = hashes(root)
    strip(root)
    lc.build_overviews(root)
    assert hashes(root) == again


def test_a_first_revision_pyramid_is_replaced(tmp_path):
    root = tmp_path / "hives"
    shutil.copytree(needs.data("hive", "overview_hive"), root, copy_function=shutil.copyfile)
    for folder in [root, *root.glob("**/")]:
        folder.chmod(0o755)
    report = lc.build_overviews(root, product="atl06_windows")
    assert set(report.fields) == {"count", "h_min", "h_max"}
    moczarr, hive = needs.peer("moczarr"), str(root / "atl06_windows")
    years = [moczarr.open_hive(hive, window=year) for year in ("2019", "2020")]
    top = moczarr.open_level(hive, 1, all_time=True)
    assert top["count"].sum() == sum(year["count"].sum() for year in years)
    assert np.nanmax(top["h_max"]) == max(np.nanmax(year["h_max"]) for year in years)


def test_real_waveforms_keep_their_flux(tmp_path):
    root = tmp_path / "gedi"
    shutil.copytree(needs.data("hive", "real", "gedi_cerrado"), root, copy_function=shutil.copyfile)
    for folder in [root, *root.glob("**/")]:
        folder.chmod(0o755)
    assert lc.build_overviews(root).levels[0] == 12
    (leaf,) = lc.open_hive(root).leaves()
    cells = [digest for _, digest in lc.read_ragged(leaf, "18/rx_flux")]
    ((_, top),) = lc.read_ragged(root / "-6/all.zarr", "3/rx_flux")
    assert top[:, 1].sum(dtype=float) == pytest.approx(np.vstack(cells)[:, 1].sum(dtype=float))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orders": [9, 7]}, "consecutive"),
        ({"orders": 10}, "5..9"),
        ({"orders": []}, "at least one"),
        ({"fields": "nope"}, "no field 'nope'"),
        ({"fields": ["h_mean"]}, "h_mean cannot be folded"),
        ({"delta": 0}, "delta"),
    ],
)
def test_bad_arguments_change_nothing(unzipped, options, message):
    root = unzipped("pyramid_hive")
    before = derived(root), (root / "morton_hive.json").read_bytes()
    with pytest.raises(ValueError, match=message):
        lc.build_overviews(root, **options)
    assert (derived(root), (root / "morton_hive.json").read_bytes()) == before


@pytest.mark.parametrize("lost", ["h_tdigest/c/0", "h_tdigest/zarr.json", "count/c/0"])
def test_a_damaged_leaf_is_not_folded(unzipped, lost):
    strip(root := unzipped("pyramid_hive"))
    next(root.glob(f"4/**/run-*/10/{lost}")).unlink()
    with pytest.raises(lc.FormatError, match="missing"):
        lc.build_overviews(root)
    assert "4/all.zarr" not in derived(root)


def test_a_hole_is_filled_and_a_lost_leaf_is_forgotten(unzipped):
    root = unzipped("pyramid_hive")
    theirs = hashes(root)
    shutil.rmtree(root / "4/3/3/2/1/all.pyramid.zarr")
    (root / "4/3/all.zarr/zarr.json").write_text("{")
    assert lc.build_overviews(root).columns == 1
    assert hashes(root) == theirs
    shutil.rmtree(root / "4/3/3/2/1/43321.zarr")
    with pytest.raises(lc.FormatError, match=r'43321\.zarr is missing.*missing="skip"'):
        lc.build_overviews(root)
    with pytest.warns(lc.LeafcubeWarning, match="43321"):
        lc.build_overviews(root, missing="skip")
    left = hashes(root)
    strip(root)
    with pytest.warns(lc.LeafcubeWarning, match="43321"):
        lc.build_overviews(root, missing="skip")
    assert left == hashes(root) != theirs


@pytest.mark.exhaustive
def test_on_a_cluster(unzipped):
    distributed, root = needs.peer("distributed"), unzipped("yearly_hive")
    theirs = hashes(root)
    strip(root)
    options = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(threads_per_worker=1, **options) as cluster:
        lc.build_overviews(root, scheduler=cluster.scheduler_address)
    assert hashes(root) == theirs
