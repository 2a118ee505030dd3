"""Writes a first spec for some data."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.diagnostics import Mistake, PipeError, alternatives, counted, listing, notices, refusal
from pipeline_cli.expressions.parse import presence_test
from pipeline_cli.images.with_pillow import read_header
from pipeline_cli.options import SPLITS
from pipeline_cli.sources import Reading, parse_source, source_for_file
from pipeline_cli.sources.image_folder import SPLIT_FOLDERS
from pipeline_cli.sources.paths import is_clutter
from pipeline_cli.spec.loading import to_yaml
from pipeline_cli.store.shelf import Store
from pipeline_cli.tables.columns import factorize, is_missing
from pipeline_cli.tables.table import Table

_TARGET_NAMES = ("label", "target", "class", "y")
_MOST_INTEGER_CLASSES, _FEWEST_FOR_TEST, _FEWEST_TO_SPLIT, _LARGEST_SIDE = 20, 200, 10, 96


@dataclass
class _Draft:
    source: dict[str, Any]
    steps: list[tuple[Any, str]] = field(default_factory=list)
    train: dict[str, Any] = field(default_factory=dict)
    ignore: list[str] = field(default_factory=list)


def write_starter(data: str, target: str | None, folder: Path) -> str:
    """The text of a spec that will be saved in `folder`."""
    draft = _Draft(_source(os.path.abspath(os.path.expanduser(data))))
    table = _settled(draft.source)
    for remark in table.remarks:
        if remark.code == "mixed-column" and remark.column and draft.source["type"] == "csv":
            draft.source.setdefault("columns", {})[list(table.fields)[remark.column - 1]] = "string"
        elif remark.severity == "warning":
            draft.ignore.append(remark.code)
    is_images = draft.source["type"] == "image_folder"
    target = target or next((name for name in table.fields if name.lower() in _TARGET_NAMES), None)
    if target is not None and target not in table.fields:
        raise refusal(
            "unknown-field", f"there is no field '{target}'", data, hint=alternatives(target, table.fields, "fields")
        )
    rows = np.arange(table.length)
    if is_images:
        draft.steps += [
            ("decode", "any common format, upright, as RGB"),
            ({"resize": _side(table)}, "height and width"),
        ]
        draft.steps += [("rescale", "from 0-255 to 0-1; to augment, add random_flip above")]
    stratify = _add_target(draft, table, target, rows) if target else None
    draft.steps += [
        ("shuffle", "all of train, anew in each epoch"),
        ({"batch": 256 if table.length > 20_000 and not is_images else 32}, ""),
    ]
    split = _split(table, stratify)
    draft.source["path"] = _relative(draft.source["path"], folder)
    return _text(draft, split, table)


def _source(path: str) -> dict[str, Any]:
    if not os.path.isdir(path):
        if (kind := source_for_file(path)) is None and os.path.exists(path):
            raise refusal(
                "invalid-value", "this is not a CSV, Parquet or JSON Lines file, nor a folder of images", path
            )
        return {"type": kind or "csv", "path": path}
    entries = [entry for entry in Path(path).iterdir() if not is_clutter(entry.name)]
    folders = [entry for entry in entries if entry.is_dir()]
    named = {SPLIT_FOLDERS.get(entry.name.lower().partition(".")[0]): entry for entry in folders or entries}
    if "train" in named and (folders or source_for_file(str(named["train"]))):
        kind = _source(str(named["train"]))["type"]
        # A test folder with no class folders has no labels to score.
        usable = [
            split
            for split in SPLITS
            if split in named and (kind != "image_folder" or any(it.is_dir() for it in named[split].iterdir()))
        ]
        return {"type": kind, "path": {split: str(named[split]) for split in usable}}
    if folders and all("=" in folder.name for folder in folders):
        return {"type": "parquet", "path": path}
    kinds = [kind for entry in sorted(entries) if (kind := source_for_file(str(entry)))]
    return {"type": kinds[0] if kinds and not folders else "image_folder", "path": path}


def _settled(source: dict[str, Any]) -> Table:
    """Reads the source, first mending it where a file has no header, or a test table has no labels."""
    try:
        table = _read(source)
    except PipeError as error:
        has_test = isinstance(source["path"], dict) and "test" in source["path"]
        if error.diagnostics[0].code != "column-mismatch" or not has_test:
            raise
        notices.info("Left out %s, whose columns differ. `pipe predict` can take it.", source["path"].pop("test"))
        table = _read(source)
    if any(remark.code == "numeric-header" for remark in table.remarks):
        source["names"] = [f"column_{number + 1}" for number in range(len(table.fields))]
        notices.info("The file seems to have no header, so its columns are numbered under `names`.")
        return _read(source)
    return table


def _read(source: dict[str, Any]) -> Table:
    try:
        table = parse_source(source).read(Reading(Store.from_environment()))
    except Mistake as mistake:
        raise refusal(mistake.code, mistake.message, hint=mistake.hint) from None
    if table.faults:
        raise PipeError(*table.faults[:20])
    if not table.length:
        raise refusal("empty-dataset", "there are no records", table.inputs[0])
    return table


def _side(table: Table) -> int:
    sides = []
    for row in np.linspace(0, table.length - 1, 16).astype(int):
        with contextlib.suppress(ValueError):
            header = read_header(str(table.value("path", row)))
            sides.append(min(header.height, header.width))
    side = int(np.median(sides or [64]))
    return side if side <= 64 else 64 if side < 2 * _LARGEST_SIDE else _LARGEST_SIDE


def _add_target(draft: _Draft, table: Table, target: str, rows: np.ndarray) -> str | None:
    """Returns the field to stratify by."""
    about, column = table.fields[target], table.columns[target]
    draft.train = {"target": target}
    if about.shape:
        raise refusal("invalid-value", f"'{target}' is {about}, not one class or one number per record")
    if (gaps := is_missing(column, rows)).any():
        test = presence_test(target, is_text=about.is_text)
        draft.steps.append(({"filter": test}, f"{counted(int(gaps.sum()), 'record')} with no target"))
    values = factorize(column, rows[~gaps])[1]
    is_class = about.dtype in ("string", "bool") or (
        len(values) <= _MOST_INTEGER_CLASSES and all(float(v).is_integer() for v in values)
    )
    if about.is_integer or (about.is_float and is_class):
        draft.train["task"] = "classification" if is_class else "regression"
    draft.train["epochs"] = 30 if table.length < 2000 and not table.path_fields else 10
    return target if is_class else None


def _split(table: Table, stratify: str | None) -> dict[str, Any] | None:
    named = table.splits or {"train": np.arange(table.length)}
    if "validation" in named or len(named["train"]) < _FEWEST_TO_SPLIT:
        return None
    has_test = "test" in named or len(named["train"]) < _FEWEST_FOR_TEST
    shares = {"train": 0.8, "validation": 0.2} if has_test else {"train": 0.8, "validation": 0.1, "test": 0.1}
    return shares | ({"stratify": stratify} if stratify else {})


def _relative(path: Any, folder: Path) -> Any:
    if isinstance(path, dict):
        return {split: _relative(inner, folder) for split, inner in path.items()}
    relative = Path(os.path.relpath(path, folder))
    return relative.as_posix() if relative.parts.count("..") <= 2 else path


def _line(value: Any) -> str:
    return to_yaml([value], default_flow_style=True, width=10**6).strip()[1:-1]


def _text(draft: _Draft, split: dict[str, Any] | None, table: Table) -> str:
    def section(name: str, values: dict[str, Any]) -> list[str]:
        return [f"{name}:", *(f"  {key}: {_line(value)}" for key, value in values.items())]

    fields = " ".join(listing(list(table.fields), 3).split())
    lines = ["# Check with `pipe validate`, look with `pipe inspect`, train with `pipe run`.", "version: 1", ""]
    lines += [
        f"# {counted(table.length, 'record')} with the fields {''.join(filter(str.isprintable, fields))}",
        *section("source", draft.source),
        "",
    ]
    if split:
        lines += ["# Add `group: FIELD` if related records must stay in one split.", f"split: {_line(split)}", ""]
    lines.append("transforms:")
    for step, comment in draft.steps:
        text = f"  - {_line(step)[1:-1] if isinstance(step, dict) else step}"
        lines.append(f"{text:<18}  # {comment}" if comment else text)
    if draft.train:
        lines += ["", "# `features` and `model` override the ones chosen from the fields."]
        lines += section("train", draft.train)
    else:
        lines += ["", "# To train, name the field to predict:", "# train: {target: FIELD}"]
    if draft.ignore:
        lines += ["", f"ignore: {_line(sorted(set(draft.ignore)))}"]
    return "\n".join([*lines, ""])
