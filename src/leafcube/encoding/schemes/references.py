"""``array_ref``: an empty array that names another with the same contents.

The format's own hash is of the input, which a lossy target cannot be checked against. So a
reference also carries a checksum of its target as stored, beside ``encoding``. The target gets
the same attribute, which tells a writer that it is referred to, and a reader that it is still
the same array.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xxhash
import zarr
from zarr.abc.buffer import Buffer

from leafcube.encoding.attributes import Attributes
from leafcube.encoding.blocks import Array
from leafcube.encoding.schemes.direct import Direct
from leafcube.encoding.schemes.scheme import Coder, EncodingPlan, worst
from leafcube.encoding.storage.chunks import Objects, read_stored
from leafcube.encoding.storage.transaction import PREVIOUS, UNFINISHED, Transaction
from leafcube.encoding.storage.writer import slabs
from leafcube.kernels import as_input
from leafcube.tiles.indexing import Outer

CHECKSUM = "leafcube_checksum"


def checksum(target: Attributes, parts: Iterable[Array]) -> str:
    """Return a digest of an array's encoding and of its stored elements, given in ``parts``."""
    array = target.array
    described = json.dumps([target.document, array.shape, array.dtype.name], sort_keys=True)
    digest = xxhash.xxh3_64(described.encode())
    for part in parts:
        digest.update(as_input(part, part.dtype.newbyteorder("<")).view(np.uint8).data)
    return f"xxh3:{digest.hexdigest()}"


def is_within(path: str, node: str) -> bool:
    return f"{path}/".startswith(f"{node}/")


def mark_target(transaction: Transaction, plan: EncodingPlan) -> None:
    """If ``plan`` is a reference, give its target the same checksum, if the store can."""
    if CHECKSUM not in plan.other_attributes or not transaction.store.supports_deletes:
        return
    key = f"{plan.encoding['target']}/{transaction.attributes_key}"
    (document,) = transaction.get([key])
    attributes = transaction.attributes(document)
    if document is not None and (marked := attributes | plan.other_attributes) != attributes:
        node = {transaction.attributes_key: document}
        transaction.put(key, transaction.with_attributes(node, marked))


def refer(
    plan: EncodingPlan, digest: str, group: zarr.Group, target_path: str
) -> EncodingPlan | None:
    """Return a reference to ``target_path``, if that holds just what ``plan`` would store."""
    data, coder, errors = plan.data, Coder(plan.scheme, plan.data), []

    def matching_slabs(target: Attributes) -> Iterable[Array]:
        shape = target.array.shape
        for rows in slabs(shape, target.array.chunks[0]):
            codes, lost = coder.encode(rows)
            if not np.array_equal(read_stored(target, Outer.of(rows, shape)), codes):
                raise ValueError("the target has changed")
            errors.append(lost)
            yield codes

    try:
        zarr_format = group.metadata.zarr_format
        target = Attributes(zarr.open_array(group.store, path=target_path, zarr_format=zarr_format))
        layout = (plan.scheme.stored_shape(data.shape), plan.scheme.stored_dtype, plan.encoding)
        if (target.array.shape, target.array.dtype, target.document) != layout:
            return None
        stored = checksum(target, matching_slabs(target))
    except (FileNotFoundError, ValueError):  # gone, damaged or something else by now
        return None
    encoding = {
        "name": "array_ref",
        "target": target_path,
        "hash": digest,
        "original_shape": list(data.shape),
        "original_dtype": str(data.dtype),
    }
    nothing = Direct.unchanged(data.dtype)
    return EncodingPlan(
        data[:0], nothing, encoding, worst(errors), other_attributes={CHECKSUM: stored}
    )


def _nodes(transaction: Transaction, documents: Objects) -> Iterator[tuple[str, str, Buffer]]:
    """Yield each node's path, and the key and the bytes of the attributes that count for it."""
    name = transaction.attributes_key
    for key, document in documents.items():
        node, _, last = key.rpartition("/")
        owner = node.removesuffix(f"/{PREVIOUS}")
        if last != name or PREVIOUS in owner.split("/"):
            continue
        if owner == node or transaction.is_unfinished(documents.get(f"{owner}/{name}")):
            yield owner, key, document


def rehome(transaction: Transaction, path: str, old: Objects) -> None:
    """Move each array in ``old`` that is referred to from outside into its first reference."""
    name = transaction.attributes_key
    targets = {}
    for node, _, document in _nodes(transaction, {f"{path}/{k}": v for k, v in old.items()}):
        if CHECKSUM.encode() in document.to_bytes():
            attributes = transaction.attributes(document)
            if _target_of(attributes) is None:
                targets[node] = attributes
    if not targets:
        return
    keys = sorted(key for key in transaction.keys("") if key.endswith(f"/{name}"))
    stored = {k: v for k, v in zip(keys, transaction.get(keys), strict=True) if v is not None}
    heirs: dict[str, str] = {}
    for node, key, found in _nodes(transaction, stored):
        attributes = transaction.attributes(found)
        target = _target_of(attributes)
        if target is None or target not in targets or is_within(node, path):
            continue
        if attributes.get(CHECKSUM) != targets[target].get(CHECKSUM):
            continue  # it lost its data before
        if target in heirs:
            attributes["encoding"]["target"] = heirs[target]
            transaction.put(key, transaction.with_attributes({name: found}, attributes))
        else:
            heirs[target] = node
            _copy(
                transaction, target, node, {**attributes, "encoding": targets[target]["encoding"]}
            )


def _target_of(attributes: dict[str, Any]) -> str | None:
    encoding = attributes.get("encoding")
    target = encoding.get("target") if isinstance(encoding, dict) else None
    return target if isinstance(target, str) else None


def _copy(transaction: Transaction, source: str, path: str, attributes: dict[str, Any]) -> None:
    chunks = transaction.contents(source)
    documents = {transaction.attributes_key: transaction.with_attributes(chunks, attributes)}
    del chunks[transaction.attributes_key]
    if transaction.zarr_format == 2:
        documents[".zarray"] = chunks.pop(".zarray")
    transaction.replace(path, transaction.contents(path), documents, lambda put: put(chunks))


def _finished(link: Attributes) -> Attributes:
    """In the place of an array whose writer was stopped, return what it was replacing."""
    if link.name != UNFINISHED:
        return link
    array = link.array
    try:
        place = array.store_path / PREVIOUS
        return Attributes(zarr.open_array(place, zarr_format=array.metadata.zarr_format, mode="r"))
    except (FileNotFoundError, ValueError):
        return link


def follow(start: Attributes, root: zarr.Group | None) -> list[Attributes]:
    """Return the chain from an array through any references to the one that holds the data."""
    chain, visited = [_finished(start)], set()
    while (link := chain[-1]).name == "array_ref":
        path = link.text("target")
        if root is None:
            raise ValueError(f"{link.array.store_path} refers to {path!r}: pass zarr_root")
        if path in visited:
            raise start.damaged(f"its references form a cycle through {path!r}")
        visited.add(path)
        chain.append(_finished(Attributes(_open_target(link, root, path))))
    return chain


def _open_target(link: Attributes, root: zarr.Group, path: str) -> "zarr.Array[Any]":
    # Paths count from the store's root, and the caller's root may be a group further down.
    for candidate in dict.fromkeys((path, path.removeprefix(f"{root.path}/"))):
        try:
            node = root[candidate]
        except KeyError:
            continue
        except (TypeError, ValueError) as error:
            raise link.damaged(f"its target {path!r} cannot be opened: {error}") from error
        if isinstance(node, zarr.Array):
            return node
    raise link.damaged(f"its target {path!r} was not found, or is not an array")


def verify(chain: list[Attributes], whole: Array | None) -> None:
    """Refuse a chain whose target has changed; ``whole`` is its stored array, if that was read.

    For a part, the target's own copy of the checksum vouches for it, so no other chunk is read.
    """
    target = chain[-1]
    for link in chain[:-1]:
        wanted = link.array.attrs.get(CHECKSUM)
        if wanted is None or (whole is None and target.array.attrs.get(CHECKSUM) == wanted):
            continue
        if whole is None:
            whole = read_stored(target, Outer.of(..., target.array.shape))
        if checksum(target, [whole]) != wanted:
            raise link.damaged(f"its target {target.array.path!r} has changed since it was written")
