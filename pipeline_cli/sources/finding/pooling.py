"""Refuses a folder whose files or subfolders name splits, since reading it whole would train on the test data."""

from __future__ import annotations

import contextlib
import glob
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pipeline_cli.core.diagnostics import SpecError, shown_path
from pipeline_cli.core.options import SPLITS
from pipeline_cli.core.wording import listing
from pipeline_cli.sources.finding.paths import find_files
from pipeline_cli.sources.finding.split_names import SplitInName, splits_in_names, subject_of, words_in

# The name of every held-out split holds one of these, so most folders are cleared by one search.
_HELD_OUT = re.compile("test|val|dev|holdout")
# More files or folders of one split than this are written as a glob.
_MOST_LISTED = 3
# The names that lead from the folder to a file or subfolder.
_Path = tuple[str, ...]


class PooledSplits(SpecError):
    """The error `pooled-splits`. `mapping` is the `path` that keeps the splits apart, if there is one."""

    def __init__(
        self, folder: str, examples: Sequence[str], mapping: Mapping[str, list[str]], left_out: Sequence[str] = ()
    ) -> None:
        message = f"{shown_path(folder)} holds {listing(examples)}, whose records would be pooled into one split"
        remedy = "Give each split a folder of class folders, or use `type: files` with a glob for each split."
        if mapping:
            remedy = f"Write `path: {_as_yaml(mapping)}`."
        if left_out:
            remedy += f" That leaves out {listing(left_out, 3)}."
        super().__init__("pooled-splits", message, f"{remedy} To pool them, set `pool_splits: true`.", ("path",))
        self.folder, self.examples, self.mapping, self.left_out = folder, examples, mapping, left_out


def refuse_pooled_splits(folder: str, files: Sequence[str], *, are_records: bool, has_classes: bool = False) -> None:
    """Raises PooledSplits if the names between `folder` and those of `files` that lie in it tell of several splits.

    `are_records` says that each file is one record, whose name may well hold any word. `has_classes` says that the
    folder's subfolders are classes, so that `path` must name folders of those.
    """
    prefix = os.path.join(folder, "")
    below = [file[len(prefix) :] for file in files if file.startswith(prefix)]
    if not _HELD_OUT.search("\n".join(below).lower()):
        return
    paths = [tuple(path.split("/")) for path in below]
    for depth in range(max(map(len, paths))):
        # Whether each is a file, by its path.
        level = {path[: depth + 1]: len(path) == depth + 1 for path in paths if len(path) > depth}
        splits = _splits_at(level, are_records=are_records, has_classes=has_classes)
        if not splits:
            continue
        groups = {split: [path for path in level if splits.get(path[-1]) == split] for split in SPLITS}
        groups = {split: group for split, group in groups.items() if group}
        examples = ["/".join(group[0]) for group in groups.values()]
        if has_classes and depth:
            raise PooledSplits(folder, examples, {})
        mapping = {str(split): _short_path(folder, group, paths, has_classes) for split, group in groups.items()}
        tops = dict.fromkeys(path[: depth + 1] for path in paths)
        raise PooledSplits(folder, examples, mapping, ["/".join(path) for path in tops if path[-1] not in splits])


def _splits_at(level: Mapping[_Path, bool], *, are_records: bool, has_classes: bool) -> dict[str, str]:
    """The split of each name at one depth of a folder. Empty unless the names tell of several."""
    files = {path[-1] for path, is_file in level.items() if is_file}
    folders = {path[-1] for path, is_file in level.items() if not is_file}
    named = splits_in_names(files, folders)
    # Among photos, a few that are called train_1.jpg or test.jpg tell nothing.
    if are_records and len(named.keys() & files) <= len(files) / 2:
        named = {name: found for name, found in named.items() if name in folders}
    splits = {name: found.split for name, found in named.items()}
    others = (files | folders) - named.keys()
    if "train" in splits.values() or not others:
        # Classes such as bullet_train and test_tube are about different things. The files of one table are not.
        is_table = not are_records and named.keys() <= files
        return splits if (len(set(splits.values())) > 1 if is_table else _share_a_subject(named)) else {}
    if has_classes:
        plain = {name: found for name, found in named.items() if not found.subject}
        return splits if _share_a_subject(plain) else {}
    # Beside test.csv or adult_test.csv, the files that name no split are for training.
    subjects = {subject_of(words_in(name, is_file=name in files)) for name in others}
    held_out = {
        name: found.split
        for name, found in named.items()
        if found.is_plain or (name in files and found.subject and found.subject in subjects)
    }
    return dict.fromkeys(files | folders, "train") | held_out if held_out else {}


def _share_a_subject(named: Mapping[str, SplitInName]) -> bool:
    """Whether the names of two splits differ in nothing else that matters."""
    splits_by_subject = defaultdict(set)
    for found in named.values():
        splits_by_subject[found.subject].add(found.split)
    return any(len(splits) > 1 for splits in splits_by_subject.values())


def _short_path(folder: str, group: Sequence[_Path], files: Sequence[_Path], has_classes: bool) -> list[str]:
    """The files or folders of one split, as a glob if they are many and one matches just them."""
    listed = [os.path.join(folder, *path) for path in group]
    if len(listed) <= _MOST_LISTED or has_classes:
        return listed
    depth, members = len(group[0]), set(group)
    wanted = [path for path in files if path[:depth] in members]
    pattern = os.path.join(folder, *map(_pattern_of, zip(*group, strict=True)))
    if any(len(path) > depth for path in wanted):
        # A glob stands for files alone, so it must reach into the folders.
        pattern += "/**/*" + _shared_end([path[-1] for path in wanted])
    with contextlib.suppress(SpecError):
        if set(find_files([pattern])) == {os.path.join(folder, *path) for path in wanted}:
            return [pattern]
    return listed


def _pattern_of(names: Sequence[str]) -> str:
    """A glob with the start and the end that the names share."""
    if len(set(names)) == 1:
        return glob.escape(names[0])
    start = _shared_start(names).rstrip("0123456789")
    return f"{glob.escape(start)}*{_shared_end([name[len(start) :] for name in names])}"


def _shared_start(names: Sequence[str]) -> str:
    alike = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in alike)


def _shared_end(names: Sequence[str]) -> str:
    """As part of a glob, from the start of a word."""
    end = _shared_start([name[::-1] for name in names])[::-1]
    return glob.escape(re.sub(r"^[^\W_]+", "", end))


def _as_yaml(mapping: Mapping[str, list[str]]) -> str:
    def written(path: str) -> str:
        shown = shown_path(path)
        return shown if re.fullmatch(r"[\w.=-]*/[\w./=*-]+", shown) else json.dumps(shown, ensure_ascii=False)

    groups = {
        split: written(paths[0]) if len(paths) == 1 else f"[{', '.join(map(written, paths))}]"
        for split, paths in mapping.items()
    }
    return "{" + ", ".join(f"{split}: {group}" for split, group in groups.items()) + "}"
