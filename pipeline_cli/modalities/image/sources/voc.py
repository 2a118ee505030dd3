"""The `voc` source, which reads boxes from Pascal VOC's XML files."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Literal
from xml.etree import ElementTree

from pipeline_cli.core.accents import composed
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import option
from pipeline_cli.core.wording import counted, quoted
from pipeline_cli.io.locations.access import read_bytes
from pipeline_cli.io.locations.addresses import file_name, file_stem, joined, parent
from pipeline_cli.io.locations.failures import ignoring_bad_data
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.image.sources.base import (
    AnnotatedImage,
    SizedAnnotations,
    chunk_of,
    listed_names,
    size_from,
)
from pipeline_cli.modalities.image.split_lists import lists_near, splits_by_lists
from pipeline_cli.modalities.image.suffixes import has_image_suffix
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.finding.globbing import entries
from pipeline_cli.sources.finding.paths import listed_paths

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_IMAGE_FOLDERS = ("JPEGImages", "images")


class Voc(SizedAnnotations):
    """Pascal VOC's XML, with one file per image. Gives `path`, `boxes` in pixels, and `classes`.

    The numbers are the file's own, with no shift for counting from 1, and difficult objects are kept. Declared sizes
    are checked as for `coco`.

    The splits come from `train.txt`, `val.txt` and `test.txt` in an `ImageSets/Main` beside the annotations.
    `trainval.txt` stands in for whichever of the first two is absent. Annotations that no list names are left out, and
    `pipe audit` lists them.
    """

    suffixes = (".xml",)

    type: Literal["voc"]
    root: Annotated[str | None, PathOption()] = option(
        "The images' folder. By default the files' own, or JPEGImages or images beside it.", None
    )
    image_sets: Literal["none"] | None = option(
        "By default, the lists in ImageSets/Main give the splits, unless `path` does. `none` passes over them.", None
    )

    @property
    def _follows_lists(self) -> bool:
        return not (self.image_sets == "none" or self.named_splits())

    def splits_among(self, files: list[str]) -> dict[str, list[str]]:
        return splits_by_lists(files, "Main") if self._follows_lists else {}

    def left_out(self) -> list[str]:
        """The annotations that no list of a split names."""
        files = self.find(listed_paths(self.path))
        listed = {file for members in self.splits_among(files).values() for file in members}
        return [file for file in files if listed and file not in listed]

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        def read_file(number: int, _: Mapping[str, CellKind]) -> Iterator[Chunk]:
            yield chunk_of(number, [_record(files[number])])

        table, sizes = self.assemble(files, context, read_file)
        images = functools.cache(self._images)
        kept = [file for file, size in zip(files, sizes, strict=True) if size]
        paths = []
        for file, name in zip(kept, listed_names(table), strict=True):
            folder, known = images(parent(file))
            # Tools keep the name that an image had when it was labelled, so the file's own name counts first.
            stem, written = _stem(file), composed(name)
            found = known.get(written) if _stem(name) == stem else None
            paths.append(found or known.get(stem) or known.get(written) or joined(folder, name or f"{stem}.jpg"))
        homes = dict.fromkeys(map(parent, files)) if self._follows_lists else {}
        lists = [file for home in homes for file in lists_near(home, "Main").values()]
        if lists and (unlisted := self.left_out()):
            message = f"left out {counted(len(unlisted), 'annotation')} that no list of a split names"
            hint = "`pipe audit` lists them, and `image_sets: none` reads them all."
            note = Diagnostic("files-left-out", message, parent(lists[0]), hint=hint, severity="note")
            table = replace(table, remarks=[*table.remarks, note])
        return self._on_images(replace(table, inputs=[*table.inputs, *lists]), paths, context)

    def _images(self, home: str) -> tuple[str, dict[str, str]]:
        """The folder for the annotations in `home`, and its images by name and by stem."""
        # Each split's annotations may have a folder, named as that of its images is.
        split = file_name(home)
        if self.root:
            folders = [self.root, joined(self.root, split)]
        else:
            beside = [f"{parent(home)}/{name}" for name in _IMAGE_FOLDERS]
            above = [joined(f"{parent(parent(home))}/{name}", split) for name in _IMAGE_FOLDERS]
            folders = [home, *beside, *above]
        for folder in folders:
            with ignoring_bad_data():
                if files := list(filter(has_image_suffix, entries(folder))):
                    return folder, {name: file for file in files for name in (_stem(file), composed(file_name(file)))}
        return folders[0], {}


def _stem(file: str) -> str:
    return composed(file_stem(file))


def _record(file: str) -> AnnotatedImage | Diagnostic:
    try:
        top = ElementTree.fromstring(read_bytes(file).lstrip())
    except ElementTree.ParseError as error:
        return Diagnostic("bad-file", f"this is not XML: {error.msg.partition(':')[0]}", file, error.position[0])
    except (ValueError, LookupError) as error:
        return Diagnostic("bad-file", f"this XML cannot be read: {error}", file)
    if top.tag != "annotation":
        return Diagnostic("bad-file", f"this is not in VOC's layout, since it starts with <{top.tag}>", file)
    size = size_from(top.findtext("size/width"), top.findtext("size/height"))
    record = AnnotatedImage(top.findtext("filename", "").strip().replace("\\", "/"), size)
    for number, found in enumerate(top.iterfind("object"), 1):
        sides, name = [found.findtext(f"bndbox/{side}", "") for side in _SIDES], found.findtext("name", "").strip()
        if not name:
            return Diagnostic("bad-value", f"object {number} has no name", file)
        try:
            record.add(name, list(map(float, sides)))
        except ValueError:
            return Diagnostic("bad-value", f"object {number} should have four numbers, but has {quoted(sides)}", file)
    return record
