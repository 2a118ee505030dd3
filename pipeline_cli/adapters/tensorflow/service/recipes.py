"""Writes what a worker needs to know of a plan as bytes, called a recipe, and reads them back."""

from __future__ import annotations

import functools
import json
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import SpecError, refusal
from pipeline_cli.core.fields import Count, Field, Schema, field_for_worker, field_on_worker
from pipeline_cli.core.registry import plugin_of
from pipeline_cli.core.variables import with_values
from pipeline_cli.engine.caching.entry_keys import PathColumn, path_columns
from pipeline_cli.engine.caching.storing import PlannedEntry
from pipeline_cli.io.store.entries import Draft, Entry, read_entry
from pipeline_cli.io.store.fingerprints import digest, library_versions
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Column, Text, digest_column
from pipeline_cli.io.tables.stored import ColumnWriter, stored_column
from pipeline_cli.steps.base import Node, Scope, Step, Traits, registered_steps
from pipeline_cli.steps.blocks import pack, unpack
from pipeline_cli.steps.computed.imported_code import installed_code_fingerprint
from pipeline_cli.steps.computed.user_code import code_fingerprint
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.views import CopyFields

# Smaller columns travel in the recipe. Larger ones are written to the store, for workers to map.
LARGEST_EMBEDDED = 2**22
_CHUNK_BYTES = 2**24  # of a column that are copied at once


@dataclass(frozen=True)
class Recipe:
    """The first part of a plan, as a worker has rebuilt it."""

    seed: int
    fields: dict[str, Field]
    columns: dict[str, Column]
    # As many of the plan's nodes as this machine has the same code for. The first `stored` are kept in its store.
    nodes: list[Node]
    stored: int
    entry: PlannedEntry | None
    files: list[PathColumn]


def can_travel(node: Node) -> bool:
    """A step that pipe adds for itself may hold more than its options, unless it refines one that a spec can name."""
    return isinstance(node.step, (*registered_steps, CopyFields))


def write_recipe(plan: Plan, nodes: Sequence[Node], store: Store) -> bytes:
    entry = PlannedEntry.of(plan) if plan.stored else None
    files = path_columns(plan.stored)
    # Each column goes under a digest of what decides its values: the fields first, and then the paths.
    columns = {digest(plan.table.key, name): plan.table.columns[name] for name in plan.fields_read}
    columns |= {digest(entry and entry.key, number): paths.column for number, paths in enumerate(files)}
    described = []
    for node in (*plan.stored, *nodes):
        index = {}
        for name in node.traits.looks_up:
            column = node.before.index[name]()
            index[name] = digest_column(column)
            columns[index[name]] = column
        described.append(_node_to_json(node) | {"index": index})
    embedded, folders = Draft(), {}
    are_small = sum(it.nbytes for it in columns.values()) <= LARGEST_EMBEDDED
    for key, column in columns.items():
        if are_small:
            _write(embedded, key, column)
        else:
            folders[key] = _exported(key, column, store)
    facts = {
        "version": library_versions("pipeline-cli"),
        "seed": plan.seed,
        "fields": _fields_to_json(plan.fields_read),
        "columns": {key: folders.get(key) for key in columns},
        "nodes": described,
        "stored": len(plan.stored),
        "keeping": entry and asdict(entry),
        "files": [(paths.root, paths.is_certain) for paths in files],
    }
    text = json.dumps(facts, default=sorted).encode()
    return pack({**embedded.commit({}).arrays, "facts": np.frombuffer(text, np.uint8)})


def _write(draft: Draft, key: str, column: Column) -> dict[str, Any]:
    writer, step = ColumnWriter(draft), max(1, _CHUNK_BYTES * len(column) // max(column.nbytes, 1))
    for start in range(0, len(column), step):
        values = column.take(np.arange(start, min(start + step, len(column))))
        writer.append(key, Text.of(values.flat, values.shape) if isinstance(column, Text) else values)
    return {}


def _exported(key: str, column: Column, store: Store) -> str:
    if not store.remember(key, "a column for service workers", lambda draft: _write(draft, key, column)).files:
        hint = "Point PIPE_CACHE_DIR at a folder that the workers can read, and leave the store on."
        raise refusal("not-on-service", "the source is too large to send to workers, and cannot be stored", hint=hint)
    return str(store.root / key)


def read_recipe(data: bytes) -> Recipe:
    """Raises PipeError if this machine cannot follow it."""
    arrays = unpack(data)
    facts = json.loads(arrays.pop("facts").tobytes())
    if facts["version"] != library_versions("pipeline-cli"):
        raise refusal(
            "not-on-service", "a worker has another version of pipe", hint="Install the same on all machines."
        )
    by_key: dict[str, Column] = {}
    for key, folder in facts["columns"].items():
        entry = read_entry(Path(folder)) if folder else Entry(arrays, {}, {})
        if entry is None:
            hint = "Point PIPE_CACHE_DIR at a folder that the workers can read."
            raise refusal("not-on-service", "a worker cannot read this part of the store", folder, hint=hint)
        by_key[key] = stored_column(entry, key)
    try:
        fields, nodes, columns = _fields_from_json(facts["fields"]), [], list(by_key.values())
    except KeyError as error:
        message = f"a worker lacks the plugin for fields of the kind {error}"
        raise refusal("not-on-service", message, hint="Install the same plugins on all machines.") from None
    for described in facts["nodes"]:
        node = _node_from_json(described, by_key)
        if node is None:
            break
        nodes.append(node)
    stored = facts["stored"] if len(nodes) >= facts["stored"] else 0
    files = [PathColumn(column, *rest) for column, rest in zip(columns[len(fields) :], facts["files"], strict=False)]
    info = PlannedEntry(**facts["keeping"]) if stored else None
    return Recipe(facts["seed"], fields, dict(zip(fields, columns, strict=False)), nodes, stored, info, files)


def _node_to_json(node: Node) -> dict[str, Any]:
    return {
        "class": f"{type(node.step).__module__}:{type(node.step).__qualname__}",
        "options": with_values(node.step.model_dump()),
        "code": _code(node.step),
        "id": node.id,
        "scope": vars(node.scope),
        "flows": [(_fields_to_json(flow.schema.fields), flow.batch) for flow in (node.before, node.after)],
        "traits": vars(node.traits),
        "live": node.live,
    }


def _node_from_json(data: Mapping[str, Any], columns: Mapping[str, Column]) -> Node | None:
    """None if this machine lacks the step's plugin or function, or has another version of it."""
    try:
        step = pkgutil.resolve_name(data["class"]).rebuilt(data["options"])
        if _code(step) != data["code"]:
            return None
        step.prepare()
        before, after = (Flow(Schema(_fields_from_json(it)), Count(None), tuple(batch)) for it, batch in data["flows"])
    except (SpecError, ImportError, AttributeError, KeyError, ValueError):
        return None
    before = before.writing(
        {}, {name: functools.partial(columns.__getitem__, key) for name, key in data["index"].items()}
    )
    sets = {name: frozenset(value) for name, value in data["traits"].items() if isinstance(value, list)}
    live = None if data["live"] is None else frozenset(data["live"])
    return Node(
        step, data["id"], None, Scope(**data["scope"]), before, after, Traits(**data["traits"] | sets), live=live
    )


def _code(step: Step) -> str:
    """A key for the step's plugin and its function, which is the same on any machine that has that code."""
    plugin, function = plugin_of(step), step.user_function
    fingerprints = function and (code_fingerprint(*function), installed_code_fingerprint(*function))
    return digest(plugin and plugin.version, fingerprints)


def _fields_to_json(fields: Mapping[str, Field]) -> dict[str, Any]:
    return {name: field_for_worker(field) for name, field in fields.items()}


def _fields_from_json(data: Mapping[str, Any]) -> dict[str, Field]:
    """Raises KeyError for a kind that this machine lacks."""
    return {name: field_on_worker(field) for name, field in data.items()}
