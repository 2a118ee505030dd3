"""The base classes of the sources that read boxes, and the table of one record for each image that they give."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.accents import composed
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.options import option
from pipeline_cli.core.wording import counted
from pipeline_cli.io.locations.access import stamp_files
from pipeline_cli.io.store.fingerprints import digest, library_versions
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind, Cells
from pipeline_cli.io.tables.columns import Text, objects, to_bytes
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.image.kinds import Boxes, PerBox
from pipeline_cli.modalities.image.sources.fitting import DECLARED, measure_files, with_boxes_fitted
from pipeline_cli.modalities.image.sources.frames import Photo, Size
from pipeline_cli.sources.base import FileSource, ReadContext
from pipeline_cli.sources.files import PATH_FIELD

ORPHAN = "orphan-annotation"
_FIELDS = {
    "path": PATH_FIELD,
    "boxes": Field("float32", (None, 4), Boxes()),
    "classes": Field("string", (None,), PerBox(frozenset(["boxes"]))),
}


@dataclass
class AnnotatedImage:
    """One image's path, with its boxes and the class of each."""

    path: str
    # The width and height that the annotation gives, or zeros.
    size: Size = (0, 0)
    boxes: list[Sequence[float]] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)

    def add(self, name: str, box: Sequence[float]) -> None:
        """Raises ValueError unless the box is four numbers."""
        if len(box) != 4 or not all(math.isfinite(side) and abs(side) < 1e30 for side in box):
            raise ValueError("a box should be four finite numbers")
        self.boxes.append(box)
        self.classes.append(composed(name.strip()))


class Annotations(FileSource):
    """The base class of the sources that give an image's `path` with its `boxes` and their `classes`."""

    lists_files = True

    def known_fields(self) -> Schema:
        return Schema(_FIELDS)


class SizedAnnotations(Annotations):
    """Boxes in pixels of an image whose size the annotation declares, which need not be the file's any more."""

    declared_size: Literal["stretch", "ignore"] | None = option(
        "For an image of another size than is declared. By default its boxes are scaled or turned where the cause is "
        "plain, and else it is a bad record. `stretch` scales each side by itself, and `ignore` takes the boxes as "
        "they are.",
        None,
    )

    def _on_images(self, table: Table, paths: Sequence[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        """The records with these images, and their boxes fitted to them. Also gives how many each file has left."""
        table, is_ignored = with_paths(table, paths), self.declared_size == "ignore"

        def measure(positions: Sequence[int]) -> Iterable[Photo | None]:
            return [None] * len(positions) if is_ignored else measure_files([paths[place] for place in positions])

        images = None if is_ignored else [stamp_files(paths), library_versions("pillow", "pillow-heif")]
        key = digest("fitted", table.key, images)
        table = with_boxes_fitted(table, key, context.store, measure, may_stretch=self.declared_size == "stretch")
        assert table.origins is not None
        return table, table.origins.sizes


def size_from(width: Any, height: Any) -> Size:
    """A declared size. Tools that do not know it write 0, -1, nothing or a word, and all of those give zeros."""
    try:
        size = float(width), float(height)
    except (TypeError, ValueError, OverflowError):
        return 0, 0
    return size if all(1 < side < 1e9 for side in size) else (0, 0)


def chunk_of(number: int, records: Iterable[AnnotatedImage | Diagnostic], remarks: Sequence[Diagnostic] = ()) -> Chunk:
    """The records of one file, numbered from 1."""
    numbered = dict(enumerate(records, 1))
    kept = {row: record for row, record in numbered.items() if isinstance(record, AnnotatedImage)}
    boxes = [np.array(record.boxes, np.float32).reshape(-1, 4) for record in kept.values()]
    classes = [objects(list(map(to_bytes, record.classes))) for record in kept.values()]
    sizes = np.array([record.size for record in kept.values()], np.float32).reshape(-1, 2)
    columns = {
        DECLARED: Cells(sizes, CellKind("float", (2,), "float32")),
        "path": Cells(Text.of(record.path for record in kept.values()), CellKind("text")),
        "boxes": Cells(boxes, CellKind("float", (None, 4), "float32")),
        "classes": Cells(classes, CellKind("text", (None,))),
    }
    faults = [record for record in numbered.values() if isinstance(record, Diagnostic)]
    return Chunk(number, np.array(list(kept), np.int64), columns, [*faults, *remarks])


def with_paths(table: Table, paths: Sequence[str] | None = None) -> Table:
    """With the kinds of its fields, and with `paths` in place of the stored names, since the images may move."""
    if paths is not None and table.length:
        table = replace(table.plus("path", PATH_FIELD, Text.of(paths)), key=digest(table.key, paths))
    return replace(table, fields=_FIELDS if table.fields else {})


def listed_names(table: Table) -> list[str]:
    """The images' names as the annotations give them."""
    if not table.length:
        return []
    return [name.decode(errors="surrogateescape") for name in table.all_values("path")]


def orphans_warning(count: int, first: str, file: str) -> Diagnostic:
    message = f"{counted(count, 'annotation')} with no image, which nothing reads; the first is {first}"
    return Diagnostic(ORPHAN, message, file, severity="warning")
