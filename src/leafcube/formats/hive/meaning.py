"""What the numbers in a digest field are, as the attributes of its array say."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from leafcube.errors import FormatError

_ATTRIBUTES: dict[str, tuple[str, type]] = {
    "units": ("units", str),
    "is_height": ("is_height", bool),
    "is_shot": ("is_shot", bool),
    "ground": ("ground_field", str),
    "reference": ("reference_surface", str),
}


@dataclass(frozen=True, slots=True)
class Meaning:
    """By default, the heights of points in metres."""

    units: str = "m"
    is_height: bool = True
    """False for a field of values, such as biomass."""
    is_shot: bool = False
    """Whether the points come from GEDI's shots."""
    ground: str | None = None
    """The name of the field that holds this one's default ground."""
    reference: str | None = None
    """The name of the surface that was subtracted from every point."""

    def __str__(self) -> str:
        """Say what a field and its new points must agree on."""
        text = f"{'heights' if self.is_height else 'values'} in {self.units or 'no unit'}"
        text += f" above {self.reference}" * (self.reference is not None)
        return text + f" with their ground in {self.ground!r}" * (self.ground is not None)

    def attributes(self) -> dict[str, Any]:
        """Return the attributes that say this. Defaults are left out."""
        return {
            key: getattr(self, name)
            for name, (key, _) in _ATTRIBUTES.items()
            if getattr(self, name) != getattr(Meaning(), name)
        }

    @classmethod
    def parse(cls, attributes: Mapping[str, Any], name: str) -> Self:
        """Invert `attributes`; ``name`` is for the ``FormatError`` if one has the wrong type."""
        found = {}
        for own, (key, kind) in _ATTRIBUTES.items():
            if (value := attributes.get(key)) is not None:
                if not isinstance(value, kind):
                    raise FormatError(f"{name}: {key} must be a {kind.__name__}, got {value!r:.40}")
                found[own] = attributes[key]
        return cls(**found)
