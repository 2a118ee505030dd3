"""Writes a draft as YAML with comments."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pipeline_cli.compiler.spec.loading import to_yaml
from pipeline_cli.core.database_urls import SQLITE, sqlite_file
from pipeline_cli.core.kinds import DATE
from pipeline_cli.core.wording import counted, listing
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft


def render(draft: SpecDraft, table: Table, folder: Path) -> str:
    """The text of a spec that will be saved in `folder`."""
    sections = [
        [_comment(draft.heading), "version: 1"],
        _source_lines(draft, table, folder),
        _split_lines(draft, table),
        _step_lines(draft, folder),
        _train_lines(draft),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _source_lines(draft: SpecDraft, table: Table, folder: Path) -> list[str]:
    summary = f"{counted(table.length, 'record')} with the fields {listing(list(table.fields), 3)}"
    lines = [_comment(summary), *map(_comment, draft.source_comments), "source:"]
    for key, value in _with_relative_paths(draft.source, folder).items():
        if key == "sources":
            lines += ["  sources:", *(f"    - {_line(part)}" for part in value)]
        else:
            lines.append(_commented(f"  {key}: {_line(value)}", draft.option_comments.get(key, "")))
    return lines


def _split_lines(draft: SpecDraft, table: Table) -> list[str]:
    if not draft.split:
        return []
    if draft.split_comments:
        return [*map(_comment, draft.split_comments), f"split: {_line(draft.split)}"]
    lines = ["# Add `group: FIELD` if related records must stay in one split."]
    if dates := [name for name, field in table.fields.items() if field.kind == DATE]:
        advice = f"use `order_by: {dates[0]}`"
        if "key" in draft.split:
            advice += " in place of `key`"
        lines.append(_comment(f"To test on the latest records, as a forecast must, {advice}."))
    if "key" in draft.split:
        lines.append("# With `key`, a record keeps its split as the data grows, and the shares are approximate.")
    return [*lines, f"split: {_line(draft.split)}"]


def _step_lines(draft: SpecDraft, folder: Path) -> list[str]:
    lines = ["transforms:"]
    for step, comment in draft.steps:
        # A step's one key needs no braces around it.
        written = _line(_with_relative_paths(step, folder))[1:-1] if isinstance(step, dict) else step
        lines.append(_commented(f"  - {written}", comment))
    return lines


def _train_lines(draft: SpecDraft) -> list[str]:
    if draft.train:
        return [
            *map(_comment, draft.train_comments),
            "# `features` and `model` override the ones chosen from the fields.",
            "train:",
            *(f"  {key}: {_line(value)}" for key, value in draft.train.items()),
        ]
    return list(map(_comment, draft.untrained_comments))


def _line(value: Any) -> str:
    """As YAML on one line. It is dumped inside a list, since a bare scalar would end in a document marker."""
    return to_yaml([value], default_flow_style=True, width=10**6).strip()[1:-1]


def _comment(text: str) -> str:
    """A field's name may hold a newline, which would end the comment."""
    return "# " + "".join(filter(str.isprintable, " ".join(text.split())))


def _commented(line: str, comment: str) -> str:
    return f"{line:<18}  {_comment(comment)}" if comment else line


def _with_relative_paths(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    changed: dict[str, Any] = {key: relative_path(options[key], folder) for key in ("path", "root") if key in options}
    if file := sqlite_file(options.get("url", "")):
        changed["url"] = SQLITE + relative_path(file, folder)
    if "sources" in options:
        changed["sources"] = [_with_relative_paths(part, folder) for part in options["sources"]]
    if isinstance(options.get("decode"), dict):
        changed["decode"] = _with_relative_paths(options["decode"], folder)
    return options | changed


def relative_path(path: Any, folder: Path) -> Any:
    """A path, or a list or mapping of them, as a spec in `folder` should have it."""
    if isinstance(path, dict):
        return {split: relative_path(inner, folder) for split, inner in path.items()}
    if isinstance(path, list):
        return [relative_path(inner, folder) for inner in path]
    if is_remote(path):
        return path
    relative = Path(os.path.relpath(path, folder))
    return relative.as_posix() if relative.parts.count("..") <= 2 else path
