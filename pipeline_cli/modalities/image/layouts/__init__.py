"""Lets `pipe init` recognise images, with their masks or boxes, and write the steps for them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.core.frameworks import has_pretrained
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.core.wording import install_hint
from pipeline_cli.io.locations.access import expect
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import Layout, Media, sample_paths
from pipeline_cli.modalities.image.codecs.pillow import read_header, transparent_pixels
from pipeline_cli.modalities.image.codecs.transparency import vanishes_on
from pipeline_cli.modalities.image.formats.image import ImageFormat
from pipeline_cli.modalities.image.kinds import Boxes
from pipeline_cli.modalities.image.layouts.annotated import find_annotated
from pipeline_cli.modalities.image.layouts.masks import add_masks
from pipeline_cli.modalities.image.pixels.colors import to_rgb
from pipeline_cli.modalities.image.suffixes import has_image_suffix, is_image
from pipeline_cli.steps.formats.base import bytes_of

_BACKBONE = "hf://timm/resnet18.a1_in1k"
# As its config.json says: the middle 95% of the shorter side, at 224 pixels, through a bicubic filter.
_BACKBONE_RESIZE = {"size": 235, "fit": "crop", "method": "bicubic", "antialias": True}
_BACKBONE_SIDE = 224
# With more photos than this, a network can learn from scratch.
_MOST_PHOTOS = 20_000
# In pixels. Smaller pictures are seldom photos.
_SMALLEST_PHOTO = 96
# In pixels, so that a first run is quick. Masks and boxes need more detail than a class does.
_LARGEST_SIDE = 96
_LARGEST_WITH_MASKS = 160
_LARGEST_WITH_BOXES = 416


class ImageLayout(Layout):
    """Images in class folders, beside their annotations, or in a table."""

    noun = "image"
    format = ImageFormat
    storage_folders = ("image", "images", "img", "imgs", "photos", "pictures", "masks", "thumbnails")
    targets = ("mask",)

    def is_named(self, file: str) -> bool:
        # A link is not followed to find out what it is.
        return has_image_suffix(file) if is_remote(file) else is_image(file)

    def is_content(self, content: bytes) -> bool:
        return bool(_image_sizes([content]))

    def find_source(self, address: str) -> dict[str, Any] | None:
        return find_annotated(address)

    def source_options(self, source: dict[str, Any], table: Table, target: str | None) -> dict[str, Any]:
        rows = np.arange(table.length)
        if source["type"] == "webdataset" and not target:
            # Fields such as `jpg` and `png` are merged if no record has more than one of them.
            images = [name for name, it in table.fields.items() if it.kind == BYTES and has_image_suffix(f"a.{name}")]
            if len(images) > 1 and np.max(sum(~is_missing(table.columns[name], rows) for name in images)) <= 1:
                return {"merge": {"photo": images}}
        if source["type"] == "csv" and target:
            # A table whose target names images, as another of its columns does, is a manifest of both.
            texts = [name for name, field in table.fields.items() if field.is_text and not field.shape]
            samples = {name: sample_paths(table, name, rows) for name in texts}
            named = [name for name, sample in samples.items() if sample and all(map(has_image_suffix, sample))]
            if target in named and len(named) > 1:
                return {"type": "manifest", "path_column": [next(name for name in named if name != target), target]}
        return {}

    def likely_target(self, table: Table) -> str | None:
        names_images = "mask" in table.fields and has_image_suffix(str(table.value("mask", 0)))
        return "mask" if names_images or "mask" in table.path_fields else None

    def add_steps(self, draft: SpecDraft, table: Table, media: Media, target: str | None) -> None:
        decode = media.decode
        if (background := _background_for(media.sample)) != "white":
            notices.info("Some drawings would not show on white, so their transparent pixels lie on %s.", background)
            decode = decode | {"background": background}
        draft.add_step({"decode": decode} if decode else "decode", "any common format, upright, as RGB")
        sizes = np.array(_image_sizes(media.sample) or [(64, 64)])
        side, usual = int(np.median(sizes.min(1))), np.median(sizes, 0)
        if "boxes" in table.fields and isinstance(table.fields["boxes"].kind, Boxes):
            size = {"size": int(min(usual.max(), _LARGEST_WITH_BOXES)), "fit": "pad"}
            draft.add_step({"resize": size}, "the boxes follow this, and any crop or flip")
            draft.add_step("rescale", "from 0-255 to 0-1")
            draft.batch_size = 8
            draft.untrained_comments = ("`dataset()` and `loader()` give these batches to a detector of your own.",)
            draft.next_step = "To see the boxes: pipe inspect {spec} --plot boxes.png"
            return
        has_masks = target in table.path_fields
        is_pretrained = bool(target) and _takes_pretrained(table, side)
        if target and has_masks:
            add_masks(draft, table, target)
            draft.batch_size = 8
            fitted = np.rint(usual * min(1, _LARGEST_WITH_MASKS / usual.max())).clip(1).astype(int).tolist()
            resize = {"size": fitted, "antialias": True} if is_pretrained else fitted
            draft.add_step({"resize": resize}, "height and width; to augment, add random_flip below")
        elif is_pretrained:
            draft.add_step({"resize": _BACKBONE_RESIZE}, "as the network's own images were prepared")
            draft.add_step({"center_crop": _BACKBONE_SIDE}, "the model scales the colours itself")
        else:
            small = min(side, 64) if side < 2 * _LARGEST_SIDE else _LARGEST_SIDE
            draft.add_step({"resize": small}, "height and width")
            draft.add_step("rescale", "from 0-255 to 0-1; to augment, add random_flip above")
        if is_pretrained:
            draft.train["model"] = {"type": "pretrained", "name": _BACKBONE}
            comment = "The model is fetched once."
            if not has_masks:
                comment += " Its features are stored, unless a random step comes first."
            draft.train_comments.append(comment)
        if target:
            draft.train["epochs"] = 60 if is_pretrained and not has_masks else 20


def _takes_pretrained(table: Table, side: int) -> bool:
    """Whether to start from a pretrained model. If only its library is missing, it says how to get that."""
    if table.length > _MOST_PHOTOS or side < _SMALLEST_PHOTO:
        return False
    if not has_pretrained():
        hint = install_hint("pretrained")
        notices.info("A pretrained model would do far better on so few photos. %s Then run init again.", hint)
    return has_pretrained()


def _background_for(images: Sequence[str | bytes]) -> str:
    """The colour on which the fewest drawings with a transparent ground vanish."""
    vanished = dict.fromkeys(("white", "black", "gray"), 0)
    expect([image for image in images if isinstance(image, str)])
    for image in images:
        with contextlib.suppress(ValueError):
            if (rgba := transparent_pixels(bytes_of(image))) is not None:
                for color in vanished:
                    vanished[color] += vanishes_on(rgba, to_rgb(color))
    return min(vanished, key=vanished.__getitem__)


def _image_sizes(images: Sequence[str | bytes]) -> list[tuple[int, int]]:
    """The height and width of each that can be read."""
    expect([image for image in images if isinstance(image, str)])
    sizes = []
    for image in images:
        with contextlib.suppress(ValueError):
            header = read_header(image)
            sizes.append((header.height, header.width))
    return sizes


LAYOUTS = [ImageLayout()]
