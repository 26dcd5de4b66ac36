"""GEDI L1B waveforms, filtered by L2A."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from leafcube.readers.points import waveforms as reader
from tests.readers.points.support import COARSE, digests, heights, save
from tests.support import needs
from tests.writers.support import arrays_of, committed, run

FIRST_SHOT = 2**57 + 1


def l1b(waveforms, padding=0, **changes):
    """Shot ``i`` runs down from 100 i + 9 m to 100 i, over noise of 200 with a deviation of 2."""
    count = len(waveforms)
    slots = [[*samples, *[999] * padding] for samples in waveforms]
    arrays = {
        "shot_number": FIRST_SHOT + np.arange(count, dtype="u8"),
        "rxwaveform": np.concatenate(slots[::-1]).astype("f4"),
        "rx_sample_start_index": np.cumsum([1, *map(len, slots[:0:-1])]).astype("u8")[::-1],
        "rx_sample_count": np.array(list(map(len, waveforms)), "u2"),
        "noise_mean_corrected": np.full(count, 200.0),
        "noise_stddev_corrected": np.full(count, 2.0),
        "delta_time": np.arange(count) * 366 * 86400.0 + 4e7,
        "geolocation/longitude_bin0": 10.0 * np.arange(count),
        "geolocation/latitude_bin0": np.full(count, 20.0),
        "geolocation/elevation_bin0": 100.0 * np.arange(count) + 9,
        "geolocation/elevation_lastbin": 100.0 * np.arange(count),
        "geolocation/degrade": np.zeros(count, "i1"),
        "stale_return_flag": np.zeros(count, "u1"),
    }
    return {f"BEAM0101/{k}": changes.get(k.split("/")[-1], values) for k, values in arrays.items()}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.integers(195, 215), min_size=2, max_size=9), max_size=4),
    st.integers(0, 3),
    st.sampled_from([4, 2**21]),
)
def test_samples_above_the_noise_are_weights_and_all_are_counted(
    tmp_path_factory, waveforms, padding, batch
):
    folder, waveforms = tmp_path_factory.mktemp("gedi"), [*waveforms, [200, 250]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_BATCH_SAMPLES", batch)
        lc.ingest(save(folder / "a.h5", l1b(waveforms, padding)), folder / "hive", orders=COARSE)
    found, counts = digests(folder / "hive", "rx_flux"), {}
    for arrays in map(arrays_of, committed(folder / "hive").values()):
        counts |= zip(arrays["morton"][:].tolist(), arrays["count"][:].tolist(), strict=True)
    for i, samples in enumerate(waveforms):
        z, word = (
            np.linspace(100 * i + 9, 100 * i, len(samples)),
            lc.morton.from_lonlat(10 * i, 20, 4),
        )
        rows = [(h, c - 200) for h, c in zip(z, samples, strict=True) if c > 206][::-1]
        np.testing.assert_allclose(
            found.get(word, np.empty((0, 2))), np.reshape(rows, (-1, 2)), 1e-6
        )
        assert counts[word] == len(samples)


@pytest.fixture
def pair(tmp_path):
    """Shot 0 is good; 1 to 6 each fail one test; L2A lacks 7, and lists the rest backward."""
    columns = {
        "shot_number": FIRST_SHOT + np.arange(7, dtype="u8"),
        "quality_flag": [1, 0, 1, 1, 1, 1, 1],
        "degrade_flag": [0, 0, 3, 0, 0, 0, 0],
        "sensitivity": np.array([0.95, 0.95, 0.95, 0.6, 0.95, 0.91, 0.95], "f4"),
        "rx_assess/rx_clipbin_count": [0, 0, 0, 0, 2, 0, 0],
        "digital_elevation_model": [0, 100, 200, 300, 400, 0, 600],
    }
    waveforms = l1b([[200, 250]] * 8, degrade=[0, 0, 0, 0, 0, 0, 1, 0])
    backward = {f"BEAM0101/{name}": values[::-1] for name, values in columns.items()}
    return save(tmp_path / "1b.h5", waveforms), save(tmp_path / "2a.h5", backward)


@pytest.mark.parametrize(
    ("options", "shots"),
    [
        ({}, [0, 4, 5]),
        ({"sensitivity": 0.95}, [0, 4]),
        ({"sensitivity": 0.5}, [0, 3, 4, 5]),
        ({"keep_flagged": True}, [0, 1, 3, 4, 5]),
        ({"keep_degraded": True}, [0, 2, 4, 5, 6]),
        ({"clip_sigma": "zagg"}, [0, 1, 2, 3]),
    ],
)
def test_l2a_is_joined_by_shot_number(pair, options, shots):
    assert heights(pair[::-1], **options) == [100 * shot for shot in shots]


def test_shots_go_to_their_years(pair):
    done = lc.ingest(pair, {}, orders=COARSE, schedule="yearly")
    assert done.windows == ("2019", "2023", "2024")


def test_what_does_not_go_together_is_refused(pair, tmp_path):
    other = save(tmp_path / "b.h5", l1b([[200, 250]], shot_number=np.array([7 * 10**13], "u8")))
    table = tmp_path / "a.csv"
    table.write_text("lon,lat,z\n1,2,3\n")
    for paths, options, message in [
        ([*pair, other], {}, "b.h5: none of the L2A granules .* orbit 7"),
        ([pair[0]], {"sensitivity": 0.95}, "needs the L2A"),
        ([pair[0], table], {}, "ingest them apart"),
        ([pair[0]], {"beam": "gt1l"}, "names none of them"),
        ([pair[0]], {"clip_sigma": -1}, "clip_sigma"),
    ]:
        with pytest.raises(ValueError, match=message):
            heights(paths, **options)


@pytest.mark.parametrize("starts", [[0, 3], [1, 2], [1, 4], [1, 2**63 + 5]])
def test_samples_outside_their_place_are_refused(tmp_path, starts):
    arrays = l1b([[200, 250]] * 2, rx_sample_start_index=np.array(starts, "u8"))
    with pytest.raises(lc.FormatError, match=r"a\.h5: the samples of shot"):
        heights(save(tmp_path / "a.h5", arrays))


def real(pattern):
    return sorted(needs.data("lidar", "gedi").glob(pattern))


@pytest.mark.parametrize("pattern", ["GEDI01_B*", "GEDI0[12]_*"])
@pytest.mark.filterwarnings("ignore:.*is passed over")
def test_cerrado_is_zaggs_bit_for_bit(tmp_path, pattern):
    assert run("ingest", *real(pattern), "-o", tmp_path, "--clip-sigma", "zagg").exit_code == 0
    ours, theirs = (
        {word: rows.tobytes() for word, rows in digests(root, "rx_flux").items()}
        for root in (tmp_path, needs.data("hive", "real", "gedi_cerrado"))
    )
    assert ours == theirs
    assert (
        sum(arrays_of(leaf)["count"][:].sum() for leaf in committed(tmp_path).values()) == 237_617
    )


def test_redwood_keeps_its_good_shots():
    done = lc.ingest(real("redwood_GEDI0[12]_?_*")[:2], root := {})
    assert len(digests(root, "rx_flux")) == 318
    assert "318 of 440 shots" in done.notes[0]
