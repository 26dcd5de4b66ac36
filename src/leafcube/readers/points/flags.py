"""The quality flags in a table of GEDI or ICESat-2 data, which filter it as they do a granule."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leafcube.readers.points import gedi
from leafcube.readers.points.columns import key_of
from leafcube.readers.points.granule import Check
from leafcube.readers.points.options import ReadOptions, UsageError

_L2B_VARIABLES = re.compile("cover|pai|pavd|fhd|pgap")
_ONLY_IN_GEDI = re.compile(
    r"shotnumber|\w+(lowestmode|highestreturn|bin0)|rh\d+|agbd|fhdnormal|degradeflag|"
    r"stalereturnflag|l[24][ab]?qualityflag(rel\d)?"
)


class Flag(NamedTuple):
    column: int
    check: Check


def _is_gedi(file: str, keys: Sequence[str]) -> bool:
    """Other tables have a ``quality_flag`` too, and in some 0 is good."""
    has_pair = "qualityflag" in keys and not {"sensitivity", "beam", "deltatime"}.isdisjoint(keys)
    is_named = "gedi" in re.split(r"[/\\]", file)[-1].lower()
    return has_pair or is_named or any(map(_ONLY_IN_GEDI.fullmatch, keys))


def usual_units(file: str, names: Sequence[str]) -> dict[str, str]:
    """Return the units of GEDI's variables, if the table holds GEDI's data."""
    if not _is_gedi(file, list(map(key_of, names))):
        return {}
    heights = {name: "m" for name in names if re.fullmatch(r"rh_?\d{1,2}", name)}
    return heights | {
        n: u for n, u in (gedi.GediL2b.units | gedi.GediL4a.units).items() if u != "cm"
    }


def _gedi_checks(variable: str, options: ReadOptions) -> Iterator[Check]:
    """The flag of the variable's own product vouches for it, and failing that any other."""
    product = gedi.GediL2b if _L2B_VARIABLES.match(variable) else gedi.GediL2a
    own = (gedi.GediL4a if "agbd" in variable else product).flags
    for check in gedi.shot_checks(options, [*own, *gedi.QUALITY_FLAGS], gedi.DEGRADE_FLAGS[0]):
        is_degrade = check.names[0] in gedi.DEGRADE_FLAGS
        yield check._replace(names=gedi.DEGRADE_FLAGS) if is_degrade else check
    if not options.keep_flagged:
        yield Check(("stale_return_flag",), lambda flags: flags == 0, "stale", "keep_flagged=True")


def flags_of(file: str, names: Sequence[str], variable: str, options: ReadOptions) -> list[Flag]:
    """Return the filters for a table with the columns ``names``, of which ``variable`` is read."""
    keys = [key_of(name.removeprefix("geolocation/")) for name in names]
    if options.sensitivity and "sensitivity" not in keys:
        raise UsageError("sensitivity= needs a column of that name")
    is_gedi = _is_gedi(file, keys) or options.sensitivity
    checks = list(_gedi_checks(key_of(variable), options)) if is_gedi else []
    if not options.keep_flagged:
        if not is_gedi and "qualityflag" in keys:
            raise UsageError(
                "nothing shows which values of its quality_flag are good; if it is GEDI's, where "
                "1 is good, name it l2a_quality_flag, and otherwise leave out the poor rows and "
                "give keep_flagged=True"
            )
        poor = "flagged as poor", "keep_flagged=True"
        checks.append(Check(("atl06_quality_summary",), lambda flags: flags == 0, *poor))
    if not options.keep_echoes:
        echoes = "instrument echoes", "keep_echoes=True"
        checks.append(Check(("quality_ph",), lambda flags: flags % 10 == 0, *echoes))
    found = ([keys.index(k) for k in map(key_of, check.names) if k in keys] for check in checks)
    return [Flag(places[0], check) for places, check in zip(found, checks, strict=True) if places]
