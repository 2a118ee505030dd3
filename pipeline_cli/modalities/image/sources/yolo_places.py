"""Finds the folders and files that a YOLO description names, wherever its author had them."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Iterator, Sequence

from pipeline_cli.core.diagnostics import refusal, shown_path
from pipeline_cli.core.options import SPLITS
from pipeline_cli.io.locations.access import exists, is_file, is_folder
from pipeline_cli.io.locations.addresses import absolute, is_remote, joined, parent, relative
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.modalities.image.suffixes import has_image_suffix
from pipeline_cli.sources.finding.globbing import walk
from pipeline_cli.sources.finding.split_names import has_split_word, splits_in_names

# How many of a list's images are looked for, to tell where their folder is.
_FILES_TRIED = 16


def places_of(entry: str, tops: Sequence[str]) -> Iterator[str]:
    """Where a path may lie, the likeliest first: as written from each top, and then without its first folders.

    Those may be another machine's, the data set's own name, or the `..` that Roboflow writes. The part that names
    the split is always kept, or a missing `val/images` would be taken for `images`.
    """
    entry = entry.replace("\\", "/")
    yield from (absolute(joined(top, entry)) for top in tops)
    parts = [] if is_remote(entry) else entry.strip("/").split("/")
    last = max((number for number, part in enumerate(parts) if has_split_word(part)), default=len(parts) - 1)
    for first in range(1, last + 1):
        yield from (absolute(joined(top, "/".join(parts[first:]))) for top in tops)
    # A description in a project's `configs` names its data from the project's folder.
    if last > 0:
        yield absolute(joined(parent(tops[-1]), entry))


def images_at(entry: str, tops: Sequence[str]) -> list[str]:
    """The images in the folder that an entry names, or those in its list. Empty if there is neither."""
    place = next(filter(exists, places_of(entry, tops)), None)
    if place is None:
        return []
    return list(filter(has_image_suffix, walk(place))) if is_folder(place) else _listed_in(place, tops)


def _listed_in(file: str, tops: Sequence[str]) -> list[str]:
    with open_text(file, "utf-8") as lines:
        listed = [posixpath.split(line.strip().replace("\\", "/")) for line in lines if line.strip()]
    names: dict[str, list[str]] = {}
    for folder, name in listed:
        names.setdefault(folder, []).append(name)
    tops = [parent(file), *tops]

    @functools.cache
    def located(folder: str) -> str | None:
        # A list may lie among its images, whatever folder it gives them.
        places = (*places_of(folder or ".", tops), *([] if has_split_word(folder) else tops[:1]))
        tried = names[folder][:_FILES_TRIED]
        return next((place for place in places if any(is_file(joined(place, name)) for name in tried)), None)

    images = [joined(located(folder) or next(places_of(folder or ".", tops)), name) for folder, name in listed]
    if images and not any(map(located, names)):
        raise refusal("missing-file", f"there is no image {shown_path(images[0])}", file, 1)
    return images


def splits_by_folders(images: list[str], top: str) -> dict[str, list[str]]:
    """Where no description gives splits, those that the folders below `top` name. Empty unless there are several."""

    @functools.cache
    def split_of(folder: str) -> str:
        # The empty name keeps a lone folder's from being taken for that of the whole data set.
        named = splits_in_names((), ["", *relative(folder, top).split("/")])
        return next((name.split for name in named.values()), "train")

    found = {str(split): [image for image in images if split_of(parent(image)) == split] for split in SPLITS}
    found = {split: members for split, members in found.items() if members}
    return found if "train" in found and len(found) > 1 else {}
