"""Files into a hive, against the few lines of a library and `write_hive` that do the same."""

import functools
import tempfile

import numpy as np

import leafcube as lc
from benchmarks import harness

POINTS = 20_000 if harness.QUICK else 2_000_000
SHOTS = POINTS // 100
UTM = 26917


def _cloud():
    """A square kilometre of forest, in flight lines."""
    rng = np.random.default_rng(0)
    line, along = np.divmod(np.linspace(0, 1e6, POINTS, endpoint=False), 1000)
    return 684_000 + along, 5_017_000 + line + rng.random(POINTS), rng.gamma(2, 6, POINTS) + 300


@functools.cache
def table(form):
    """``plain``; or ``messy``, with a quoted column and one height in a thousand empty."""

    def save(path):
        x, y, z = _cloud()
        columns = {"lon": x / 1e4 - 145, "lat": y / 1e4 - 460, "z": z.round(3)}
        frame = harness.peer("pandas").DataFrame(columns).round(8)
        if form == "messy":
            frame.insert(0, "site", [f"Plot {i // 5000}, north" for i in range(POINTS)])
            frame.loc[::1000, "z"] = np.nan
        frame.to_parquet(path) if form == "parquet" else frame.to_csv(path, index=False)

    return harness.generated(f"ingest-{form}-{POINTS}", save)


def laz(dated):
    def save(path):
        laspy = harness.peer("laspy")
        header = laspy.LasHeader(point_format=1, version="1.2")
        header.add_crs(harness.peer("pyproj").CRS(UTM))
        header.offsets, header.global_encoding.gps_time_type = [684_000, 5_017_000, 0], dated
        cloud = laspy.LasData(header)
        cloud.x, cloud.y, cloud.z = _cloud()
        cloud.gps_time = 2e8 + np.arange(POINTS) * 1e-5
        cloud.write(path)

    return harness.generated(f"ingest-{POINTS}{'-dated' * dated}.laz", save)


def waveforms():
    """One beam of a GEDI L1B granule, in version 2's slots of 1,420 samples."""

    def save(path):
        rng, along = np.random.default_rng(0), np.arange(SHOTS) * 4e-4
        pulse = 60 * np.exp(-(((np.arange(1420) - 500) / 40) ** 2))
        samples = (rng.normal(200, 1.7, (SHOTS, 1420)) + pulse).astype("f4")
        samples[:, 1000:] = 0
        with harness.peer("h5py").File(path, "w") as file:
            beam = file.create_group("BEAM0101")
            beam.create_dataset("rxwaveform", data=samples.ravel(), chunks=(14200,), compression=1)
            beam["shot_number"] = np.arange(SHOTS, dtype="u8")
            beam["rx_sample_start_index"] = np.arange(SHOTS) * 1420 + 1
            beam["geolocation/longitude_bin0"] = beam["geolocation/latitude_bin0"] = along
            for name, value in {
                "rx_sample_count": 1000,
                "noise_mean_corrected": 200.0,
                "noise_stddev_corrected": 3.0,
                "geolocation/elevation_bin0": 250.0,
                "geolocation/elevation_lastbin": 100.0,
                "geolocation/degrade": 0,
                "stale_return_flag": 0,
            }.items():
                beam[name] = np.full(SHOTS, value)

    return harness.generated(f"ingest-{SHOTS}-flagged-shots.h5", save)


def ingest(path):
    with tempfile.TemporaryDirectory() as root:
        lc.ingest(path, root)


def write(*columns, **options):
    with tempfile.TemporaryDirectory() as root:
        lc.write_hive(root, *columns, **options)


def _against_pandas(form):
    path, pandas = table(form), harness.peer("pandas")

    def theirs():
        frame = pandas.read_parquet(path) if form == "parquet" else pandas.read_csv(path)
        write(frame.lon, frame.lat, frame.z)

    return lambda: ingest(path), {"pandas and write_hive": theirs}


def _against_laspy(dated):
    path, laspy, pyproj = laz(dated), harness.peer("laspy"), harness.peer("pyproj")

    def theirs():
        cloud = laspy.read(path)
        to_degrees = pyproj.Transformer.from_crs(cloud.header.parse_crs(), 4326, always_xy=True)
        write(*to_degrees.transform(np.asarray(cloud.x), np.asarray(cloud.y)), np.asarray(cloud.z))

    return lambda: ingest(path), {"laspy, pyproj and write_hive": theirs}


COMPARISONS = tuple(
    harness.Comparison(f"ingest {name}", functools.partial(prepare, form), target)
    for name, prepare, form, target in (
        ("a plain CSV", _against_pandas, "plain", 0.7),
        ("a CSV with quotes and gaps", _against_pandas, "messy", 0.7),
        ("Parquet", _against_pandas, "parquet", None),
        ("LAZ", _against_laspy, False, 0.7),
        ("LAZ, storing times that the peer does not", _against_laspy, True, 0.7),
    )
)


class IngestRatios(harness.Ratios):
    comparisons = COMPARISONS


class Files:
    params = (["CSV", "LAZ", "GEDI"],)
    param_names = ("kind",)

    def setup(self, kind):
        makers = {"CSV": lambda: table("messy"), "LAZ": lambda: laz(True), "GEDI": waveforms}
        self.path = makers[kind]()

    def time_ingest(self, kind):
        ingest(self.path)

    def peakmem_ingest(self, kind):
        ingest(self.path)
