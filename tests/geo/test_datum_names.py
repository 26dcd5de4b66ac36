"""One vertical datum has one spelling, however it is given."""

import pytest

from leafcube.formats.hive import datum
from leafcube.geo import vertical


@pytest.mark.parametrize(
    ("spellings", "name"),
    [
        (["ellipsoid", "WGS 84", "EPSG:4979", 4979], "WGS84 ellipsoid"),
        (["navd 88", "EPSG:5703", "EPSG:26917+6360", "NAVD88 - Geoid03 (Feet)"], "NAVD88"),
        (["EPSG:4326+3855", "egm08"], "EGM2008"),
        (["EPSG:7405", " Ordnance Datum Newlyn"], "Ordnance Datum Newlyn"),
        (["unknown", None], None),
    ],
)
def test_spellings_agree(spellings, name):
    assert [vertical.checked(spelling) for spelling in spellings] == [name] * len(spellings)


def test_only_two_known_datums_can_differ():
    assert datum.known_to_differ(datum.ELLIPSOID, vertical.of_crs("EPSG:4326+3855"))
    assert not datum.known_to_differ(datum.ELLIPSOID, vertical.of_crs("EPSG:4326"))
    assert not datum.known_to_differ("NAVD88", "North American Vertical Datum 1988")


@pytest.mark.parametrize("given", ["EPSG:4326", "EPSG:1", "", "a\nb"])
def test_what_names_no_datum_is_refused(given):
    with pytest.raises(ValueError):
        vertical.checked(given)
