"""Works out from the names of files and folders which source some data is, and its splits."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from typing import Any

from pipeline_cli.core.diagnostics import notices, refusal, shown_path
from pipeline_cli.core.options import SPLIT_NAMES, SPLITS
from pipeline_cli.core.wording import listing
from pipeline_cli.io.locations.access import is_archive, is_folder, size_of
from pipeline_cli.io.locations.addresses import file_name, is_web, parent, plain_name
from pipeline_cli.learning.drafts.layout import Layout, registered_layouts
from pipeline_cli.sources.base import source_for_file
from pipeline_cli.sources.finding.globbing import entries, expand, is_as_written, walk
from pipeline_cli.sources.finding.split_names import has_split_word, splits_in_names, words_in
from pipeline_cli.sources.finding.table_formats import table_format_in
from pipeline_cli.sources.tfrecord.tfds import shards_among
from pipeline_cli.sources.webdataset import WebDataset
from pipeline_cli.tools.init.media import default_layout, other_layouts

_FIRST_WORD = "^([^-_. ]+)[-_. ]"
# Files that describe a data set, and hold none of its records.
_DESCRIPTIONS = {"dataset_info.json", "dataset_infos.json", "features.json", "state.json"}
# How many folders deep an archive may wrap its data.
_FOLDERS_IN_ARCHIVE = 3
# So many files of each folder tell what it holds.
_FILES_SAMPLED = 32
_CORPUS_HINT = "For a language model's corpus, give --tokenizer hf://NAME."


def find_source(path: str, *, wants_table: bool) -> dict[str, Any]:
    """With `wants_table`, a table wins over the class folders beside it."""
    if not is_as_written(path):
        files = [match for match in expand(path) if not is_folder(match)]
        if not files:
            return {"type": default_layout().format.folder_source, "path": path}
        return {"type": _source_type(files[0]) or "csv", "path": path}
    if is_folder(path):
        return _in_folder(path, wants_table)
    if kind := _source_type(path):
        return {"type": kind, "path": path}
    if is_archive(path):
        return _in_folder(_unwrapped(path), wants_table)
    kinds = "CSV, Excel, Parquet, JSON or TFRecord file, an archive"
    *nouns, last = (f"{layout.noun}s" for layout in (default_layout(), *other_layouts()))
    message = f"this is not a {kinds}, nor a folder of {', '.join(nouns)} or {last}"
    raise refusal("invalid-value", message, path, hint=_CORPUS_HINT if _is_corpus(path) else None)


def _is_corpus(path: str) -> bool:
    return any(layout.tokenized_source(path) for layout in registered_layouts)


def _source_type(file: str) -> str | None:
    if plain_name(file).endswith(WebDataset.suffixes):
        return "webdataset" if _is_shard(file) else None
    if is_web(file) and re.search(r"[?&](format|output)=(csv|tsv)\b", file):
        return "csv"
    return None if file_name(file) in _DESCRIPTIONS else source_for_file(file)


def _is_shard(archive: str) -> bool:
    """Whether most of its files have others of the same name beside them, and it has no class folders."""
    members = list(walk(archive))
    stems = Counter((parent(member), file_name(member).partition(".")[0]) for member in members)
    is_paired = sum(count for count in stems.values() if count > 1) > len(members) / 2
    return is_paired and (
        len({folder for folder, _ in stems}) == 1 or any(member.endswith(".cls") for member in members)
    )


def _unwrapped(folder: str) -> str:
    """An archive often holds one folder, and the data in that."""
    for _ in range(_FOLDERS_IN_ARCHIVE):
        inside = entries(folder)
        if len(inside) != 1:
            break
        [(only, holds_files)] = inside.items()
        if not holds_files or file_name(only).lower() in SPLIT_NAMES:
            break
        folder = only
    return folder


def _in_folder(path: str, wants_table: bool) -> dict[str, Any]:
    if table_format_in(path):
        return {"type": "parquet", "path": path}
    inside = entries(path, deep=True)
    folders = [entry for entry, holds_files in inside.items() if holds_files]
    tables = _source_types([entry for entry, holds_files in inside.items() if not holds_files])
    named = {SPLIT_NAMES.get(file_name(folder).lower().partition(".")[0]): folder for folder in folders}
    has_train = "train" in named and not _is_class_called_train(named["train"], folders)
    if has_train and not (tables and (wants_table or not _holds_records(named["train"]))):
        kind = _in_folder(named["train"], wants_table)["type"]
        # Only a flat folder gives `files`.
        if kind == "files":
            kind = _layout_in(named["train"], []).format.folder_source
        scored = [it for it in SPLITS[1:] if it in named and _can_be_scored(named[it], named["train"], kind)]
        paths = {split: named[split] for split in ("train", *scored)}
        if unused := [shown_path(folder) for folder in folders if folder not in paths.values()]:
            notices.info("Left out %s: only folders that are labelled splits are read.", listing(unused, 5))
        return {"type": kind, "path": paths}
    if folders and all("=" in file_name(folder) for folder in folders):
        # Partitions are mostly Parquet, and a file of another kind among those describes them.
        kinds = list(_source_types(list(walk(path))).values())
        return {"type": kinds[0] if kinds and "parquet" not in kinds else "parquet", "path": path}
    layout = _layout_in(path, folders)
    classes = [folder for folder in folders if _is_class_folder(folder, layout)]
    if not tables and not any(map(layout.format.holds, walk(path))):
        archives = list(filter(is_archive, inside))
        tables = _source_types(list(walk(path))) or _source_types(
            [file for archive in archives for file in walk(archive)]
        )
        if not tables and len(archives) == 1:
            return find_source(archives[0], wants_table=wants_table)
    if "tfrecord" in tables.values() and shards_among(list(walk(path))):
        return {"type": "tfrecord", "path": path}
    if tables and (wants_table or len(classes) < 2):
        return _source_of_tables(path, tables)
    if layout.reads_flat_folders and not folders:
        return _flat_source(path, layout)
    if inside and not folders and not any(map(layout.format.holds, inside)) and _is_corpus(path):
        raise refusal("invalid-value", "this folder has neither tables nor class folders", path, hint=_CORPUS_HINT)
    return {"type": layout.format.folder_source, "path": path}


def _flat_source(folder: str, layout: Layout) -> dict[str, Any]:
    """For a folder with no class folders. The first word of a file's name is its label, if there are few of those."""
    files = list(filter(layout.format.holds, walk(folder)))
    globs = sorted({f"{folder}/*.{file.rpartition('.')[2]}" for file in files})
    labels = [re.match(_FIRST_WORD, file_name(file).rpartition(".")[0]) for file in files]
    has_labels = all(labels) and 1 < len({label[1] for label in labels if label}) <= len(files) / 5
    source = {"type": "files", "path": globs if len(globs) > 1 else globs[0]}
    if has_labels:
        source["label_from_filename"] = _FIRST_WORD
    return source


def _layout_in(path: str, folders: list[str]) -> Layout:
    """The layout of the records in some folders, where files of another kind may be their notes or covers."""
    files = [file for folder in folders or [path] for file in itertools.islice(walk(folder), _FILES_SAMPLED)]
    default_count = sum(map(default_layout().format.holds, files))
    for layout in other_layouts():
        if layout.fills_folders(sum(map(layout.format.holds, files)), default_count, len(files), len(folders)):
            return layout
    return default_layout()


def _source_types(files: list[str]) -> dict[str, str]:
    """For each file that has one. Judging a tar file reads all of it, so the first stands for the others."""
    tars = dict.fromkeys(file for file in files if plain_name(file).endswith(WebDataset.suffixes))
    of_tars = _source_type(next(iter(tars))) if tars else None
    kinds = {file: of_tars if file in tars else _source_type(file) for file in files}
    return {file: kind for file, kind in kinds.items() if kind}


def _holds_records(folder: str) -> bool:
    """Whether it has class folders or tables, and not only the files that a table beside it lists."""
    inside = entries(folder)
    return any(inside.values()) or bool(_source_types(list(inside)))


def _is_class_called_train(train: str, folders: list[str]) -> bool:
    """Whether a folder called train is a class: it holds loose files, and so do most folders beside it."""
    others = [folder for folder in folders if not has_split_word(file_name(folder))]
    return len(others) > len(folders) / 3 and not any(map(_holds_records, [train, *others[:_FILES_SAMPLED]]))


def _can_be_scored(folder: str, train: str, kind: str) -> bool:
    """A test folder has no labels if its files are loose, or lie in a folder such as `unknown` that train lacks."""
    if kind.endswith("_folder"):
        own, known = ({file_name(it) for it, is_class in entries(top).items() if is_class} for top in (folder, train))
        return len(own) > 1 or not own.isdisjoint(known)
    return kind == "parquet" or kind in _source_types(list(walk(folder))).values()


def _is_class_folder(folder: str, layout: Layout) -> bool:
    name = file_name(folder)
    is_store = any(name.lower() in other.storage_folders for other in registered_layouts) or has_split_word(name)
    return not is_store and any(map(layout.format.holds, walk(folder)))


def _source_of_tables(folder: str, kinds: dict[str, str]) -> dict[str, Any]:
    # A small file of another kind describes the data.
    sizes: Counter[str] = Counter()
    for file, kind in kinds.items():
        sizes[kind] += size_of(file)
    kind = sizes.most_common(1)[0][0]
    files = [file for file in kinds if kinds[file] == kind]
    splits = _files_by_split(files)
    if "train" not in splits:
        # A folder of TFRecord files is read whole, whatever their names.
        read = [file for file in walk(folder) if kind == "tfrecord" or kinds.get(file, source_for_file(file)) == kind]
        return {"type": kind, "path": folder if files == read else files}
    used = {file for group in splits.values() for file in group}
    if unused := [shown_path(file) for file in files if file not in used]:
        notices.info("Left out %s: the splits are taken from the files' names.", listing(unused, 5))
    return {"type": kind, "path": {split: group if len(group) > 1 else group[0] for split, group in splits.items()}}


def _files_by_split(files: list[str]) -> dict[str, list[str]]:
    named = splits_in_names([file_name(file) for file in files])
    found: dict[str | None, list[str]] = {}
    for file in files:
        name = named.get(file_name(file))
        found.setdefault(name.split if name else None, []).append(file)
    if "train" not in found and None in found and len(found) > 1:
        found["train"] = found[None]
    # Beside train.csv, a file such as train_labels.csv is no shard of it.
    return {
        split: [file for file in found[split] if len(words_in(file_name(file), is_file=True)) == 1] or found[split]
        for split in SPLITS
        if split in found
    }
