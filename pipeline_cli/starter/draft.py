"""A spec in the making, and its text with comments."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline_cli.diagnostics import counted, listing
from pipeline_cli.locations.addresses import is_remote
from pipeline_cli.spec.loading import to_yaml
from pipeline_cli.tables.table import Table


@dataclass
class Draft:
    source: dict[str, Any]
    # Comments, by the key of the source that they explain.
    reasons: dict[str, str] = field(default_factory=dict)
    split: dict[str, Any] | None = None
    steps: list[tuple[Any, str]] = field(default_factory=list)
    train: dict[str, Any] = field(default_factory=dict)
    # Comments above `train`.
    cautions: list[str] = field(default_factory=list)
    # Comments above `source`.
    notes: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)

    @property
    def dropped(self) -> list[str]:
        return [name for step, _ in self.steps if isinstance(step, dict) for name in step.get("drop", ())]

    def text(self, table: Table, folder: Path) -> str:
        """For a file in `folder`."""
        lines = ["# Check with `pipe validate`, look with `pipe inspect`, train with `pipe run`.", "version: 1", ""]
        lines += [_comment(f"{counted(table.length, 'record')} with the fields {listing(list(table.fields), 3)}")]
        lines += [*map(_comment, self.notes), "source:"]
        for key, value in _with_relative_paths(self.source, folder).items():
            if key == "sources":
                lines += ["  sources:", *(f"    - {_line(part)}" for part in value)]
            else:
                lines.append(_commented(f"  {key}: {_line(value)}", self.reasons.get(key, "")))
        if self.split:
            lines += ["", "# Add `group: FIELD` if related records must stay in one split."]
            for name in [name for name, about in table.fields.items() if about.kind == "date"][:1]:
                use = f"use `order_by: {name}`" + " in place of `key`" * ("key" in self.split)
                lines.append(_comment(f"To test on the latest records, as a forecast must, {use}."))
            if "key" in self.split:
                lines.append(
                    "# With `key`, a record keeps its split as the data grows, and the shares are approximate."
                )
            lines.append(f"split: {_line(self.split)}")
        lines += ["", "transforms:"]
        for step, comment in self.steps:
            written = _line(_with_relative_paths(step, folder))[1:-1] if isinstance(step, dict) else step
            lines.append(_commented(f"  - {written}", comment))
        if self.train:
            lines += ["", *map(_comment, self.cautions)]
            lines += ["# `features` and `model` override the ones chosen from the fields.", "train:"]
            lines += [f"  {key}: {_line(value)}" for key, value in self.train.items()]
        elif any(about.kind == "boxes" for about in table.fields.values()):
            lines += ["", "# `dataset()` and `loader()` give these batches to a detector of your own."]
        else:
            lines += ["", "# To train, name the field to predict:", "# train: {target: FIELD}"]
        if self.ignore:
            lines += ["", f"ignore: {_line(sorted(set(self.ignore)))}"]
        return "\n".join([*lines, ""])


def _line(value: Any) -> str:
    return to_yaml([value], default_flow_style=True, width=10**6).strip()[1:-1]


def _comment(text: str) -> str:
    """A field's name may hold a newline, which would end the comment."""
    return "# " + "".join(filter(str.isprintable, " ".join(text.split())))


def _commented(line: str, comment: str) -> str:
    return f"{line:<18}  {_comment(comment)}" if comment else line


def _with_relative_paths(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    changed: dict[str, Any] = {key: _relative(options[key], folder) for key in ("path", "root") if key in options}
    if "sources" in options:
        changed["sources"] = [_with_relative_paths(part, folder) for part in options["sources"]]
    if isinstance(options.get("decode"), dict):
        changed["decode"] = _with_relative_paths(options["decode"], folder)
    return options | changed


def _relative(path: Any, folder: Path) -> Any:
    if isinstance(path, dict):
        return {split: _relative(inner, folder) for split, inner in path.items()}
    if isinstance(path, list):
        return [_relative(inner, folder) for inner in path]
    if is_remote(path):
        return path
    relative = Path(os.path.relpath(path, folder))
    return relative.as_posix() if relative.parts.count("..") <= 2 else path
