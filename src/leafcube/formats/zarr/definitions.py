"""Fields, ``{"name": ..., "configuration": ...}``, and the definitions that their names select."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar, Self, TypeVar

from leafcube.formats.zarr.problems import (
    ARRAYS,
    Location,
    Problem,
    integer_problem,
    show,
    wrong_type,
)

F = TypeVar("F", bound="Field")

REQUIRED: Any = object()
"""The default of a member that must be present."""
ABSENT: Any = object()

_NAME = re.compile(r"[a-z][a-z0-9_.-]+|[A-Za-z][A-Za-z0-9+.-]*:[\w.~:/?#\[\]@!$&'()*+,;=%-]+", re.A)
_FIELD_KEYS = frozenset(["name", "configuration", "must_understand"])
_BUILT_IN: set[type] = set()


class Configuration:
    """Hands a definition the members of its configuration, and notes what is wrong with them.

    A member is required unless it is given a ``default``. One that is missing or wrong comes
    back as None and makes the field faulty. A member that is never asked for is reported as
    an unknown key.
    """

    __slots__ = ("_asked", "_loc", "_parent", "_problems", "_values", "faulty")

    def __init__(
        self,
        values: dict[str, Any] | None,
        loc: Location,
        problems: list[Problem],
        parent: "Configuration | None" = None,
    ) -> None:
        self._values = values
        self._loc = loc
        self._problems = problems
        self._parent = parent
        self._asked: list[str] = []
        self.faulty = False
        """Whether anything has been reported so far."""

    def report(self, problem: Problem) -> None:
        """Add a problem, located from this configuration."""
        self._problems.append(problem.under(*self._loc))
        self.faulty = True
        if self._parent is not None:
            self._parent.faulty = True

    def _take(self, key: str, default: Any) -> Any:
        self._asked.append(key)
        if self._values is not None and key in self._values:
            return self._values[key]
        if default is REQUIRED and self._values is not None:
            self.report(Problem((key,), "is required", "missing_key"))
        elif default is REQUIRED and not self.faulty:
            self.report(Problem((), f"is required, to give {key!r}", "missing_key"))
        return ABSENT

    def _typed(self, key: str, default: Any, kind: Any, expected: str) -> Any:
        value = self._take(key, default)
        if value is ABSENT:
            return None if default is REQUIRED else default
        if not isinstance(value, kind) or (isinstance(value, bool) and kind not in (bool, object)):
            return self.report(wrong_type((key,), expected, value))
        return value

    def value(self, key: str, default: Any = REQUIRED) -> Any:
        """Return a member that may be any JSON value."""
        return self._typed(key, default, object, "")

    def boolean(self, key: str, default: Any = REQUIRED) -> Any:
        """Return true or false."""
        return self._typed(key, default, bool, "true or false")

    def number(self, key: str, default: Any = REQUIRED) -> Any:
        """Return an integer or a float."""
        return self._typed(key, default, (int, float), "a number")

    def string(self, key: str, default: Any = REQUIRED) -> Any:
        """Return a string."""
        return self._typed(key, default, str, "a string")

    def array(self, key: str, default: Any = REQUIRED) -> Any:
        """Return a list of any JSON values."""
        return self._typed(key, default, ARRAYS, "a list")

    def choice(self, key: str, options: Collection[str], default: Any = REQUIRED) -> Any:
        """Return one of the strings ``options``."""
        value = self.string(key, default)
        if value is None or value in options:
            return value
        wanted = ", ".join(map(repr, options))
        return self.report(Problem((key,), f"expected one of {wanted}, got {show(value)}"))

    def integer(
        self, key: str, low: int | None = None, high: int | None = None, default: Any = REQUIRED
    ) -> Any:
        """Return an integer in ``low..high``, both included."""
        value = self._typed(key, default, int, "an integer")
        if value is not None and (problem := integer_problem((key,), value, low, high)):
            return self.report(problem)
        return value

    def integers(self, key: str, low: int | None = None, high: int | None = None) -> Any:
        """Return a list of integers in ``low..high``, as a tuple."""
        values = self.array(key)
        sound = values is not None
        for i, value in enumerate(values or ()):
            if problem := integer_problem((key, i), value, low, high):
                self.report(problem)
                sound = False
        return tuple(values) if sound else None

    def field(self, key: str, kind: type[F]) -> Any:
        """Return a nested ``DataType`` or ``Codec``. Its faults are its own, not this field's."""
        value = self._take(key, REQUIRED)
        return None if value is ABSENT else kind._read(value, (*self._loc, key), self._problems)

    def fields(self, key: str, kind: type[F]) -> tuple[F, ...]:
        """Return a list of nested fields, such as a pipeline of ``Codec``."""
        values = enumerate(self.array(key) or ())
        return tuple(kind._read(value, (*self._loc, key, i), self._problems) for i, value in values)

    def members(self, value: Any, *loc: str | int) -> Iterator["Configuration"]:
        """Yield a reader for the nested object ``value`` at ``loc``; none if it is no object."""
        if not isinstance(value, dict):
            self.report(wrong_type(loc, "an object", value))
            return
        nested = Configuration(value, (*self._loc, *loc), self._problems, self)
        yield nested
        nested._report_strays()

    def _report_strays(self) -> None:
        for key in self._values or ():
            if key not in self._asked and isinstance(key, str):
                known = ", ".join(dict.fromkeys(self._asked)) or "none"
                message = f"is not a known key (known: {known})"
                self._problems.append(Problem((*self._loc, key), message, "unknown_key"))


class Field:
    """A definition is a subclass with a ``name``; a field of a document is an instance of it."""

    name: str = ""
    status: str = "read"
    """``"read"``, ``"unknown"`` (no definition has the name) or ``"faulty"``."""
    configuration: dict[str, Any]
    """As the document gives it."""

    _definitions: ClassVar[dict[str, type[Any]]]
    _may_be_waived: ClassVar[bool] = False

    def configure(self, config: Configuration) -> None:
        """Read each member of the configuration, and keep what the other methods need."""

    def __repr__(self) -> str:
        settings = f" {self.configuration}" if self.configuration else ""
        return f"<{'' if self.status == 'read' else f'{self.status} '}{self.name}{settings}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Field) or type(other) is not type(self):
            return NotImplemented
        return (self.name, self.configuration) == (other.name, other.configuration)

    def __hash__(self) -> int:
        return hash(self.name)

    @classmethod
    def _definition(cls, name: str) -> type[Self] | None:
        return cls._definitions.get(name)

    @classmethod
    def _read(cls, value: Any, loc: Location, problems: list[Problem]) -> Self:
        name, values = (value, None) if isinstance(value, str) else _open(cls, value, loc, problems)
        definition = cls._definition(name) if name is not None else None
        if definition is None and name is not None and not _NAME.fullmatch(name):
            message = f"{show(name)} is neither a lower-case name nor a URI"
            problems.append(Problem(loc if value is name else (*loc, "name"), message))
            name = None
        field = (definition or cls)()
        field.name = name or ""
        field.configuration = values if isinstance(values, dict) else {}
        if name is None or values is ABSENT:
            field.status = "faulty"
        elif definition is None:
            field.status = "unknown"
        else:
            config = Configuration(values, (*loc, "configuration"), problems)
            field.configure(config)
            config._report_strays()
            if config.faulty:
                field.status = "faulty"
            elif problem := field._name_problem():
                problems.append(problem.under(*loc))
                field.status = "faulty"
        return field

    def _name_problem(self) -> Problem | None:
        """Judge a name that carries a setting, as ``r16`` does."""
        return None


def _open(
    kind: type[Field], value: Any, loc: Location, problems: list[Problem]
) -> tuple[str | None, Any]:
    """Return a field's name and configuration: None if it has none, ``ABSENT`` if it is wrong."""
    if not isinstance(value, dict):
        problems.append(wrong_type(loc, "a name, or an object with a name", value))
        return None, None
    name = value.get("name", ABSENT)
    if name is ABSENT:
        problems.append(Problem((*loc, "name"), "is required", "missing_key"))
    elif not isinstance(name, str):
        problems.append(wrong_type((*loc, "name"), "a string", name))
    values = value.get("configuration")
    if not isinstance(values, dict) and "configuration" in value:
        problems.append(wrong_type((*loc, "configuration"), "an object", values))
        values = ABSENT
    must = value.get("must_understand", True)
    if not isinstance(must, bool):
        problems.append(wrong_type((*loc, "must_understand"), "true or false", must))
    elif not must and not kind._may_be_waived:
        message = "cannot be false: no array can be read without this field"
        problems.append(Problem((*loc, "must_understand"), message))
    for key in value:
        if key not in _FIELD_KEYS and isinstance(key, str):
            message = "is not a key of a field (name, configuration, must_understand)"
            problems.append(Problem((*loc, key), message, "unknown_key"))
    return name if isinstance(name, str) else None, values


def register(definition: type[F]) -> type[F]:
    """Make a codec or data type known to validation and reading, in this process.

    Use it as a class decorator. A name that leafcube defines is a ``ValueError``; registering one
    of your own again replaces it.

    Examples
    --------
    >>> import leafcube as lc
    >>> @lc.metadata.register
    ... class Bfloat16(lc.metadata.DataType):
    ...     name = "example.bfloat16"
    ...     storage = "multi_byte"
    >>> lc.metadata.storage_of("example.bfloat16")
    'multi_byte'
    >>> lc.metadata.unregister(Bfloat16)
    """
    is_field = isinstance(definition, type) and hasattr(definition, "_definitions")
    if not is_field or getattr(definition, "kind", "") is None:
        raise TypeError(f"expected a subclass of a kind of codec or of DataType: {definition!r}")
    if not isinstance(definition.name, str) or not _NAME.fullmatch(definition.name):
        raise ValueError(f"name must be a lower-case name or a URI, got {definition.name!r}")
    _refuse_built_in(definition._definition(definition.name))
    definition._definitions[definition.name] = definition
    return definition


def unregister(definition: type[Field]) -> None:
    """Undo :func:`register`. A definition that is not registered is a ``ValueError``.

    Examples
    --------
    >>> import leafcube as lc
    >>> class Nibble(lc.metadata.DataType):
    ...     name = "example.nibble"
    ...     storage = "single_byte"
    >>> lc.metadata.unregister(lc.metadata.register(Nibble))
    >>> lc.metadata.storage_of("example.nibble") is None
    True
    """
    if not hasattr(definition, "_definitions") or definition._definition(definition.name) is None:
        raise ValueError(f"{definition!r} is not registered")
    _refuse_built_in(definition._definition(definition.name))
    del definition._definitions[definition.name]


def _refuse_built_in(definition: type[Field] | None) -> None:
    if definition is not None and definition in _BUILT_IN:
        raise ValueError(f"{definition.name!r} is defined by leafcube itself")


def built_in(*names: str) -> Callable[[type[F]], type[F]]:
    """Register one of leafcube's own definitions under each of ``names``."""

    def decorate(definition: type[F]) -> type[F]:
        definition.name = names[0]
        _BUILT_IN.add(definition)
        definition._definitions.update(dict.fromkeys(names, definition))
        return definition

    return decorate
