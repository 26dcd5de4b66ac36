"""Changes to a tree's YAML nodes, which keep every other scalar's spelling, tag and alias."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from leafcube.errors import FormatError
from leafcube.formats.asdf import emit, paths, tree
from leafcube.formats.asdf.tree import YAML_TAG


def compose(text: bytes) -> yaml.MappingNode:
    """Return the root node. ``tree.load`` must have passed the text: libyaml recurses here."""
    try:
        root = yaml.compose(text, Loader=yaml.CSafeLoader)
    except yaml.YAMLError as error:  # such as one anchor given twice
        raise FormatError(f"the tree cannot be rewritten: {' '.join(str(error).split())}") from None
    return root if isinstance(root, yaml.MappingNode) else yaml.MappingNode(emit.ROOT_TAG, [])


def _value_of(node: yaml.Node) -> Any:
    """Return a scalar node's value, and any other node as it is."""
    return tree.scalar(node.value, node.tag) if isinstance(node, yaml.ScalarNode) else node


def _entries(mapping: yaml.MappingNode) -> dict[Any, tuple[yaml.Node, yaml.Node]]:
    """Map each key to its pair of nodes, those merged in with ``<<`` included."""
    entries: dict[Any, tuple[yaml.Node, yaml.Node]] = {}
    waiting, seen = [mapping], set()
    while waiting:
        source = waiting.pop()
        if id(source) not in seen:
            seen.add(id(source))
            for key, value in reversed(source.value):
                if key.tag != f"{YAML_TAG}merge":
                    entries.setdefault(_value_of(key), (key, value))
                else:
                    waiting += (
                        value.value[::-1] if isinstance(value, yaml.SequenceNode) else [value]
                    )
    return entries


def _own_copy(node: yaml.Node, path: str) -> yaml.Node:
    """Copy a node on the way to a change, so that its aliases elsewhere stay as they were."""
    if isinstance(node, yaml.ScalarNode) or tree.is_ndarray_tag(node.tag):
        raise TypeError(f"{path!r} leads through an array or a single value, which holds nothing")
    if isinstance(node, yaml.MappingNode) and list(_entries(node)) == ["$ref"]:
        raise ValueError(f"{path!r} leads through a reference; give the path of its target")
    node = copy.copy(node)
    node.value = list(node.value)
    return node


def put(root: yaml.MappingNode, path: str, value: yaml.Node) -> None:
    """Set ``value`` at ``path``. Missing mappings are made, and a list grows at its end."""
    steps = paths.split(path)
    if not steps:
        raise ValueError("the path is empty; write_asdf replaces a whole tree")
    node: yaml.Node = root
    for number, step in enumerate(steps, 1):
        old: yaml.Node = yaml.MappingNode(f"{YAML_TAG}map", [])
        if isinstance(node, yaml.MappingNode):
            if step.kind == "index":
                raise KeyError(f"{path!r} has the index [{step.text}] where there is no list")
            entries = _entries(node)
            try:
                key, old = entries[paths.find_key(entries, step)]
            except KeyError:
                key = emit.scalar_node(step.text, path)
            own = (at for at, pair in enumerate(node.value) if pair[0] is key)
            place = next(own, len(node.value))
        elif step.kind != "key" and step.text == str(len(node.value)):
            place = len(node.value)
        else:
            try:
                place = paths.find_index(len(node.value), step)
            except KeyError:
                raise KeyError(
                    f"{path!r}: a list of {len(node.value)} has no {step.text!r}"
                ) from None
            old = node.value[place]
        new = value if number == len(steps) else _own_copy(old, path)
        node.value[place : place + 1] = [(key, new) if isinstance(node, yaml.MappingNode) else new]
        node = new


def sources(root: yaml.Node) -> Iterator[tuple[yaml.MappingNode, Any]]:
    """Yield each mapping that has a ``source``, an ndarray or not, with that source."""
    waiting, seen = [root], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.ScalarNode) or id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            waiting += [value for _, value in node.value]
            if entry := _entries(node).get("source"):
                yield node, _value_of(entry[1])


def renumber(root: yaml.Node, numbers: Mapping[int, int]) -> None:
    """Give each ndarray whose source is a key of ``numbers`` the source that it maps to."""
    for node, source in list(sources(root)):
        moved = type(source) is int and numbers.get(source, source) != source
        if moved and tree.is_ndarray_tag(node.tag):
            put(node, "source", emit.scalar_node(numbers[source], "source"))
