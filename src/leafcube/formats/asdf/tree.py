"""YAML text to plain values, built from libyaml's events with no recursion and no code run."""

import re
from typing import Any

import yaml
from yaml.constructor import SafeConstructor
from yaml.resolver import Resolver

from leafcube.errors import FormatError
from leafcube.formats.asdf import limits

YAML_TAG = "tag:yaml.org,2002:"
ASDF_TAG = "tag:stsci.edu:asdf/"
COMPLEX_TAG = f"{ASDF_TAG}core/complex-1.0.0"
NDARRAY_TAG = f"{ASDF_TAG}core/ndarray-"

_VERSION = r"[0-9]+(?:\.[0-9]+){2}(?:[-+][\w.]+)?"
_IS_NDARRAY = re.compile(re.escape(NDARRAY_TAG) + _VERSION).fullmatch
_HAS_UNIT = re.compile(
    rf"(?:{re.escape(ASDF_TAG)}(?:unit/quantity|(?:core|table)/(column))"
    rf"|tag:astropy\.org:astropy/coordinates/(?:angle|latitude|longitude))-{_VERSION}"
).fullmatch
_SCALAR_TAGS = {
    YAML_TAG + name for name in ("null", "bool", "int", "float", "binary", "timestamp", "str")
}
_UNTAGGED = {None, "!", f"{YAML_TAG}map", f"{YAML_TAG}seq"}
_LONGEST_NUMBER = 1000  # base-60 integers take quadratic time
_COMMON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+(?:e[-+][0-9]+)?)?").fullmatch
_RESOLVER, _CONSTRUCTOR = Resolver(), SafeConstructor()
_MERGE, _NO_KEY = object(), object()
_TOO_EXPANSIVE = f"its aliases expand past the limit of {limits.EXPANSION:,} nodes"


class TaggedDict(dict[Any, Any]):
    """A mapping with its full YAML tag in ``.tag``."""

    __slots__ = ("tag",)
    tag: str


class TaggedList(list[Any]):
    """A list with its full YAML tag in ``.tag``."""

    __slots__ = ("tag",)
    tag: str


class TaggedStr(str):
    """A scalar's text with its full YAML tag in ``.tag``."""

    tag: str


def is_ndarray_tag(tag: str) -> bool:
    return _IS_NDARRAY(tag) is not None


def is_ndarray(node: Any) -> bool:
    return isinstance(node, TaggedDict | TaggedList) and is_ndarray_tag(node.tag)


def values_key(node: Any) -> str | None:
    """Return the key under which a quantity or a table's column has the values of its unit."""
    tag = _HAS_UNIT(node.tag) if isinstance(node, TaggedDict) else None
    return tag and ("data" if tag[1] else "value")


def reference_of(node: Any) -> str | None:
    """Return the URI of a ``{$ref: URI}`` node, or None for any other node."""
    uri = node.get("$ref") if isinstance(node, dict) and len(node) == 1 else None
    return uri if isinstance(uri, str) else None


def scalar(text: str, tag: str | None = None) -> Any:
    """Return the value of a tagged scalar, or of a plain one by the rules of YAML 1.1."""
    if tag is None:
        if number := _COMMON_NUMBER(text):
            return float(text) if number[1] else int(text)
        if len(text) > _LONGEST_NUMBER:
            return text
        tag = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        if tag == f"{YAML_TAG}str" or tag not in _SCALAR_TAGS:
            return text
    try:
        if tag == COMPLEX_TAG:
            return complex(re.sub(r"[iI](?=\)?$)", "j", text))
        if tag in _SCALAR_TAGS and (len(text) <= _LONGEST_NUMBER or not tag.endswith("int")):
            return _CONSTRUCTOR.yaml_constructors[tag](_CONSTRUCTOR, yaml.ScalarNode(tag, text))
    except (ValueError, LookupError, AttributeError, OverflowError, yaml.YAMLError):
        pass  # a 13th month spoils one value, not the file
    kept = TaggedStr(text)
    kept.tag = tag
    return kept


def load(text: bytes, first_line: int = 1) -> Any:
    """Parse one YAML document that starts on ``first_line`` of its file.

    An alias gives the very object of its anchor, so the result may hold cycles.
    """
    parser = yaml.CBaseLoader(text)
    try:
        return _build(parser)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        quoted = text.split(b"\n", line + 1)[line : line + 1] or [b""]
        cause = " ".join(filter(None, (error.problem, error.context)))
        raise FormatError(
            f"the YAML on line {first_line + line} cannot be read: {cause}: "
            f"{quoted[0][:80].decode(errors='replace').strip()!r}"
        ) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise FormatError(f"the YAML is not UTF-8 text: {' '.join(str(error).split())}") from None


def _refusal(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _merge(mapping: dict[Any, Any], merged: Any, most: int, event: Any) -> int:
    """Apply ``<<`` and count its entries. Own keys win, and then those of the earlier source."""
    sources = merged if isinstance(merged, list) else [merged]
    if not all(isinstance(source, dict) for source in sources):
        raise _refusal("only mappings can be merged with <<", event)
    # Counted again here, as the alias of a mapping that is still open stands for one node.
    if (count := len(sources) + sum(map(len, sources))) > most:
        raise _refusal(_TOO_EXPANSIVE, event)
    for source in sources:
        for key, value in source.items():
            mapping.setdefault(key, value)
    return count


def _build(parser: Any) -> Any:
    # One loop with everything in locals: it runs once for each of a tree's many events.
    scalar_event, alias_event = yaml.ScalarEvent, yaml.AliasEvent
    mapping_start, mapping_end = yaml.MappingStartEvent, yaml.MappingEndEvent
    sequence_start, sequence_end = yaml.SequenceStartEvent, yaml.SequenceEndEvent
    plain: dict[str, Any] = {}
    anchors: dict[str, list[Any]] = {}  # the node, and how many nodes it stands for
    enclosing: list[tuple[Any, bool, Any, list[Any] | None, int]] = []
    documents: list[Any] = []
    container: Any = documents
    in_mapping, key, written, added = False, _NO_KEY, 0, 0
    value: Any
    for event in iter(parser.get_event, None):
        kind = type(event)
        if kind is scalar_event:
            value = event.value
            if event.tag is not None:
                # PyYAML writes a time inside braces as ! '...', and means it to be resolved.
                value = scalar(value, None if event.tag == "!" else event.tag)
            elif not event.style:
                if value in plain:
                    value = plain[value]
                elif value != "<<":
                    value = plain[event.value] = scalar(value)
                elif in_mapping and key is _NO_KEY:
                    value = _MERGE
            if event.anchor is not None:
                anchors[event.anchor] = [event.value if value is _MERGE else value, 1]
        elif kind is mapping_start or kind is sequence_start:
            if len(enclosing) == limits.NESTING:
                raise _refusal(f"it nests deeper than the limit of {limits.NESTING} levels", event)
            if event.tag in _UNTAGGED:
                value = {} if kind is mapping_start else []
            else:
                value = TaggedDict() if kind is mapping_start else TaggedList()
                value.tag = event.tag
            anchored = None
            if event.anchor is not None:
                anchored = anchors[event.anchor] = [value, 1]
            enclosing.append((container, in_mapping, key, anchored, written + added))
            container, in_mapping, key = value, kind is mapping_start, _NO_KEY
            continue
        elif kind is mapping_end or kind is sequence_end:
            value = container
            container, in_mapping, key, anchored, before = enclosing.pop()
            if anchored:
                anchored[1] += written + added - before
        elif kind is alias_event:
            if event.anchor not in anchors:
                raise _refusal(f"the alias *{event.anchor} has no anchor before it", event)
            value, size = anchors[event.anchor]
            added += size - 1
            if added > limits.EXPANSION:
                raise _refusal(_TOO_EXPANSIVE, event)
        elif kind is yaml.DocumentStartEvent and documents:
            raise _refusal("a second document starts", event)
        else:
            continue

        written += 1
        if not in_mapping:
            container.append(value)
        elif key is _NO_KEY:
            if kind is not scalar_event and isinstance(value, dict | list):
                raise _refusal("a key is a mapping or a list", event)
            key = value
        else:
            if key is _MERGE:
                added += _merge(container, value, limits.EXPANSION - added, event)
            else:
                container[key] = value
            key = _NO_KEY
    return documents[0] if documents else None
