"""Brings each predicted mask back to its image's own size, and saves it under the image's name."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.io.locations.addresses import common_folder, relative
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.predicting.parts import PART, Parts
from pipeline_cli.learning.runs.parts import ArrayOutput, Destination, Joiner
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.image.joined_tiles import TileJoiner
from pipeline_cli.modalities.image.output_geometry import geometry, is_seen, warped_back
from pipeline_cli.modalities.image.pixels.colors import class_colors
from pipeline_cli.modalities.image.steps.tile import Tile
from pipeline_cli.modalities.image.tasks import WINNERS

# Tells a file that may be replaced from a mask that somebody drew.
_MARK = ("Software", "pipe predict")


class Masks(ArrayOutput):
    """A segmentation's predictions: arrays of classes at the images' own sizes, or PNG files."""

    plural = "masks"
    media_type = "image/png"

    def array(self, plan: Plan, task: Task, position: int, output: np.ndarray) -> np.ndarray:
        """Pixels that a crop kept from the model are the ignored class, or else 0."""
        blank = task.options.ignore_class or 0
        dtype = np.uint8 if max(len(task.target.classes) - 1, blank) < 256 else np.uint16
        if output.dtype == WINNERS:
            return output["class"].astype(dtype)
        size, placement = geometry(plan, position, output.shape[:2])
        mask, best = np.zeros(size, dtype), np.full(size, -1, np.float32)
        # A class that wins no pixel here could win next to none there.
        for index in np.unique(output.argmax(-1)).tolist():
            plane = warped_back(output[..., index], placement, size)
            mask[plane > best], best = index, np.maximum(plane, best)
        mask[~is_seen(placement, size, output.shape[:2])] = blank
        return mask

    def encoded(self, array: np.ndarray) -> bytes:
        """Each pixel's value is its class, and a palette gives those colours."""
        picture, notes, file = Image.fromarray(array), PngImagePlugin.PngInfo(), io.BytesIO()
        notes.add_text(*_MARK)
        if picture.mode == "L":
            picture.putpalette(class_colors(256).tobytes())
        picture.save(file, "PNG", pnginfo=notes, bits=8)
        return file.getvalue()

    def joiner(self, plan: Plan, task: Task) -> Joiner | None:
        places = [place for place, node in enumerate(plan.nodes) if node.traits.kind == "expand"]
        if places and isinstance(plan.nodes[places[-1]].step, Tile):
            return TileJoiner(plan, places[-1], task.options.ignore_class or 0)
        return None

    def files(self, folder: Path, plan: Plan, task: Task) -> Destination:
        return _MaskFiles(folder, plan, task)


class _MaskFiles:
    def __init__(self, folder: Path, plan: Plan, task: Task) -> None:
        self.predicted, self._plan, self._task = 0, plan, task
        parts, names = Parts.of(plan, is_joined=Masks().joiner(plan, task) is not None), _names(plan.table)
        positions = parts.in_order
        numbers = parts.columns(positions).get(PART, [None] * len(positions))
        self._files = {
            position: folder / (f"{names[source].removesuffix('.png')}_{number}.png" if number else names[source])
            for position, source, number in zip(positions.tolist(), parts.sources(positions), numbers, strict=True)
        }
        if folder.exists() and not folder.is_dir():
            raise refusal(
                "file-exists", "this is a file, and masks need a folder", folder, hint="Choose another --output."
            )
        for file in self._files.values():
            if file.exists() and not _is_predicted(file):
                raise refusal("file-exists", "this is not a predicted mask", file, hint="Choose another --output.")

    def add(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        masks = Masks()
        for position, chances in zip(positions.tolist(), outputs[self._task.field], strict=True):
            with replacing(self._files[position]) as temporary:
                Path(temporary).write_bytes(masks.encoded(masks.array(self._plan, self._task, position, chances)))
            self.predicted += 1

    def finish(self) -> None:
        """A record that was skipped has no file."""


def _names(table: Table) -> list[str]:
    """Each image's path from the folder that they share, or else its record's number."""
    rows = np.arange(table.length)
    if table.path_fields:
        paths = list(map(os.fsdecode, table.columns[table.path_fields[0]].take(rows)))
    elif table.origins and set(table.origins.sizes) == {1}:
        paths = list(table.origins.files)
    else:
        return [f"{row + 1}.png" for row in rows.tolist()]
    folder = common_folder(paths)
    names = ["/".join(it for it in relative(path, folder).split("/") if it not in ("", "..")) for path in paths]
    stems = {name: os.path.splitext(name)[0] for name in names}
    # Images that differ only in their suffix keep it.
    uses = Counter(stems.values())
    return [f"{stems[name] if uses[stems[name]] == 1 else name}.png" for name in names]


def _is_predicted(file: Path) -> bool:
    try:
        with Image.open(file) as image:
            return bool(image.info.get(_MARK[0]) == _MARK[1])
    except OSError:
        return False
