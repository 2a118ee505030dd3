"""Fits a table's boxes to its image files: scales and turns them, and leaves out those with no area."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, shown_path
from pipeline_cli.core.wording import counted
from pipeline_cli.io.locations.access import read_start
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.locations.remote.background import in_parallel
from pipeline_cli.io.store.entries import Draft
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.stored import ColumnWriter, stored_column
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import parse, serialize
from pipeline_cli.modalities.image.sources.frames import Frame, Photo, Size, frame_of, onto_photo, size_text

# The column with each image's declared width and height, which are 0 where there are none. It is no field.
DECLARED = "declared"
# Enough bytes for the header of nearly any JPEG, whose EXIF data is at most 64 KiB.
_HEADER_BYTES = 80_000
_SIZE_HINT = (
    "If the boxes suit the file as it is, give the source `declared_size: ignore`, and if the image was stretched, "
    "`declared_size: stretch`. Else mend the annotation, or leave the record out with `on_error: skip`."
)
# Given some positions, the photo at each of them, or None where it is not known.
Measure = Callable[[Sequence[int]], Iterable[Photo | None]]


@dataclass(frozen=True)
class LeftOutBoxes(Diagnostic):
    """One warning for all the boxes that were left out. An audit lists its `cases` instead."""

    cases: tuple[Diagnostic, ...] = ()


def measure_files(paths: Sequence[str]) -> Iterator[Photo | None]:
    """Reads only their headers. A file that cannot be read gives None, since `decode` will say why."""
    return in_parallel(_photo_in, paths) if any(map(is_remote, paths)) else map(_photo_in, paths)


def _photo_in(path: str) -> Photo | None:
    from pipeline_cli.modalities.image.codecs import jpeg, pillow

    with contextlib.suppress(OSError, ValueError):
        start = read_start(path, _HEADER_BYTES)
        if found := jpeg.read_header(start):
            return Photo(found.upright_size[::-1], found.orientation)
        header = pillow.read_header(start if len(start) < _HEADER_BYTES else path)
        return Photo((header.width, header.height), header.orientation)
    return None


def with_boxes_fitted(table: Table, key: str, store: Store, measure: Measure, *, may_stretch: bool = False) -> Table:
    """A record whose boxes cannot be fitted becomes a fault. The result is kept in the store under `key`."""
    if not table.length:
        return table
    entry = store.remember(key, "boxes fitted to their images", _Fitting(table, measure, may_stretch).fill)
    columns = {"path": table.columns["path"], **{name: stored_column(entry, name) for name in ("boxes", "classes")}}
    remarks = [*table.remarks, *(Diagnostic(**note) for note in entry.facts["notes"])]
    if cases := tuple(Diagnostic(**case) for case in entry.facts["left_out"]):
        more = f"; so are {len(cases) - 1:,} more, which `pipe audit` lists" if len(cases) > 1 else ""
        remarks.append(
            LeftOutBoxes("empty-box", cases[0].message + more, cases[0].file, severity="warning", cases=cases)
        )
    faults = {position: Diagnostic(**fault) for position, fault in entry.facts["faults"]}
    return replace(table, columns=columns, key=key, remarks=remarks).without(faults)


class _Fitting:
    """One pass over a table's records."""

    def __init__(self, table: Table, measure: Measure, may_stretch: bool) -> None:
        self._table, self._measure, self._may_stretch = table, measure, may_stretch

    def fill(self, draft: Draft) -> dict[str, Any]:
        table = self._table
        stored_boxes, stored_classes = table.all_values("boxes").tolist(), table.all_values("classes").tolist()
        boxes = {position: it for position, it in enumerate(map(parse, stored_boxes)) if len(it)}
        photos = dict(zip(boxes, self._measure(list(boxes)), strict=True))
        frames, faults = self._frames(boxes, photos)
        changes: Counter[str] = Counter()
        left_out: list[Diagnostic] = []
        for position, written in boxes.items():
            if position in faults:
                continue
            fitted, photo, frame = written, photos[position], frames.get(position)
            if photo and frame and (frame.size or frame.is_stored):
                fitted = onto_photo(written, frame, photo)
                changes.update(scaled=bool(frame.size), turned=bool(frame.is_stored))
            has_area = _have_area(fitted, photo)
            if not has_area.all():
                numbers = np.flatnonzero(~has_area).tolist()
                left_out += [self._left_out(position, number, written[number]) for number in numbers]
                stored_classes[position] = serialize(parse(stored_classes[position])[has_area])
                fitted = fitted[has_area]
            if fitted is not written:
                stored_boxes[position] = serialize(fitted)
        writer = ColumnWriter(draft)
        writer.append("boxes", Text.of(stored_boxes))
        writer.append("classes", Text.of(stored_classes))
        return {
            "faults": [[position, asdict(fault)] for position, fault in faults.items()],
            "left_out": list(map(asdict, left_out)),
            "notes": list(map(asdict, _notes(changes))),
        }

    def _frames(
        self, boxes: dict[int, np.ndarray], photos: dict[int, Photo | None]
    ) -> tuple[dict[int, Frame], dict[int, Diagnostic]]:
        """By position, what each record's boxes were drawn on, or else why that cannot be told."""
        frames, faults, turned = {}, {}, []
        sizes = self._table.all_values(DECLARED).tolist()
        for position, photo in photos.items():
            if photo is None:
                continue
            width, height = sizes[position]
            declared = (width, height) if width and height else None
            try:
                frames[position] = frame_of(declared, photo, boxes[position], may_stretch=self._may_stretch)
            except ValueError as error:
                faults[position] = self._size_fault(position, (width, height), photo, str(error))
                continue
            if photo.is_turned:
                turned.append(position)
        # A size cannot show half a turn, or any turn of a square. A tool that ignored EXIF elsewhere did so there too.
        if {frames[position].is_stored for position in turned} == {True, None}:
            frames |= {position: replace(frames[position], is_stored=True) for position in turned}
        return frames, faults

    def _size_fault(self, position: int, declared: Size, photo: Photo, reason: str) -> Diagnostic:
        assert self._table.origins is not None
        annotation = shown_path(self._table.origins.find(position)[0])
        message = (
            f"this image is {size_text(photo.size)}, but {annotation} declares {size_text(declared)}, and {reason}"
        )
        return self._table.fault(position, "image-size", message, _SIZE_HINT)

    def _left_out(self, position: int, number: int, box: np.ndarray) -> Diagnostic:
        title = box_title(number, box)
        if (box[2:] == box[:2]).any():
            found = self._table.fault(position, "empty-box", f"{title} has no area, and is left out")
            return replace(found, severity="warning")
        fault = "ends before it starts" if (box[2:] < box[:2]).any() else "lies outside the image"
        return self._table.fault(position, "box-outside", f"{title} {fault}, and is left out")


def box_title(number: int, box: np.ndarray) -> str:
    """How a message names the box at this index."""
    return f"box {number + 1}, [{', '.join(f'{side:g}' for side in box)}],"


def _have_area(boxes: np.ndarray, photo: Photo | None) -> np.ndarray:
    """Which of the boxes cover a part of the image, or of an image of any size if its own is not known."""
    ends = np.minimum(boxes[:, 2:], photo.size) if photo else boxes[:, 2:]
    return np.asarray((ends > np.maximum(boxes[:, :2], 0)).all(1))


def _notes(changes: Counter[str]) -> Iterator[Diagnostic]:
    causes = {"scaled": "resized since they were drawn", "turned": "that EXIF turns, but their labelling tool did not"}
    for change, count in (+changes).items():
        message = f"{change} the boxes of {counted(count, 'image')} {causes[change]}"
        yield Diagnostic("boxes-fitted", message, severity="note")
