"""Puts a spec's tree together from its file or dict, the files that it extends, and `--set`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipeline_cli.compiler.spec.dicts import tree_of
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.models import registered_models
from pipeline_cli.compiler.spec.substitution import Substitution
from pipeline_cli.compiler.spec.training import EarlyStopping, Optimizer
from pipeline_cli.compiler.spec.tree import Item, Origin, Place, parse_yaml, resolve_scalar
from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, notices, refusal, shown_path
from pipeline_cli.core.markers import NullIsValue, marker_of
from pipeline_cli.core.wording import size_text
from pipeline_cli.steps.base import registered_steps

# In `train`, the key that a bare value stands for.
_MAIN_KEYS = {"model": "type", "optimizer": Optimizer.main, "early_stopping": EarlyStopping.main}


def main_key(key: str) -> str | None:
    """The option that a bare value under this key stands for, as `size` in `batch: 32`."""
    return registered_steps.by_name[key].main if key in registered_steps.by_name else _MAIN_KEYS.get(key)


def _takes_null(key: str) -> bool:
    return any(marker_of(it.model_fields[key], NullIsValue) for it in registered_models if key in it.model_fields)


def compose(
    spec: str | Mapping[str, Any], overrides: Sequence[str], *, with_data: bool, replaces_source: bool = False
) -> tuple[Item, list[Diagnostic]]:
    """The tree with its variables expanded and its paths absolute, and the errors that do not stop its reading.

    `replaces_source` leaves out a source that has a `type`, with its variables.
    """
    substitution = Substitution(with_data)
    faults = substitution.diagnostics
    if isinstance(spec, str):
        tree = _with_bases(os.path.abspath(spec), (), substitution, None)
    else:
        tree = _on_its_base(tree_of(spec), (), substitution)
    source = tree.value.get("source")
    if replaces_source and source and isinstance(source.value, dict) and "type" in source.value:
        notices.info("Reading `data` in the place of the spec's source")
        tree = replace(tree, value={key: item for key, item in tree.value.items() if key != "source"})
    for override in overrides:
        key, _, text = override.partition("=")
        place = Place(Origin("--set", os.getcwd(), [override]), width=len(override))
        if key.strip() == "extends":
            raise PipeError(place.diagnostic("invalid-value", "`extends` cannot be overridden", "Name the other spec."))
        value = Item(resolve_scalar(text), place, text=text)
        if len(text) > 1 and text.startswith(("[", "{", '"', "'")):
            value, duplicates = parse_yaml(text, "--set", os.getcwd())
            faults += duplicates
        tree = _overridden(tree, key.strip().split("."), _all_at(value, place), "")
    return substitution.resolve(tree, Document), faults


def base_of(path: str) -> str | None:
    """The file that this one extends, if it can be read and names one."""
    base, substitution = _top_level(path).get("extends"), Substitution(with_data=False)
    if base is None or not isinstance(base.value, str):
        return None
    return str(substitution.absolute(substitution.expand_variables(base)).value)


def section_place(path: str, key: str) -> tuple[int, int] | None:
    """The line and column of a top-level key."""
    item = _top_level(path).get(key)
    return (item.key_place.line, item.key_place.column) if item and item.key_place else None


def _top_level(path: str) -> dict[str, Item]:
    try:
        tree, _ = parse_yaml(read_spec(path), path, os.path.dirname(os.path.abspath(path)))
    except PipeError:
        return {}
    return tree.value if isinstance(tree.value, dict) else {}


def read_spec(path: str, named_at: Place | None = None) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limits.SPEC_BYTES + 1)
    except OSError as error:
        message = f"cannot read the spec {shown_path(path)}: {error.strerror}"
        fault = named_at.diagnostic("no-spec", message) if named_at else Diagnostic("no-spec", message, path)
        raise PipeError(fault) from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        hint = "Save it with that encoding."
        raise refusal("bad-encoding", "this is not UTF-8 text", path, line, hint=hint) from None
    if len(text) > limits.SPEC_BYTES:
        raise refusal("limit-exceeded", f"the spec is over the limit of {size_text(limits.SPEC_BYTES)}", path, 1)
    return text


def _with_bases(path: str, children: tuple[str, ...], substitution: Substitution, named_at: Place | None) -> Item:
    if named_at and os.path.realpath(path) in map(os.path.realpath, children):
        chain = " -> ".join(shown_path(file) for file in (*children, path))
        raise PipeError(named_at.diagnostic("extends-cycle", f"these specs extend each other: {chain}"))
    if named_at and len(children) > limits.SPEC_DEPTH:
        raise PipeError(named_at.diagnostic("limit-exceeded", f"over {limits.SPEC_DEPTH} specs extend each other"))
    tree, faults = parse_yaml(read_spec(path, named_at), path, os.path.dirname(path))
    substitution.diagnostics.extend(faults)
    if not isinstance(tree.value, dict):
        message = "the spec is empty" if tree.value is None else "a spec should be a mapping"
        raise PipeError(tree.place.diagnostic("invalid-value", message, "It needs a `source`; `pipe init` writes one."))
    return _on_its_base(tree, (*children, path), substitution)


def _on_its_base(tree: Item, children: tuple[str, ...], substitution: Substitution) -> Item:
    base = tree.value.get("extends")
    tree = replace(tree, value={key: item for key, item in tree.value.items() if key != "extends"})
    if base is None or base.value is None:
        return tree
    if not isinstance(base.value, str):
        raise PipeError(base.place.diagnostic("invalid-value", "'extends' should be the path of one spec"))
    base_path = substitution.absolute(substitution.expand_variables(base)).value
    return _merged(_with_bases(base_path, children, substitution, base.place), tree)


def _merged(base: Item | None, top: Item, own_key: str = "") -> Item:
    if not isinstance(top.value, dict):
        return top
    merged = _in_long_form(base, own_key)
    if "type" in merged and "type" in top.value and merged["type"].value != top.value["type"].value:
        merged = {}
    for key, item in top.value.items():
        # Among a function's `args`, null is a value.
        if item.value is None and not _takes_null(key) and (key in merged or own_key != "args"):
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), item, key)
    return replace(top, value=merged)


def _in_long_form(item: Item | None, key: str) -> dict[str, Item]:
    if item is not None and isinstance(item.value, dict):
        return dict(item.value)
    main = main_key(key)
    return {main: item} if main and item is not None and item.value is not None else {}


def _all_at(item: Item, place: Place) -> Item:
    value = item.value
    if isinstance(value, dict):
        value = {key: _all_at(inner, place) for key, inner in value.items()}
    elif isinstance(value, list):
        value = [_all_at(inner, place) for inner in value]
    return replace(item, value=value, place=place, key_place=place)


def _overridden(tree: Item | None, keys: list[str], value: Item, own_key: str) -> Item:
    if not keys:
        return value
    key, *rest = keys
    # In `resize: [8, 8]` the list is a short form, and a key that is no number names an option beside it.
    names_option = main_key(own_key) and not key.isdigit()
    if tree is not None and isinstance(tree.value, list) and not names_option:
        return replace(tree, value=_overridden_in_list(tree.value, keys, value))
    if tree is None or not isinstance(tree.value, dict):
        tree = Item(_in_long_form(tree, own_key), value.place, value.place)
    if not rest and value.value is None and not _takes_null(key):
        return replace(tree, value={name: item for name, item in tree.value.items() if name != key})
    return replace(tree, value=tree.value | {key: _overridden(tree.value.get(key), rest, value, key)})


def _overridden_in_list(items: list[Item], keys: list[str], value: Item) -> list[Item]:
    """A key is an item's number, or the name of a step."""
    names = [next(iter(item.value), None) if isinstance(item.value, dict) else item.value for item in items]
    key, *rest = keys
    if key.isdecimal() and int(key) < len(items):
        number = int(key)
    elif names.count(key) == 1:
        number, rest = names.index(key), keys
    else:
        hint = f"Give a number from 0 to {len(items) - 1}, or the name of a step that occurs once."
        raise PipeError(value.place.diagnostic("unknown-key", f"'{key}' names no single item of this list", hint))
    if value.value is None and rest in ([], [names[number]]):
        return items[:number] + items[number + 1 :]
    return [*items[:number], _overridden(items[number], rest, value, ""), *items[number + 1 :]]
