"""The `coco` source, which reads boxes from COCO's JSON files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pipeline_cli.core.diagnostics import Diagnostic, refusal
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import option
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.locations.access import is_file
from pipeline_cli.io.locations.addresses import absolute, file_stem, joined, parent
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.io.tables.assembly import Chunk
from pipeline_cli.io.tables.cells import CellKind
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.image.sources.base import (
    AnnotatedImage,
    SizedAnnotations,
    chunk_of,
    listed_names,
    orphans_warning,
    size_from,
)
from pipeline_cli.sources.base import ReadContext

_NAMES_TRIED = 8


class Coco(SizedAnnotations):
    """COCO's JSON. Each image gives `path`, `boxes` as left, top, right and bottom in pixels, and `classes`.

    It reads every annotation's `bbox`, also those of crowds, but no polygons or key points.

    The size that an annotation declares is compared with its image's header, which is read once, and again when the
    image changes:

    - If it is the upright image's size, absent or zero, the boxes are taken as they are.
    - If it is the file's size before EXIF turns it, the boxes are turned with the image.
    - If it is in proportion to either, the boxes are scaled, and turned if need be.
    - Any other size, or one too small for boxes that fit the file, makes a bad record, `image-size`.

    A size cannot show half a turn, a mirroring, or any turn of a square. Such boxes are turned only if the other images
    show that the labelling tool ignored EXIF.

    Here and in `voc` and `yolo`, a box that has no area, ends before it starts or lies wholly outside its image is left
    out, with the warning `empty-box`. `pipe audit` names each.
    """

    suffixes = (".json",)

    type: Literal["coco"]
    root: Annotated[str | None, PathOption()] = option(
        "The folder of the images. By default, one near the file that holds them.", None
    )

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        def read_file(number: int, _: Mapping[str, CellKind]) -> Iterator[Chunk]:
            try:
                yield _chunk(number, files[number], _parsed(files[number]))
            except (KeyError, TypeError, AttributeError) as error:
                cause = f"an image or a category lacks {error}" if isinstance(error, KeyError) else error
                raise refusal("bad-file", f"this is not in COCO's layout: {cause}", files[number]) from None

        table, sizes = self.assemble(files, context, read_file)
        names = listed_names(table)
        paths: list[str] = []
        for file, size in zip(files, sizes, strict=True):
            own = names[len(paths) : len(paths) + size]
            folder = self._folder(file, own[:_NAMES_TRIED])
            paths += [joined(folder, name) for name in own]
        return self._on_images(table, paths, context)

    def _folder(self, file: str, names: list[str]) -> str:
        """As COCO has it, the images of annotations/instances_val2017.json are in val2017."""
        split = file_stem(file).rpartition("_")[2]
        tops = [self.root] if self.root else [parent(file), parent(parent(file))]
        inside = ("", split, "images", f"images/{split}", "data")
        folders = [absolute(joined(top, name)) for top in tops for name in inside]
        return next((folder for folder in folders if any(is_file(joined(folder, name)) for name in names)), folders[0])


def _parsed(file: str) -> dict[str, Any]:
    with open_text(file, "utf-8") as text:
        try:
            content = json.load(text)
        except json.JSONDecodeError as error:
            raise refusal("bad-file", f"this is not JSON: {error.msg}", file, error.lineno) from None
        except (ValueError, RecursionError):
            raise refusal("limit-exceeded", "the JSON nests too deeply, or has too long a number", file) from None
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        raise refusal("bad-file", "this is not in COCO's layout, since it has no list of 'images'", file)
    return content


def _chunk(number: int, file: str, content: Mapping[str, Any]) -> Chunk:
    categories, images = content.get("categories") or (), content["images"]
    names = {str(entry["id"]): str(entry["name"]) for entry in categories if entry["name"] not in (None, "")}
    records: list[AnnotatedImage | Diagnostic] = [
        AnnotatedImage(image["file_name"].replace("\\", "/"), size_from(image.get("width"), image.get("height")))
        for image in images
    ]
    places: dict[str, int] = {}
    for place, image in enumerate(images):
        if places.setdefault(str(image["id"]), place) != place:
            raise refusal("bad-file", f"two images have the id {quoted(image['id'])}", file)
    orphans = []
    for count, annotation in enumerate(content.get("annotations") or (), 1):
        title, image_id = f"annotation {quoted(annotation.get('id', count))}", annotation.get("image_id")
        if str(image_id) not in places:
            orphans.append(f"{title}, of image {quoted(image_id)}")
            continue
        place = places[str(image_id)]
        record = records[place]
        if isinstance(record, AnnotatedImage):
            try:
                record.add(_name(annotation, names), _box(annotation))
            except ValueError as error:
                records[place] = Diagnostic("bad-value", f"{title} of {quoted(record.path)}: {error}", file, place + 1)
    remarks = [orphans_warning(len(orphans), orphans[0], file)] if orphans else []
    return chunk_of(number, records, remarks)


def _name(annotation: Mapping[str, Any], names: Mapping[str, str]) -> str:
    if (category := str(annotation.get("category_id"))) not in names:
        raise ValueError(f"there is no category {category} with a name")
    return names[category]


def _box(annotation: Mapping[str, Any]) -> list[float]:
    try:
        left, top, width, height = map(float, annotation["bbox"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError(f"its 'bbox' should be four numbers, but is {quoted(annotation.get('bbox'))}") from None
    return [left, top, left + width, top + height]
