"""The `yolo` source, which reads a YOLO data set's description and its text files of boxes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import yaml

from pipeline_cli.core.diagnostics import Diagnostic, SpecError, notices, refusal, shown_path
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import SPLIT_NAMES, SPLITS, as_list, option
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.locations.access import expect, is_folder, stamp_files, statuses_of
from pipeline_cli.io.locations.addresses import file_name, joined, parent
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.image.sources.base import (
    AnnotatedImage,
    Annotations,
    chunk_of,
    orphans_warning,
    with_paths,
)
from pipeline_cli.modalities.image.sources.fitting import DECLARED, with_boxes_fitted
from pipeline_cli.modalities.image.sources.frames import Photo
from pipeline_cli.modalities.image.sources.yolo_places import images_at, places_of, splits_by_folders
from pipeline_cli.sources.base import ReadContext, unreadable
from pipeline_cli.sources.finding.globbing import entries
from pipeline_cli.sources.finding.paths import find_files

# Rounding may put a side a little past the edge, but a number beyond this is in pixels.
_LARGEST_SHARE = 1.5
_FETCHED_AT_ONCE = 64
# A list of classes, which stands in for a description, has one of these.
_LIST_SUFFIXES = (".txt", ".names")
CLASS_LISTS = ("classes.txt", "obj.names")


@dataclass(frozen=True)
class _Description:
    file: str
    names: dict[str, str]
    # The folders that the splits' entries may start from.
    tops: list[str]
    splits: dict[str, Any]
    # Whether the numbers after a box are key points, and not more of a polygon.
    has_points: bool = False
    # The splits that descriptions name whether or not the data set has them.
    optional: tuple[str, ...] = ("test",)

    def images(self, split: str) -> list[str]:
        """Empty for a split that may be absent, and is."""
        found = {str(entry): images_at(str(entry), self.tops) for entry in as_list(self.splits[split])}
        lacking = [entry for entry, images in found.items() if not images]
        if lacking and not (split in self.optional and len(lacking) == len(found)):
            message = f"there are no images at {shown_path(next(places_of(lacking[0], self.tops)))}"
            raise refusal("no-files", message, self.file, hint="Mend the description, or give the source a `root`.")
        return list(dict.fromkeys(image for images in found.values() for image in images))


class Yolo(Annotations):
    """A YOLO data set with its splits. Gives `path`, `boxes` in pixels, and `classes`. A polygon gives its box.

    Splits and names come from `data.yaml`. A `classes.txt` gives only names, and the splits are then those that the
    folders name. An image with no label file has no boxes, and key points are left out.

    Each path in `data.yaml`, or in one of its lists, is looked for from that file's `path` and from its own folder. One
    that is not there is tried without its first folders, so `../train/images` and `/content/set/train/images` both find
    `train/images`.
    """

    type: Literal["yolo"]
    path: Annotated[str, PathOption()] = option(
        "Its data.yaml, or a classes.txt, which stands for all the images near it."
    )
    root: Annotated[str | None, PathOption()] = option(
        "The folder that its splits start from, in place of its own `path`.", None
    )

    def for_new_data(self, paths: list[str]) -> Yolo:
        return self.model_copy(update={"path": paths[0]})

    def _description(self) -> _Description:
        file = find_files([self.path], (".yaml", ".yml"))[0]
        try:
            return _described(file, self.root)
        except FILE_ERRORS as error:
            raise refusal("unreadable-file", unreadable(file, error).message, file) from None

    def find(self, patterns: list[str]) -> list[str]:
        return self._description().images("train")

    def splits_among(self, files: list[str]) -> dict[str, list[str]]:
        description = self._description()
        if description.file.endswith(_LIST_SUFFIXES):
            return {} if self.pool_splits else splits_by_folders(files, description.tops[0])
        others = {str(split): description.images(split) for split in SPLITS[1:] if split in description.splits}
        for split in [split for split, images in others.items() if not images]:
            notices.info("%s names a %s split, but its images are not there.", shown_path(description.file), split)
            del others[split]
        return {"train": files, **others} if others else {}

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        description, labels = self._description(), list(map(label_file, files))
        present = dict.fromkeys(file for file, status in zip(labels, statuses_of(labels), strict=True) if status)
        if not present:
            hint = "They lie in a folder `labels` in place of `images`, or beside the images."
            raise SpecError("no-files", f"no image has labels, such as {shown_path(labels[0])}", hint, ("path",))

        def read_file(number: int, _: Mapping[str, CellKind]) -> Iterator[Chunk]:
            if number % _FETCHED_AT_ONCE == 0:
                expect([file for file in labels[number : number + 2 * _FETCHED_AT_ONCE] if file in present])
            image, label = files[number], labels[number]
            yield chunk_of(number, [_record(image, label, description) if label in present else AnnotatedImage(image)])

        table, sizes = self.assemble(files, context, read_file, stamp_files([*present, description.file]))
        inputs = [*files, *present, description.file]
        table = replace(with_paths(table), inputs=inputs, remarks=_orphan_warnings(list(present)))

        def measure(positions: Sequence[int]) -> list[Photo]:
            # A record's size is its file's own, since the labels hold only shares of that.
            measured = table.columns[DECLARED].take(np.array(positions, np.int64))
            return [Photo((width, height)) for width, height in measured.tolist()]

        return with_boxes_fitted(table, digest("fitted", table.key), context.store, measure), sizes


def label_file(image: str) -> str:
    before, images, after = image.rpartition("/images/")
    return os.path.splitext(f"{before}/labels/{after}" if images else image)[0] + ".txt"


def _orphan_warnings(labels: list[str]) -> list[Diagnostic]:
    """For the label files that lie among those that were read, but have no image."""
    known = set(labels)
    orphans = [
        file
        for folder in dict.fromkeys(map(parent, labels))
        for file in entries(folder)
        if file.endswith(".txt") and file not in known and file_name(file) not in CLASS_LISTS
    ]
    return [orphans_warning(len(orphans), "this file", orphans[0])] if orphans else []


def _described(file: str, root: str | None) -> _Description:
    with open_text(file, "utf-8") as text:
        if file.endswith(_LIST_SUFFIXES):
            top = parent(parent(file)) if file_name(parent(file)) == "labels" else parent(file)
            listed = {str(number): line.strip() for number, line in enumerate(text) if line.strip()}
            return _Description(file, listed, [root or top], {"train": "."})
        try:
            # Every value stays text, since a class may be called `no`.
            content = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            line = mark.line + 1 if mark else None
            raise refusal("bad-file", f"this is not YAML: {getattr(error, 'problem', error)}", file, line) from None
    if not (isinstance(content, dict) and content.get("train") and isinstance(content.get("names"), list | dict)):
        raise refusal("bad-file", "a YOLO description needs `train`, and a list or mapping of `names`", file)
    names, home = content["names"], parent(file)
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    names = {str(number): str(name) for number, name in numbered}
    own_tops = [place for place in places_of(str(content.get("path") or "."), [home]) if is_folder(place)]
    tops = [root] if root else list(dict.fromkeys([*own_tops[:1], home]))
    named = {
        SPLIT_NAMES[key]: entry for key, entry in content.items() if key in SPLIT_NAMES and entry and entry != "null"
    }
    description = _Description(file, names, tops, named, "kpt_shape" in content)
    return _as_roboflow_means_it(description) if "roboflow" in content else description


def _as_roboflow_means_it(description: _Description) -> _Description:
    """Its ../train/images lies beside the description, even if there is one above too. It names all three splits."""
    splits = description.splits
    if any(is_folder(joined(top, str(splits["train"]).removeprefix("../"))) for top in description.tops):
        splits = {split: it.removeprefix("../") if isinstance(it, str) else it for split, it in splits.items()}
    return replace(description, splits=splits, optional=SPLITS[1:])


def _record(image: str, label: str, description: _Description) -> AnnotatedImage | Diagnostic:
    from pipeline_cli.modalities.image.codecs.pillow import read_header

    try:
        header = read_header(image)
    except ValueError as error:
        return Diagnostic("unreadable-file", str(error), image)
    try:
        with open_text(label, "utf-8") as text:
            lines = list(text)
    except FILE_ERRORS as error:
        return unreadable(label, error)
    record = AnnotatedImage(image, (header.width, header.height))
    scales = record.size * 2
    for number, line in enumerate(lines, 1):
        if not (words := line.split()):
            continue
        try:
            name = _name(words[0], description.names)
            shares = _box(words[1:5] if description.has_points else words[1:])
            record.add(name, [share * scale for share, scale in zip(shares, scales, strict=True)])
        except ValueError as error:
            return Diagnostic("bad-row", str(error), label, number)
    return record


def _name(word: str, names: Mapping[str, str]) -> str:
    if (name := names.get(word.removesuffix(".0"))) is None:
        raise ValueError(f"the description names no class {quoted(word)}")
    return name


def _box(words: list[str]) -> list[float]:
    """As shares of the image's width and height."""
    try:
        numbers = list(map(float, words))
    except ValueError:
        numbers = []
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError("a line should be a class, and then a centre, a width and a height, or a polygon's points")
    if max(numbers) > _LARGEST_SHARE:
        raise ValueError(f"{max(numbers):g} should be a share of the image's size, from 0 to 1")
    xs, ys = numbers[::2], numbers[1::2]
    if len(numbers) > 4:
        return [min(xs), min(ys), max(xs), max(ys)]
    return [xs[0] - xs[1] / 2, ys[0] - ys[1] / 2, xs[0] + xs[1] / 2, ys[0] + ys[1] / 2]
