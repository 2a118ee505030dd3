"""Finds the file and the keys at which a diagnostic's edit belongs, and writes it there."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline_cli.compiler.spec.compose import compose, main_key
from pipeline_cli.compiler.spec.editing import edited
from pipeline_cli.compiler.spec.tree import Item, parse_yaml
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.edits import Edit
from pipeline_cli.core.redaction import redacted
from pipeline_cli.io.atomic_writes import replacing


def with_placed_fixes(diagnostics: Iterable[Diagnostic], spec: str) -> list[Diagnostic]:
    """Each edit gets its `file`, and the keys as that file writes them. One that cannot be made there is dropped."""
    spec = os.path.expanduser(spec)
    if not os.path.isfile(spec):
        # A pipe can be read only once, and cannot be edited.
        return [replace(found, fix=None) for found in diagnostics]
    tree, _ = compose(spec, (), with_data=False)
    return [replace(found, fix=found.fix and _placed(found.fix, tree)) for found in diagnostics]


def texts_around(edit: Edit) -> tuple[str, str] | None:
    """The text of a placed edit's file before and after it, or None if it cannot be made."""
    if edit.file is None or not os.path.isfile(edit.file):
        return None
    before = Path(edit.file).read_bytes().decode()
    after = edited(before, edit)
    return None if after is None else (before, after)


def write_fixes(diagnostics: Iterable[Diagnostic], tried: set[tuple[Edit, str]]) -> list[Diagnostic]:
    """Makes the sure edits, and gives the diagnostics that they answer. Others may be left for the next check.

    `tried` gathers each edit with the text that it met, so that two which undo each other come to an end.
    """
    fixed, shifted = [], set()
    for edit, found in {it.fix: it for it in diagnostics if it.fix and it.fix.is_sure}.items():
        texts = None if edit.file in shifted else texts_around(edit)
        if texts is None or (edit, texts[0]) in tried:
            continue
        tried.add((edit, texts[0]))
        with replacing(Path(str(edit.file))) as temporary:
            temporary.write_bytes(texts[1].encode())
        fixed.append(found)
        if edit.action != "set" and isinstance(edit.at[-1], int):
            # The positions in that list now mean other items.
            shifted.add(edit.file)
    return fixed


def _placed(edit: Edit, tree: Item) -> Edit | None:
    origin = tree.find(edit.at, key=True).origin
    written = _as_written(edit, parse_yaml("\n".join(origin.lines), "", "")[0].data())
    if written is None or redacted(str(edit.value)) != str(edit.value):
        return None
    written = replace(written, file=origin.name, replaces=None)
    return written if texts_around(written) else None


def _as_written(edit: Edit, values: Any) -> Edit | None:
    """The edit for a file with these values. A short form, such as `batch: 32`, leaves out some keys of its path."""
    keys: list[str | int] = []
    parent = None
    for key in edit.at:
        if isinstance(values, dict | list) and key in (values if isinstance(values, dict) else range(len(values))):
            keys.append(key)
            parent, values = values, values[key]  # type: ignore[index]
        elif edit.replaces is None:
            break
    lacking, found = edit.at[len(keys) :], replace(edit, at=tuple(keys))
    is_renaming = edit.action == "move" and isinstance(edit.value, str)
    wrong = edit.at[-1] if is_renaming else edit.replaces
    if wrong is not None:
        if keys and keys[-1] == wrong:
            return None if edit.value in (parent or ()) else replace(found, action="move")
        return replace(found, action="set") if values == wrong else None
    if edit.action != "set":
        return edit
    if not lacking:
        return None if "${" in str(values) else edit
    if values == lacking[0] or values is None:
        return replace(found, value=_nested(lacking, edit.value))
    if isinstance(values, dict):
        return replace(edit, at=(*keys, lacking[0]), value=_nested(lacking[1:], edit.value))
    main = main_key(str(keys[-1]))
    return (
        replace(found, value={main: values} | _nested(lacking, edit.value))
        if main and "${" not in str(values)
        else None
    )


def _nested(keys: tuple[str | int, ...], value: Any) -> Any:
    return {keys[0]: _nested(keys[1:], value)} if keys else value
