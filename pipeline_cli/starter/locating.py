"""Works out from the names of files and folders which source some data is, and its splits."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from pipeline_cli.diagnostics import listing, notices, refusal, shown_path
from pipeline_cli.images.files import is_image
from pipeline_cli.options import SPLITS
from pipeline_cli.sources import source_for_file
from pipeline_cli.sources.image_folder import SPLIT_FOLDERS
from pipeline_cli.sources.paths import is_clutter, walk
from pipeline_cli.tables.columns import natural_key

_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_SPLIT_WORDS = {
    word + ending: split
    for word, split in (SPLIT_FOLDERS | {"eval": "validation"}).items()
    for ending in ("", "set", "data")
}
_NOT_CLASSES = {"image", "images", "img", "imgs", "photos", "pictures", "masks", "thumbnails"}


def find_source(path: str, *, wants_table: bool) -> dict[str, Any]:
    """With `wants_table`, a table wins over the class folders beside it."""
    if not os.path.isdir(path):
        if (kind := source_for_file(path)) is None and os.path.exists(path):
            raise refusal("invalid-value", "this is not a CSV, Parquet or JSON file, nor a folder of images", path)
        return {"type": kind or "csv", "path": path}
    entries = [it for it in Path(path).iterdir() if not is_clutter(it.name)]
    entries.sort(key=lambda entry: natural_key(entry.name))
    folders = [entry for entry in entries if entry.is_dir()]
    tables = [str(entry) for entry in entries if entry.is_file() and source_for_file(str(entry))]
    named = {SPLIT_FOLDERS.get(folder.name.lower().partition(".")[0]): folder for folder in folders}
    if "train" in named and not (tables and (wants_table or not _holds_records(named["train"]))):
        kind = find_source(str(named["train"]), wants_table=wants_table)["type"]
        # A test folder with no class folders has no labels to score.
        usable = [split for split in SPLITS if split in named and _suits(named[split], kind)]
        return {"type": kind, "path": {split: str(named[split]) for split in usable}}
    if folders and all("=" in folder.name for folder in folders):
        return {"type": "parquet", "path": path}
    classes = [folder for folder in folders if _is_class(folder)]
    if not tables and not any(map(is_image, walk(path))):
        tables = list(filter(source_for_file, walk(path)))
    if tables and (wants_table or len(classes) < 2):
        return _tables(path, tables)
    return {"type": "image_folder", "path": path}


def _holds_records(folder: Path) -> bool:
    """And not only the images that a table beside it lists."""
    return any(entry.is_dir() or source_for_file(str(entry)) for entry in folder.iterdir())


def _suits(folder: Path, kind: str) -> bool:
    if kind == "image_folder":
        return any(entry.is_dir() for entry in folder.iterdir())
    return kind == "parquet" or any(source_for_file(file) == kind for file in walk(str(folder)))


def _is_class(folder: Path) -> bool:
    is_store = folder.name.lower() in _NOT_CLASSES or not _SPLIT_WORDS.keys().isdisjoint(_words(folder.name))
    return not is_store and any(map(is_image, walk(str(folder))))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _tables(folder: str, files: list[str]) -> dict[str, Any]:
    # A small file of another kind describes the data.
    sizes: Counter[str | None] = Counter()
    for file in files:
        sizes[source_for_file(file)] += os.path.getsize(file)
    kind = sizes.most_common(1)[0][0]
    files = [file for file in files if source_for_file(file) == kind]
    splits = _by_split(files)
    if "train" not in splits:
        is_all = len(files) == sum(source_for_file(file) == kind for file in walk(folder))
        return {"type": kind, "path": folder if is_all else files}
    used = {file for group in splits.values() for file in group}
    if unused := [shown_path(file) for file in files if file not in used]:
        notices.info("Left out %s: the splits are taken from the files' names.", listing(unused, 5))
    return {"type": kind, "path": {split: group if len(group) > 1 else group[0] for split, group in splits.items()}}


def _by_split(files: list[str]) -> dict[str, list[str]]:
    words = {file: _words(os.path.basename(file).removesuffix(".gz").rpartition(".")[0]) for file in files}
    # The data set's own name, which all the files share, may hold a word such as "test".
    shared = len(list(itertools.takewhile(lambda same: len(set(same)) == 1, zip(*words.values(), strict=False))))
    found: dict[str | None, list[str]] = {}
    for file in files:
        splits = {_SPLIT_WORDS[word] for word in words[file][shared:] if word in _SPLIT_WORDS}
        found.setdefault(splits.pop() if len(splits) == 1 else None, []).append(file)
    if "train" not in found and None in found and len(found) > 1:
        found["train"] = found[None]
    # Beside train.csv, a file such as train_labels.csv is no shard of it.
    return {
        split: [file for file in found[split] if len(words[file]) == 1] or found[split]
        for split in SPLITS
        if split in found
    }
