"""Where the pixels of an image lie in a model's output for it, and the way back from there."""

from __future__ import annotations

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.opencv import cv2
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.modalities.image.codecs.pillow import read_header
from pipeline_cli.modalities.image.kinds import seems_planar
from pipeline_cli.modalities.image.merged_decodes import DecodeRegion
from pipeline_cli.modalities.image.pixels.boxes import between_centres, onto
from pipeline_cli.modalities.image.steps.base import ImageStep
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.chance import choosing
from pipeline_cli.steps.decode import Decode


def geometry(
    plan: Plan, position: int, size: tuple[int, ...], own_size: tuple[int, ...] = ()
) -> tuple[tuple[int, int], np.ndarray]:
    """The first image's own size, unless that is given, and where its points go on their way to an output of this size.

    A record that a step has made of another begins at that step.
    """
    current_size, placement = own_size or size, np.eye(3)
    start = max((place + 1 for place, node in enumerate(plan.nodes) if node.traits.kind == "expand"), default=0)
    for node in plan.nodes[start:]:
        step, purpose = node.step, node.id
        if not own_size and isinstance(step, Decode) and step.format == "image":
            for _, source in step.inputs(node.before, np.array([position])):
                header = read_header(source)
                own_size = current_size = header.height, header.width
        if isinstance(step, DecodeRegion):
            purpose, step = step.window_id, step.window
        if isinstance(step, ImageStep) and choosing(node, plan.seed)(np.array([position]))[0]:
            if not own_size:
                own_size = current_size = _size_of_array(plan, node, step.fields[0], position) or size
            draws = step.drawing(plan.seed, purpose)(np.array([position]))[0]
            moved = step.placement(current_size[0], current_size[1], draws)
            if moved is not None:
                placement = moved @ placement
            current_size = tuple(step.new_size or current_size)
    own_size = own_size or size
    return (own_size[0], own_size[1]), onto((0, 0, *current_size), (0, 0, *size)) @ placement


def _size_of_array(plan: Plan, node: Node, name: str, position: int) -> tuple[int, ...]:
    """Before the node, for an image that came from no file. Empty if it varies and is not the source's own."""
    field, table = node.before.schema.fields[name], plan.table
    if field.shape and None not in field.shape[:2]:
        return field.sizes[:2]
    given = table.fields.get(name)
    if given is None or given.is_static or given.is_text or node.before.expansions or name not in table.columns:
        return ()
    shape = parse(table.columns[name].take(np.array([position]))[0]).shape
    return shape[-2:] if seems_planar(given) else shape[:2]


def warped_back(
    plane: np.ndarray, placement: np.ndarray, size: tuple[int, int], *, nearest: bool = False
) -> np.ndarray:
    """One plane of an output, at the size that the image had before the placement."""
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR)
    return cv2.warpAffine(plane.copy(), between_centres(placement), size[::-1], None, flags, cv2.BORDER_REPLICATE)


def is_seen(placement: np.ndarray, size: tuple[int, int], output_size: tuple[int, ...]) -> np.ndarray:
    """Which pixels of an image lie within its output. A crop keeps the others from the model."""
    columns, rows, seen = np.arange(size[1])[None] + 0.5, np.arange(size[0])[:, None] + 0.5, np.ones(size, bool)
    for (across, down, shift), side in zip(placement[:2], output_size[::-1], strict=True):
        # Unless the image was turned, this stays one row or one column.
        place = (across * columns if across else 0) + (down * rows if down else 0) + shift
        seen &= (place >= 0) & (place <= side)
    return seen
