"""Places in a tree: libasdf's paths, and the JSON pointers of references."""

import re
from collections.abc import Container
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from leafcube.formats.asdf import tree

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PART = re.compile(rf"(?:({_QUOTED})|\[([-+]?[0-9]{{1,30}})\]|([^/]+))(?:/|\Z)", re.DOTALL)
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}").fullmatch
_NEEDS_NO_QUOTES = re.compile(r"""[^/'"\[][^/]*""").fullmatch


class Step(NamedTuple):
    """One part of a path, and what its spelling says it is."""

    text: str
    kind: Literal["key", "index", "either"] = "either"


def split(path: str) -> list[Step]:
    """Cut a path such as ``tables/[0]/'a/b'`` into steps."""
    if not isinstance(path, str):
        raise TypeError(f"path must be a string such as 'roman/data', got {path!r}")
    steps, position = [], int(path.startswith("/"))
    while position < len(path):
        part = _PART.match(path, position)
        if part is None:
            raise KeyError(f"the path {path!r} has an empty part")
        quoted, index, bare = part.groups()
        if quoted:
            steps.append(Step(re.sub(r"""\\(['"\\/])""", r"\1", quoted[1:-1]), "key"))
        else:
            steps.append(Step(index, "index") if index else Step(bare))
        position = part.end()
    return steps


def pointer(fragment: str) -> list[Step]:
    """Cut the part of a reference after ``#`` into steps."""
    parts = unquote(fragment).removeprefix("/").split("/") if fragment.strip("/") else []
    return [Step(part.replace("~1", "/").replace("~0", "~")) for part in parts]


def spell(key: Any, siblings: Container[Any] = ()) -> str:
    """Return the part of a path that leads to ``key`` in a mapping that has ``siblings``."""
    if not isinstance(key, str):
        text = "null" if key is None else str(key)
        return f"+{text}" if text in siblings and text.isdecimal() else text
    if _NEEDS_NO_QUOTES(key):
        return key
    return "'" + re.sub(r"(['\\])", r"\\\1", key) + "'"


def find_key(keys: Container[Any], step: Step) -> Any:
    """Return the key that ``step`` names, or raise ``KeyError``."""
    if step.kind != "index":
        if step.text in keys:
            return step.text
        # The key written as 00000010 is the integer 8, and the one written as no is False.
        if step.text and (value := tree.scalar(step.text)) in keys:
            return value
        if _INTEGER(step.text) and int(step.text) in keys:
            return int(step.text)
    raise KeyError(step.text)


def find_index(length: int, step: Step) -> int:
    """Return the place that ``step`` names in a list, or raise ``KeyError``."""
    if step.kind != "key" and _INTEGER(step.text) and -length <= int(step.text) < length:
        return int(step.text) % length
    raise KeyError(step.text)


def child(node: Any, step: Step) -> Any:
    """Return what ``step`` names in ``node``, or raise ``KeyError``."""
    if isinstance(node, dict):
        return node[find_key(node, step)]
    return node[find_index(len(node) if isinstance(node, list) else 0, step)]
