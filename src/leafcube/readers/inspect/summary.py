"""What a hive or a leaf holds, as text for a terminal and HTML for a notebook."""

import html
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from leafcube import cells as ranges
from leafcube import morton
from leafcube.cells import cell_size, depth_of
from leafcube.errors import FormatError
from leafcube.formats.hive import datum
from leafcube.readers.hive import naming
from leafcube.readers.hive.area import Bounds, bounds, format_bounds
from leafcube.readers.hive.catalog import Catalog
from leafcube.readers.hive.cell_array import array_document
from leafcube.readers.hive.commit import Commit
from leafcube.readers.hive.fields import WordArray
from leafcube.readers.hive.latitude import SPHERICAL, declared_latitude
from leafcube.readers.hive.schema import Field, fields_of_leaf

_MOST_WINDOWS = 12


def _holds(array: Field) -> str:
    is_values = array.is_digest and not array.holds_heights
    return f"t-digest of values in {array.units or 'no unit'}" if is_values else array.description


def _printable(text: str) -> str:
    """Escape control characters, since a store's own text must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@dataclass(frozen=True)
class Description:
    """A title, some labelled facts, and a table of fields."""

    title: str
    facts: dict[str, str]
    fields: Sequence[Field] = ()
    rows: Sequence[tuple[str, ...]] = ()
    """Another table to show instead, with its headings first."""

    def _table(self) -> list[tuple[str, ...]]:
        if self.rows:
            return list(self.rows)
        names = [field.name for field in self.fields]
        distinct = len(set(names)) == len(names)
        rows = [
            (f.name if distinct else f.path, _holds(f), f.kind * f.is_digest) for f in self.fields
        ]
        return [("field", "holds", "weights"), *rows] if rows else []

    def __str__(self) -> str:
        width = max(map(len, self.facts), default=0)
        lines = [self.title, *(f"  {key:{width}}  {fact}" for key, fact in self.facts.items())]
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += [""] if table else []
        lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join(map(_printable, lines))

    def html(self) -> str:
        def row(headings: Sequence[str], values: Sequence[str]) -> str:
            cells = [("th", text) for text in headings] + [("td", text) for text in values]
            tags = (f'<{t} style="text-align:left">{html.escape(text)}</{t}>' for t, text in cells)
            return f"<tr>{''.join(tags)}</tr>"

        facts = [row([key], [fact]) for key, fact in self.facts.items()]
        fields = [row([], cells) if i else row(cells, []) for i, cells in enumerate(self._table())]
        tables = "".join(f"<table>{''.join(rows)}</table>" for rows in (facts, fields) if rows)
        return f'<div class="tex2jax_ignore"><b>{html.escape(self.title)}</b>{tables}</div>'


def _length(order: int) -> str:
    metres = cell_size(order)
    value, unit = (metres / 1000, "km") if metres >= 1000 else (metres, "m")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _geometry(shard_order: int | None, cell_order: int, fields: Sequence[Field]) -> dict[str, str]:
    depth = depth_of(fields[0].chunk_cells or 0) if fields and fields[0].is_digest else None
    chunk_order = None if depth is None else cell_order - depth
    levels = {"shard": shard_order, "chunk": chunk_order}
    coarser = {name: order for name, order in levels.items() if order is not None}
    sizes = ", ".join(f"{name}s {_length(order)}" for name, order in coarser.items())
    return {
        "orders": ", ".join(f"{n} {k}" for n, k in (coarser | {"cell": cell_order}).items()),
        "cell size": _length(cell_order) + (f" ({sizes})" if sizes else ""),
    }


def _latitude(declared: str | None, given: str | None) -> str:
    if given is not None:
        return f"{given} (as given; the data states {declared or 'none'})"
    return declared or f"{SPHERICAL} (assumed, since the data states no dggs.latitude)"


def _extent(box: Bounds | None) -> str:
    return "none" if box is None else f"{format_bounds(box)} as (west, south, east, north)"


def _windows(catalog: Catalog) -> str:
    if catalog.manifest.schedule is None:
        return "none"
    spans = {w.label: f" [{w.start}, {w.end})" for w in catalog.manifest.windows if w.start}
    labels = [label + spans.get(label, "") for label in catalog.windows]
    if len(labels) > _MOST_WINDOWS:
        labels = [*labels[: _MOST_WINDOWS - 1], "...", f"{labels[-1]} ({len(labels)} in all)"]
    return f"{catalog.manifest.schedule}: {', '.join(labels) or 'none could be listed'}"


def _datum(fields: Sequence[Field], dataset: str | None = None) -> str:
    def said(array: Field) -> str:
        if array.reference is not None:
            return f"none: heights are above {array.reference}"
        if array.stored_datum not in (None, array.datum):
            return f"{array.datum} (converted from {array.stored_datum})"
        is_implied = dataset and array.datum and not datum.stored(array.attributes)
        return f"{array.datum} (that of {dataset})" if is_implied else array.datum or "not recorded"

    heights = [array for array in fields if array.holds_heights]
    datums = {array.name: said(array) for array in [a for a in heights if a.is_digest] or heights}
    if len(set(datums.values())) > 1:
        return "; ".join(f"{name}: {text}" for name, text in datums.items())
    return next(iter(datums.values()), "not recorded")


def _dataset(catalog: Catalog) -> str:
    """Name the products: in our own hives each field has its own."""
    manifest, fields = catalog.manifest, catalog.root.own_fields
    if not fields:
        return " version ".join(filter(None, (manifest.dataset, manifest.dataset_version)))
    products = {name: ", ".join(filter(None, own.products)) for name, own in fields.items()}
    if len(set(products.values())) == 1:
        return next(iter(products.values()))
    return "; ".join(f"{name}: {text}" for name, text in products.items() if text)


def _levels(catalog: Catalog) -> str:
    try:
        levels = catalog.levels
    except FormatError as error:
        return f"{catalog.manifest.cell_order} (leaves); the pyramid is unreadable: {error}"
    # Without a root coverage, looking for them would list the whole hive.
    looked = len(levels) > 1 and catalog.directory.listed is not None
    built = catalog.built_levels() if looked else [level.cell_order for level in levels]
    kinds: dict[str, list[str]] = {}
    for order, _, role in levels:
        kind = "leaves" if role == "leaf" else f"{role}s" if looked else f"{role}s, as declared"
        kinds.setdefault(kind if order in built else "declared, not built", []).append(str(order))
    return "; ".join(f"{', '.join(orders)} ({kind})" for kind, orders in kinds.items())


def _selection(catalog: Catalog) -> dict[str, str]:
    parts = ["an area"] if catalog.areas else []
    parts += [f"when {catalog.period}"] if catalog.period else []
    parts += [] if catalog.given_order is None else [f"cells of order {catalog.order}"]
    return {"selected": "; ".join(parts)} if parts else {}


def _leaves(catalog: Catalog) -> str:
    shards, checked = catalog.survey
    source = "listing" if catalog.directory.listed is None else "root coverage"
    return f"{'' if checked else 'up to '}{ranges.size(shards):,}, from the {source}"


def hive_summary(catalog: Catalog, *, forgiving: bool = False) -> Description:
    """Describe a hive. If ``forgiving``, as a repr is, a failed read is shown and not raised."""
    manifest = catalog.manifest
    facts = {"dataset": source} if (source := _dataset(catalog)) else {}
    facts["format"] = f"morton-hive/{manifest.revision}"
    facts |= {"window": catalog.window} if catalog.window else {}
    facts |= _selection(catalog)
    fields: list[Field] = []
    findings: dict[str, Callable[[], str]] = {"windows": lambda: _windows(catalog)}
    if catalog.window or manifest.schedule is None:
        findings = {
            "latitude": lambda: _latitude(catalog.declared_latitude, catalog.given_latitude),
            "vertical datum": lambda: _datum(
                fields, None if catalog.root.own_fields else manifest.dataset
            ),
            "extent": lambda: _extent(catalog.extent),
            "leaves": lambda: _leaves(catalog),
            "levels": lambda: _levels(catalog),
        } | findings
    try:
        if "leaves" in findings:
            fields = list(catalog.schema.fields.values())
        found = {label: find() for label, find in findings.items()}
        if "leaves" in findings and not fields and catalog.first_leaf:
            found["fields"] = "none could be listed"
    except (OSError, FormatError) as error:
        if not forgiving:
            raise
        found = {"unreadable": str(error)}
    facts |= _geometry(manifest.shard_order, manifest.cell_order, fields)
    return Description(f"Hive {catalog.store.name}", facts | found, fields)


def is_leaf(commit: Commit) -> bool:
    """Tell a leaf or a flat store, committed or not, from any other group."""
    if commit.stamp is not None or commit.store is not commit.root:
        return True
    return any(posixpath.basename(path) == "morton" for path in naming.array_paths(commit))


def leaf_summary(commit: Commit, latitude: str | None = None) -> Description:
    """Describe one leaf or flat store, committed or not."""
    fields, stamp = fields_of_leaf(commit), commit.stamp
    facts: dict[str, str] = {}
    if fields:
        folder = posixpath.dirname(fields[0].path)
        group = [field for field in fields if posixpath.dirname(field.path) == folder]
        facts |= _placement(commit, folder, group, latitude)
    if any(field.datum for field in fields):
        facts["vertical datum"] = _datum(fields)
    if stamp is None:
        facts["stamp"] = commit.absence or "none: an unfinished leaf, or a flat store"
    else:
        labels = {"written": "written_at", "window": "window", "observed cells": "cells_with_data"}
        record = stamp.record
        facts |= {label: str(record[key]) for label, key in labels.items() if key in record}
        facts["coverage"] = (commit.coverage and commit.coverage.encoding) or "not exact"
        facts |= {"role": stamp.role} if stamp.role else {}
    if commit.store is not commit.root:
        facts["version"] = commit.store.split()[1]
    return Description(f"Leaf {commit.root.name}", facts, fields)


def _a_cell(commit: Commit, folder: str, length: int) -> tuple[int, int, int] | None:
    """Return the NESTED index and the order of one of a group's cells, and how many it has."""
    store = commit.store.child(f"{folder}/morton")
    if (document := array_document(store)) is not None:
        words = WordArray(store, document)
        written = next((chunk[chunk != 0][0] for _, chunk in words.samples() if chunk.any()), None)
        return None if written is None else (*morton.to_nested(written), words.length)
    if not (commit.coverage and commit.coverage.box and folder.isdecimal()):
        return None
    index, order = morton.to_nested(morton.from_decimal(commit.coverage.box[0]))
    return (index << 2 * int(folder)) >> 2 * order, int(folder), length


def _placement(
    commit: Commit, folder: str, fields: Sequence[Field], latitude: str | None
) -> dict[str, str]:
    if (cell := _a_cell(commit, folder, (0, *fields[0].shape)[-1])) is None:
        return {}
    index, cell_order, length = cell
    declared, depth = declared_latitude(commit, folder), depth_of(length)
    order = None if depth is None or depth > cell_order else cell_order - depth
    facts = _geometry(order, cell_order, fields) | {"latitude": _latitude(declared, latitude)}
    if order is None:
        return facts
    shard = index // length
    box = bounds(np.array([[shard, shard + 1]]), order, latitude or declared or SPHERICAL)
    name = morton.to_decimal(morton.from_nested(shard, order))
    return {"shard": name, **facts, "extent": _extent(box)}
