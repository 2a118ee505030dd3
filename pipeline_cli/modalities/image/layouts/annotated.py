"""Recognises images that come with boxes or masks."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pipeline_cli.core.options import SPLIT_NAMES, SPLITS
from pipeline_cli.io.locations.access import is_archive, is_folder
from pipeline_cli.io.locations.addresses import common_folder, file_name, file_stem, parent, plain_name, relative
from pipeline_cli.io.locations.compression import open_bytes
from pipeline_cli.io.locations.failures import ignoring_bad_data
from pipeline_cli.modalities.image.layouts.masks import look_like_masks
from pipeline_cli.modalities.image.sources.yolo import CLASS_LISTS, label_file
from pipeline_cli.modalities.image.suffixes import has_image_suffix
from pipeline_cli.sources.finding.globbing import walk

_MASK_WORDS = r"masks?|labels?|annotations?|annot|segmentation(class)?|segs?|gt|ground_?truths?|trimaps?"
_MASK_FOLDER = re.compile(rf"(.*[-_ ])?({_MASK_WORDS})([-_ ].*)?|(train|val|test)annot", re.IGNORECASE)
_MASK_ENDING = re.compile(rf"[-_.]({_MASK_WORDS}|L)$", re.IGNORECASE)
_IMAGE_FOLDER = re.compile(r"(image|img|photo|picture|frame)s?$", re.IGNORECASE)
# So many files of each suffix are searched for the keys of annotations.
_FILES_TRIED = 8
# In each of them. A COCO file may list all its images before its first box.
_BYTES_SEARCHED = 2**27
# By the stem of their image, and their split.
_Masks = dict[tuple[str, str | None], list[str]]


def find_annotated(path: str) -> dict[str, Any] | None:
    """The source for a folder or a file of annotations."""
    has_files = is_folder(path) or is_archive(path)
    files = list(walk(path)) if has_files else [path]
    top = path if has_files else parent(path)

    def ending(*suffixes: str) -> list[str]:
        return [file for file in files if plain_name(file).endswith(suffixes)]

    for file in ending(".yaml", ".yml")[:_FILES_TRIED]:
        if _holds(file, rb"(?m)^\W*names *:", rb"(?m)^\W*train *:"):
            return {"type": "yolo", "path": file}
    # COCO's files of captions and key points lie beside those of boxes, which have `instances` in their names.
    listed = sorted(ending(".json"), key=lambda file: "instances" not in file_name(file))[:_FILES_TRIED]
    if found := [file for file in listed if _holds(file, rb'"file_name"', rb'"category_id"', rb'"bbox"')]:
        found = [file for file in found if "instances" in file_name(file)] or found
        return {"type": "coco", "path": _path_option(found, top)}
    xml_files = ending(".xml")
    if any(_holds(file, rb"<annotation\b", rb"<bndbox") for file in xml_files[:_FILES_TRIED]):
        paths = list(dict.fromkeys(map(parent, xml_files))) if has_files else xml_files
        return {"type": "voc", "path": _path_option(paths, top)}
    class_lists = [file for file in files if file_name(file) in CLASS_LISTS]
    images = list(filter(has_image_suffix, files))
    if class_lists and not set(files).isdisjoint(map(label_file, images)):
        return {"type": "yolo", "path": class_lists[0]}
    return _beside_masks(images, top)


def _holds(file: str, *patterns: bytes) -> bool:
    with ignoring_bad_data(), open_bytes(file) as stream:
        content = stream.read(_BYTES_SEARCHED)
        return all(re.search(pattern, content) for pattern in patterns)
    return False


def _split_of(address: str, top: str) -> str | None:
    words = re.findall(r"[a-z]+", relative(address, top).lower().replace("annot", " "))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def _path_option(paths: Sequence[str], top: str) -> Any:
    """The paths as a value of the option `path`: by split, if their names tell of any besides train."""

    def short(group: Sequence[str]) -> Any:
        return group[0] if len(group) == 1 else list(group)

    groups = {split: [path for path in paths if (_split_of(path, top) or "train") == split] for split in SPLITS}
    if not groups["train"] or len(groups["train"]) == len(paths):
        return short(paths)
    return {split: short(group) for split, group in groups.items() if group}


def _beside_masks(files: list[str], top: str) -> dict[str, Any] | None:
    """A `files` source with the field `mask`, or a `concat` of them if the masks lie in several ways."""
    masks: _Masks = defaultdict(list)
    images_by_folder: dict[str, list[str]] = defaultdict(list)
    for file in files:
        if _MASK_ENDING.search(file_stem(file)) or any(
            map(_MASK_FOLDER.fullmatch, relative(parent(file), top).split("/"))
        ):
            masks[_MASK_ENDING.sub("", file_stem(file)), _split_of(parent(file), top)].append(file)
        else:
            images_by_folder[parent(file)].append(file)

    present = set(files)
    globs_by_template: dict[str, list[str]] = defaultdict(list)
    for folder, images in images_by_folder.items():
        if template := _mask_template(images, _split_of(folder, top), masks, present):
            suffixes = dict.fromkeys(os.path.splitext(image)[1] for image in images)
            globs_by_template[template] += [f"{folder}/*{suffix}" for suffix in suffixes]

    if not globs_by_template:
        return None
    if len(globs_by_template) == 1:
        [(template, globs)] = globs_by_template.items()
        return {"type": "files", "path": _path_option(globs, top), "beside": {"mask": template}}
    parts = [
        {"type": "files", "path": {_split_of(globs[0], top) or "train": globs}, "beside": {"mask": template}}
        for template, globs in globs_by_template.items()
    ]
    return {"type": "concat", "sources": parts}


def _mask_template(images: list[str], split: str | None, masks: _Masks, present: set[str]) -> str | None:
    """The way from one folder's images to their masks, as `beside` takes it, if most of them have one."""
    image = next((image for image in images if (file_stem(image), split) in masks), None)
    if image is None:
        return None
    folder = parent(image)
    nearest = max(masks[file_stem(image), split], key=lambda mask: len(common_folder([mask, folder])))
    ending = file_name(nearest).removeprefix(file_stem(image))
    partners = [file for other in images if (file := f"{parent(nearest)}/{file_stem(other)}{ending}") in present]
    if len(partners) <= 0.8 * len(images):
        return None
    # Classes that are called `mask` and `bare` may number their photos alike, and those are in JPEG.
    may_be_classes = ending.lower() in (".jpg", ".jpeg") and not _IMAGE_FOLDER.search(folder)
    if may_be_classes and not look_like_masks(partners[:: len(partners) // _FILES_TRIED + 1]):
        return None
    return posixpath.join(posixpath.relpath(parent(nearest), folder), "{stem}" + ending).removeprefix("./")
