"""What belongs to a field: its settings, its datum, its product and what its numbers are."""

import json

import numpy as np
import pytest

import leafcube as lc
from leafcube.formats.hive.meaning import Meaning
from leafcube.readers.points import Points
from leafcube.writers.hive import Source, WriteOptions, write_sources
from tests.writers.hive.support import write
from tests.writers.support import arrays_of, cloud, committed, files, stored

A, B = cloud(1, 40, spread=0.7), cloud(2, 40, spread=0.7)


def attributes(root, field):
    (found,) = {
        json.dumps(dict(arrays_of(p)[field].attrs) | {"leafcube": 0})
        for p in committed(root).values()
    }
    return json.loads(found)


def test_an_append_keeps_the_settings_of_its_field_and_hive(tmp_path):
    crowd = np.full(50_000, 10), np.full(50_000, 20), np.arange(50_000) / 100
    write(tmp_path, crowd, delta=100_000, latitude="geodetic-spherical")
    write(tmp_path, crowd, delta=10, field="coarse")
    for field in ("h_tdigest", "coarse"):
        lc.write_hive(tmp_path, [10] * 99, [20] * 99, range(99), field=field, if_exists="append")
    assert [len(rows) for rows in stored(tmp_path).values()] == [50_099]
    assert [len(rows) < 25 for rows in stored(tmp_path, "coarse").values()] == [True]


def test_a_second_field_takes_neither_the_datum_nor_the_product_of_the_first(tmp_path):
    write(tmp_path, A, dataset="ATL03")
    survey = Source("survey.las", [Points(*B)], location="survey.las")
    before = files(tmp_path)
    with pytest.raises(ValueError, match=r"that of survey\.las is not known.*vertical_datum="):
        write_sources(tmp_path, [survey], WriteOptions(if_exists="append"))
    assert files(tmp_path) == before
    write_sources(tmp_path, [survey], WriteOptions(field="survey"))
    hive = lc.open_hive(tmp_path)
    assert hive.sources["product"].isna().tolist() == [False, True]
    first, second = (hive.cube(field, resolution=2).attrs for field in ("h_tdigest", "survey"))
    assert first["vertical_datum"] == "WGS84 ellipsoid"
    assert "vertical_datum" not in second
    assert (first["dataset"], second.get("dataset")) == ("ATL03", None)


def test_heights_of_no_datum_never_join_others_silently(tmp_path):
    write(tmp_path, A, vertical_datum="navd 88")
    with pytest.warns(lc.LeafcubeWarning, match="taken to be above NAVD88"):
        write(tmp_path, B, if_exists="append")
    write(tmp_path, A, field="unknown")
    with pytest.warns(lc.LeafcubeWarning, match="does not record that others are above EGM96"):
        write(tmp_path, B, field="unknown", vertical_datum="EGM96", if_exists="append")
    assert attributes(tmp_path, "h_tdigest")["vertical_datum"] == "NAVD88"
    assert "vertical_datum" not in attributes(tmp_path, "unknown")


@pytest.mark.usefixtures("geoids")
def test_an_append_in_another_datum_is_converted(tmp_path):
    """EGM96 lies 34.386 m below the ellipsoid here, by the model's own check value."""
    here = [-76.56], [38.89]
    write(tmp_path, (*here, [0]), dataset="ATL03")
    for _ in range(2):
        write(tmp_path, (*here, [100]), vertical_datum="EGM96", if_exists="append")
    ((first, second),) = stored(tmp_path).values()
    assert (first[0], second[0]) == pytest.approx((0, 100 - 34.386), abs=0.01)
    assert attributes(tmp_path, "h_tdigest")["vertical_datum"] == "WGS84 ellipsoid"


@pytest.mark.parametrize("other", ["EGM2008", "ground", "the harbour's gauge"])
def test_an_append_that_cannot_be_converted_changes_nothing(tmp_path, other):
    write(tmp_path, A, vertical_datum="ellipsoid")
    before = files(tmp_path)
    with pytest.raises((ValueError, OSError), match=other):
        write(tmp_path, B, vertical_datum=other, if_exists="append")
    assert files(tmp_path) == before


def test_what_a_field_holds_is_stored_and_never_mixed(tmp_path):
    def add(points, meaning):
        source = Source("a", [Points(*points)], product="GEDI04_A")
        write_sources(
            tmp_path, [source], WriteOptions(orders=(5, 7, 9), meaning=meaning, if_exists="append")
        )

    add(A, Meaning("Mg/ha", is_height=False, is_shot=True))
    found = attributes(tmp_path, "h_tdigest")
    assert (found["units"], found["is_height"], found["is_shot"]) == ("Mg/ha", False, True)
    assert "vertical_datum" not in found
    with pytest.raises(
        ValueError, match="holds values in Mg/ha, and these points are heights in m"
    ):
        add(B, Meaning())
