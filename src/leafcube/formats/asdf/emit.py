"""Plain values to YAML nodes, and nodes to the text of a tree."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import yaml
from yaml.representer import SafeRepresenter

from leafcube.formats.asdf import limits, paths
from leafcube.formats.asdf.tree import ASDF_TAG, COMPLEX_TAG, YAML_TAG

ROOT_TAG = f"{ASDF_TAG}core/asdf-1.1.0"
INTEGERS = range(-(2**63) + 2, 2**63)
"""What Python asdf allows as a literal."""
_PLAIN_TYPES = (type(None), bool, int, float, str, bytes, datetime.datetime, datetime.date)
_REPRESENTER = SafeRepresenter()


def scalar_node(value: Any, path: str) -> yaml.Node:
    """Return the node of one plain value. ``path`` is for messages."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        value = value.item()
    if isinstance(value, complex):
        return yaml.ScalarNode(COMPLEX_TAG, repr(complex(value)))
    kind = next((kind for kind in _PLAIN_TYPES if isinstance(value, kind)), None)
    if kind is None:
        raise TypeError(f"{path}: ASDF cannot hold a {type(value).__name__}")
    if kind is str:
        text = str.__str__(value)
        if not text.isascii() and any("\ud800" <= letter <= "\udfff" for letter in text):
            raise ValueError(f"{path}: the text {text[:40]!r} is not valid Unicode")
        # Readers of YAML 1.2 would take 1e3 or 0o7 for a number.
        style = "'" if text[:1] in "+-.0123456789" else None
        return yaml.ScalarNode(getattr(value, "tag", f"{YAML_TAG}str"), text, style=style)
    if kind is int and int(value) not in INTEGERS:
        raise ValueError(
            f"{path}: {value} is too large for a literal, which ASDF holds to 64 signed bits"
        )
    plain = kind(value) if kind in (int, float) else value
    return _REPRESENTER.yaml_representers[kind](_REPRESENTER, plain)


def to_node(value: Any, path: str, expand: Callable[[Any, str], Any], depth: int = 0) -> yaml.Node:
    """Return ``value`` as nodes. An object that occurs twice becomes an alias.

    ``expand(object, path)`` is asked once about each object that is no plain value, and answers
    with the plain values to write for it, or with the object itself.
    """
    built: dict[int, tuple[Any, yaml.Node]] = {}  # holding each object keeps its id its own

    def build(original: Any, path: str, depth: int) -> yaml.Node:
        if isinstance(original, _PLAIN_TYPES):
            return scalar_node(original, path)
        if id(original) in built:
            return built[id(original)][1]
        value = original if type(original) in (dict, list, tuple) else expand(original, path)
        if not isinstance(value, Mapping | list | tuple):
            return scalar_node(value, path)
        if depth >= limits.NESTING:
            raise ValueError(f"the tree nests deeper than the limit of {limits.NESTING} levels")
        children: list[Any] = []
        node: yaml.CollectionNode
        if isinstance(value, Mapping):
            node = yaml.MappingNode(getattr(value, "tag", f"{YAML_TAG}map"), children)
            built[id(original)] = original, node
            for key, item in value.items():
                if not isinstance(key, str | int | np.integer | np.bool_):
                    raise TypeError(f"{path or '/'}: a key must be a str, int or bool, got {key!r}")
                place = f"{path}/{paths.spell(key)}".lstrip("/")
                children.append((scalar_node(key, place), build(item, place, depth + 1)))
        else:
            node = yaml.SequenceNode(getattr(value, "tag", f"{YAML_TAG}seq"), children)
            built[id(original)] = original, node
            for number, item in enumerate(value):
                children.append(build(item, f"{path}/{number}", depth + 1))
            node.flow_style = all(isinstance(child, yaml.ScalarNode) for child in children)
        return node

    return build(value, path, depth)


def to_text(root: yaml.Node) -> bytes:
    """Return the document from ``%YAML`` to ``...``."""
    text: bytes = yaml.serialize(
        root,
        Dumper=yaml.CSafeDumper,
        encoding="utf-8",
        allow_unicode=True,
        explicit_start=True,
        explicit_end=True,
        version=(1, 1),
        tags={"!": ASDF_TAG},
        width=100,
    )
    if len(text) > limits.TREE_BYTES - 2**10:  # the opening lines count too
        raise ValueError(
            f"the tree would be larger than the limit of {limits.TREE_BYTES:,} bytes; "
            "store its large arrays in blocks rather than inline"
        )
    return text
