"""Messages name Python keywords, and the command line shows its flags in their place."""

import pytest

from leafcube.cli import ingest
from leafcube.cli.wording import with_flags


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("give one with crs=", "give one with --crs"),
        ("lon=, lat= and z=; or z_unit=.", "--lon, --lat and --z; or --z-unit."),
        ('such as crs="EPSG:26917+5703"', "such as --crs EPSG:26917+5703"),
        ("(if_exists='replace')", "(--if-exists replace)"),
        ('vertical_datum="WGS84 ellipsoid"', '--vertical-datum "WGS84 ellipsoid"'),
        ("keep_flagged=True, times=False", "--keep-flagged, --no-times"),
        ("nodata=None or confidence=-2 keeps\nthem", "--nodata none or --confidence -2 keeps them"),
    ],
)
def test_keywords_become_flags(message, shown):
    assert with_flags(message, ingest.command) == shown


@pytest.mark.parametrize(
    "message",
    [
        "date=2020/part.parquet: it is empty",
        "lake/time=5: it is empty",
        "http://127.0.0.1/a.csv?z=1 is absent",
        "'z=' under 'height' is not a number",
        "the command has no radius=",
    ],
)
def test_paths_cells_and_other_keywords_stay(message):
    assert with_flags(message, ingest.command) == message
