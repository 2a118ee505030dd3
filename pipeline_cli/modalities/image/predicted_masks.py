"""Brings each predicted mask back to its image's own size, and saves it under the image's name."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.opencv import cv2
from pipeline_cli.io.atomic_writes import replacing
from pipeline_cli.io.locations.addresses import common_folder, relative
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.runs.parts import ArrayOutput, Destination
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.modalities.image.codecs.pillow import read_header
from pipeline_cli.modalities.image.merged_decodes import DecodeRegion
from pipeline_cli.modalities.image.pixels.boxes import between_centres, onto
from pipeline_cli.modalities.image.pixels.colors import class_colors
from pipeline_cli.modalities.image.steps.base import ImageStep
from pipeline_cli.modalities.image.steps.crops import RegionStep
from pipeline_cli.steps.chance import choosing
from pipeline_cli.steps.decode import Decode

# Tells a file that may be replaced from a mask that somebody drew.
_MARK = ("Software", "pipe predict")


class Masks(ArrayOutput):
    """A segmentation's predictions: arrays of classes at the images' own sizes, or PNG files."""

    plural = "masks"

    def array(self, plan: Plan, task: Task, position: int, output: np.ndarray) -> np.ndarray:
        """Pixels that a crop kept from the model are the ignored class, or else 0."""
        (height, width), placement = _geometry(plan, position, output.shape[:2])
        matrix, flags = between_centres(placement), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        mask, best = np.zeros((height, width), np.uint16), np.full((height, width), -1, np.float32)
        # A class that wins no pixel here could win next to none there.
        for index in np.unique(output.argmax(-1)).tolist():
            plane = cv2.warpAffine(
                output[..., index].copy(), matrix, (width, height), None, flags, cv2.BORDER_REPLICATE
            )
            mask[plane > best], best = index, np.maximum(plane, best)
        columns, rows = np.arange(width)[None] + 0.5, np.arange(height)[:, None] + 0.5
        for (across, down, shift), size in zip(placement[:2], output.shape[1::-1], strict=True):
            place = across * columns + down * rows + shift
            mask[(place < 0) | (place > size)] = task.options.ignore_class or 0
        return (
            mask.astype(np.uint8) if max(len(task.target.classes) - 1, task.options.ignore_class or 0) < 256 else mask
        )

    def files(self, folder: Path, plan: Plan, task: Task) -> Destination:
        return _MaskFiles(folder, plan, task)


def _geometry(plan: Plan, position: int, size: tuple[int, ...]) -> tuple[tuple[int, int], np.ndarray]:
    """The first image's own size, and where its points go on their way to an output of this size."""
    own_size: tuple[int, ...] = ()
    current_size, placement = size, np.eye(3)
    for node in plan.nodes:
        step, purpose = node.step, node.id
        if not own_size and isinstance(step, Decode) and step.format == "image":
            for _, source in step.inputs(node.before, np.array([position])):
                header = read_header(source)
                own_size = current_size = header.height, header.width
        if isinstance(step, DecodeRegion):
            purpose, step = step.window_id, step.window
        if isinstance(step, ImageStep) and choosing(node, plan.seed)(np.array([position]))[0]:
            if not own_size:
                own_size = current_size = _static_size(node.before.schema.fields[step.fields[0]].shape, size)
            draws = step.drawing(plan.seed, purpose)(np.array([position]))[0]
            moved = step.placement(current_size[0], current_size[1], draws)
            if moved is not None:
                placement = moved @ placement
            if isinstance(step, RegionStep):
                current_size = tuple(step.size)
    own_size = own_size or size
    return (own_size[0], own_size[1]), onto((0, 0, *current_size), (0, 0, *size)) @ placement


def _static_size(shape: tuple[int | None, ...] | None, otherwise: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0], shape[1]) if shape and shape[0] and shape[1] else otherwise


class _MaskFiles:
    def __init__(self, folder: Path, plan: Plan, task: Task) -> None:
        self.predicted, self._plan, self._task = 0, plan, task
        self._files = [folder / name for name in _names(plan.table)]
        if folder.exists() and not folder.is_dir():
            raise refusal(
                "file-exists", "this is a file, and masks need a folder", folder, hint="Choose another --output."
            )
        for file in self._files:
            if file.exists() and not _is_predicted(file):
                raise refusal("file-exists", "this is not a predicted mask", file, hint="Choose another --output.")

    def add(self, positions: np.ndarray, outputs: Mapping[str, np.ndarray]) -> None:
        notes = PngImagePlugin.PngInfo()
        notes.add_text(*_MARK)
        for position, chances in zip(positions.tolist(), outputs[self._task.field], strict=True):
            picture = Image.fromarray(Masks().array(self._plan, self._task, position, chances))
            if picture.mode == "L":
                picture.putpalette(class_colors(256).tobytes())
            file = self._files[position]
            with replacing(file) as temporary:
                picture.save(temporary, "PNG", pnginfo=notes, bits=8)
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
