"""Reads Pascal VOC's lists of the images in each split: train.txt, val.txt, trainval.txt and test.txt."""

from __future__ import annotations

from pipeline_cli.core.accents import composed
from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.options import SPLIT_NAMES, SPLITS
from pipeline_cli.core.wording import counted
from pipeline_cli.io.locations.access import is_folder
from pipeline_cli.io.locations.addresses import file_name, file_stem, is_remote, joined, parent
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.modalities.image.suffixes import has_image_suffix
from pipeline_cli.sources.base import unreadable
from pipeline_cli.sources.finding.globbing import entries

# Lists for single classes, such as cat_train.txt, have none of these names.
_LIST_NAMES = SPLIT_NAMES | {"trainval": "trainval"}


def lists_near(home: str, task: str) -> dict[str, str]:
    """The lists that go with a folder of annotations or images, by split or as `trainval`.

    `task` is their folder in ImageSets: Main for boxes, and Segmentation for masks.
    """
    for top in (parent(home), home):
        for folder in (joined(top, f"ImageSets/{task}"), joined(top, "ImageSets")):
            files = [file for file in entries(folder) if file.endswith(".txt")] if is_folder(folder) else []
            named = {file_stem(file).lower(): file for file in files}
            if lists := {split: named[name] for name, split in _LIST_NAMES.items() if name in named}:
                return lists
    return {}


def splits_by_lists(files: list[str], task: str) -> dict[str, list[str]]:
    """Divides files by the lists near their folders. Empty if there are none."""
    lists = {home: lists_near(home, task) for home in dict.fromkeys(map(parent, files))}
    if not any(lists.values()):
        return {}
    found: dict[str, list[str]] = {split: [] for split in SPLITS}
    for home, own in lists.items():
        for split, members in _divided([file for file in files if parent(file) == home], own).items():
            found[split] += members
    # Where all the files are held out, as in the download of a test set, they are what was asked for.
    return {split: members for split, members in found.items() if members} if found["train"] else {}


def _divided(files: list[str], lists: dict[str, str]) -> dict[str, list[str]]:
    """The files of one folder. Those in no list are left out, unless no list says what to train on."""
    stems = {file: composed(file_stem(file)) for file in files}
    listed = {name: _stems_in(file, set(stems.values())) for name, file in lists.items()}
    train, validation, test, both = (listed.get(name, set()) for name in ("train", "validation", "test", "trainval"))
    if not train:
        train = both - validation if both else set(stems.values()) - validation - test
    elif not validation:
        validation = both - train - test
    splits = {"train": train, "validation": validation, "test": test}
    return {split: [file for file in files if stems[file] in wanted] for split, wanted in splits.items() if wanted}


def _stems_in(file: str, known: set[str]) -> set[str]:
    """Those of the known stems that a list names. Some tools write a file's name or path, or a flag after it."""
    try:
        with open_text(file, "utf-8") as text:
            lines = [composed(line.strip().replace("\\", "/")) for line in text if line.strip()]
    except FILE_ERRORS as error:
        raise refusal("unreadable-file", unreadable(file, error).message, file) from None
    stems = set()
    for line in lines:
        spellings = (_without_suffix(file_name(name)) for name in (line, line.split()[0]))
        stems.add(next((stem for stem in (line, *spellings) if stem in known), ""))
    return stems & known


def _without_suffix(name: str) -> str:
    return file_stem(name) if has_image_suffix(name) or name.endswith(".xml") else name


def _segmentation_splits(files: list[str]) -> dict[str, list[str]]:
    # A bucket may refuse a look at other folders, so there the lists are sought only beside VOC's own name.
    if is_remote(files[0]) and file_name(parent(files[0])) != "JPEGImages":
        return {}
    splits = splits_by_lists(files, "Segmentation")
    if splits and (unlisted := set(files).difference(*splits.values())):
        notices.info("Left out %s that no list in ImageSets names.", counted(len(unlisted), "file"))
    return splits


SPLIT_LISTS = (_segmentation_splits,)
