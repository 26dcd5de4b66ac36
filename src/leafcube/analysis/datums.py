"""The vertical datum in which a hive, or the two sides of a pair, are read."""

from collections.abc import Sequence
from typing import Any

from leafcube.formats.hive.datum import GROUND, known_to_differ
from leafcube.geo import vertical
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.scan import Scan
from leafcube.readers.hive.schema import shift_of


def converted(catalog: Catalog, datum: Any) -> Catalog:
    """Return a hive in a caller's datum, unless none of its heights can be had in it."""
    if (target := vertical.checked(datum)) is None:
        raise ValueError(f"datum must be a name such as 'EGM2008', or a vertical CRS: {datum!r}")
    refusals = []
    for field in catalog.schema.fields.values():
        try:
            if field.is_vertical:
                shift_of(field, target, catalog.store.name)
                return catalog.changed(datum=target)
        except ValueError as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]
    return catalog.changed(datum=target)


def in_one_datum(scans: Sequence[Scan], *, above_ground: bool) -> list[Scan]:
    """Return the scans in the first one's datum. One whose datum is unknown is left as it is."""
    first, *others = scans
    found = [first]
    for scan in others:
        datums = first.datum, scan.datum
        if first.datum is None or not known_to_differ(*datums):
            found.append(scan)
        elif above_ground and not all(map(vertical.is_fixed, datums)):
            found.append(scan)  # heights above the ground line up as they are
        elif GROUND in datums:
            raise ValueError(
                f"the heights of {first.name} are above {first.datum}, and those of {scan.name} "
                f"above {scan.datum}, so their bins cannot line up; pass above_ground=True"
            )
        else:
            found.append(scan.in_datum(first.datum))
    return found
