"""Recognises images that come with boxes or masks."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pipeline_cli.images.suffixes import has_image_suffix
from pipeline_cli.locations.access import is_archive, is_folder
from pipeline_cli.locations.addresses import common_folder, file_name, parent, plain_name, relative
from pipeline_cli.locations.compression import open_bytes
from pipeline_cli.locations.failures import ignoring_bad_data
from pipeline_cli.options import SPLIT_NAMES, SPLITS
from pipeline_cli.sources.annotations.yolo import CLASS_LISTS, label_file
from pipeline_cli.sources.finding.globbing import walk

_MASK_WORDS = r"masks?|labels?|annotations?|annot|segmentation(class)?|segs?|gt|ground_?truths?|trimaps?"
_MASK_FOLDER = re.compile(rf"(.*[-_ ])?({_MASK_WORDS})([-_ ].*)?|(train|val|test)annot", re.IGNORECASE)
_MASK_ENDING = re.compile(rf"[-_.]({_MASK_WORDS}|L)$", re.IGNORECASE)
_FILES_TRIED, _BYTES_SEARCHED = 8, 2**27


def find_annotated(path: str) -> dict[str, Any] | None:
    """The source for a folder or a file of annotations."""
    has_files = is_folder(path) or is_archive(path)
    files, top = (list(walk(path)), path) if has_files else ([path], parent(path))

    def ending(*suffixes: str) -> list[str]:
        return [file for file in files if plain_name(file).endswith(suffixes)]

    for file in ending(".yaml", ".yml")[:_FILES_TRIED]:
        if _holds(file, rb"(?m)^\W*names *:", rb"(?m)^\W*train *:"):
            return {"type": "yolo", "path": file}
    # Captions and key points lie beside the boxes.
    listed = sorted(ending(".json"), key=lambda file: "instances" not in file_name(file))[:_FILES_TRIED]
    if found := [file for file in listed if _holds(file, rb'"file_name"', rb'"category_id"', rb'"bbox"')]:
        found = [file for file in found if "instances" in file_name(file)] or found
        return {"type": "coco", "path": _by_split(found, top)}
    if (listed := ending(".xml")) and any(
        _holds(file, rb"<annotation\b", rb"<bndbox") for file in listed[:_FILES_TRIED]
    ):
        return {
            "type": "voc",
            "path": _by_split(list(dict.fromkeys(map(parent, listed))) if has_files else listed, top),
        }
    for file in (file for file in files if file_name(file) in CLASS_LISTS):
        if not {*files}.isdisjoint(map(label_file, filter(has_image_suffix, files))):
            return {"type": "yolo", "path": file}
    return _beside_masks(list(filter(has_image_suffix, files)), top)


def _holds(file: str, *patterns: bytes) -> bool:
    with ignoring_bad_data(), open_bytes(file) as stream:
        content = stream.read(_BYTES_SEARCHED)
        return all(re.search(pattern, content) for pattern in patterns)
    return False


def _split_of(address: str, top: str) -> str | None:
    words = re.findall(r"[a-z]+", relative(address, top).lower().replace("annot", " "))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def _by_split(paths: Sequence[str], top: str) -> Any:
    """As `path` takes them."""

    def short(group: Sequence[str]) -> Any:
        return group[0] if len(group) == 1 else list(group)

    groups = {split: [it for it in paths if (_split_of(it, top) or "train") == split] for split in SPLITS}
    if not groups["train"] or len(groups["train"]) == len(paths):
        return short(paths)
    return {split: short(group) for split, group in groups.items() if group}


def _stem(file: str) -> str:
    return os.path.splitext(file_name(file))[0]


def _beside_masks(files: list[str], top: str) -> dict[str, Any] | None:
    masks, folders = defaultdict[tuple[str, str | None], list[str]](list), defaultdict[str, list[str]](list)
    for file in files:
        if _MASK_ENDING.search(_stem(file)) or any(map(_MASK_FOLDER.fullmatch, relative(parent(file), top).split("/"))):
            masks[_MASK_ENDING.sub("", _stem(file)), _split_of(parent(file), top)].append(file)
        else:
            folders[parent(file)].append(file)
    templates, present = dict[str, list[str]](), set(files)
    for folder, images in folders.items():
        split = _split_of(folder, top)
        if (pair := next(((it, masks[_stem(it), split]) for it in images if masks[_stem(it), split]), None)) is None:
            continue
        mask = max(pair[1], key=lambda it: len(common_folder([it, folder])))
        ending = file_name(mask).removeprefix(_stem(pair[0]))
        # Classes that are called `mask` and `no_mask` may share a few names, and are photos in JPEG.
        is_paired = sum(f"{parent(mask)}/{_stem(it)}{ending}" in present for it in images) > 0.8 * len(images)
        if is_paired and not ending.lower().endswith((".jpg", ".jpeg")):
            template = posixpath.join(posixpath.relpath(parent(mask), folder), "{stem}" + ending).removeprefix("./")
            suffixes = dict.fromkeys(os.path.splitext(image)[1] for image in images)
            templates.setdefault(template, []).extend(f"{folder}/*{suffix}" for suffix in suffixes)
    parts = [{"type": "files", "path": it, "beside": {"mask": template}} for template, it in templates.items()]
    if len(parts) < 2:
        return parts[0] | {"path": _by_split(next(iter(templates.values())), top)} if parts else None
    for part, patterns in zip(parts, templates.values(), strict=True):
        part["path"] = {_split_of(patterns[0], top) or "train": patterns}
    return {"type": "concat", "sources": parts}
