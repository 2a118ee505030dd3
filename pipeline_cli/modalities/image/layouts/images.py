"""The steps that open and size a draft's images."""

from __future__ import annotations

import numpy as np

from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.image.layouts.masks import add_masks
from pipeline_cli.modalities.image.suffixes import has_image_suffix
from pipeline_cli.tools.init.draft import SpecDraft
from pipeline_cli.tools.init.media import Media, image_sizes, sample_of
from pipeline_cli.tools.init.modelling import BACKBONE, BACKBONE_RESIZE, BACKBONE_SIDE, takes_pretrained
from pipeline_cli.tools.init.reading import read_source

_LARGEST_SIDE = 96
# In pixels.
_LARGEST_WITH_MASKS = 160
_LARGEST_WITH_BOXES = 416


def with_listed_masks(draft: SpecDraft, table: Table, target: str) -> Table:
    """Makes a manifest of a CSV file whose target names images, as another of its columns does."""
    texts = [name for name, field in table.fields.items() if field.is_text and not field.shape]
    rows = np.arange(table.length)
    samples = {name: sample_of(table, name, rows) for name in texts}
    named = [name for name, sample in samples.items() if sample and all(map(has_image_suffix, sample))]
    if draft.source["type"] != "csv" or target not in named or len(named) < 2:
        return table
    image_column = next(name for name in named if name != target)
    draft.source |= {"type": "manifest", "path_column": [image_column, target]}
    return read_source(draft.source)


def add_images(draft: SpecDraft, table: Table, media: Media, target: str | None) -> int:
    """Adds their steps, and a model that suits them. Returns the size of a batch."""
    draft.add_step({"decode": media.decode} if media.decode else "decode", "any common format, upright, as RGB")
    sizes = np.array(image_sizes(media.sample) or [(64, 64)])
    side, usual = int(np.median(sizes.min(1))), np.median(sizes, 0)
    if "boxes" in table.fields and table.fields["boxes"].kind == "boxes":
        size = {"size": int(min(usual.max(), _LARGEST_WITH_BOXES)), "fit": "pad"}
        draft.add_step({"resize": size}, "the boxes follow this, and any crop or flip")
        draft.add_step("rescale", "from 0-255 to 0-1")
        return 8
    has_masks = target in table.path_fields
    is_pretrained = bool(target) and takes_pretrained(table, side)
    if target and has_masks:
        add_masks(draft, table, target)
        fitted = np.rint(usual * min(1, _LARGEST_WITH_MASKS / usual.max())).clip(1).astype(int).tolist()
        resize = {"size": fitted, "antialias": True} if is_pretrained else fitted
        draft.add_step({"resize": resize}, "height and width; to augment, add random_flip below")
    elif is_pretrained:
        draft.add_step({"resize": BACKBONE_RESIZE}, "as the network's own images were prepared")
        draft.add_step({"center_crop": BACKBONE_SIDE}, "the model scales the colours itself")
    else:
        small = min(side, 64) if side < 2 * _LARGEST_SIDE else _LARGEST_SIDE
        draft.add_step({"resize": small}, "height and width")
        draft.add_step("rescale", "from 0-255 to 0-1; to augment, add random_flip above")
    if is_pretrained:
        draft.train["model"] = {"type": "pretrained", "name": BACKBONE}
        comment = "The model is fetched once."
        if not has_masks:
            comment += " Its features are stored, unless a random step comes first."
        draft.train_comments.append(comment)
    if target:
        draft.train["epochs"] = 60 if is_pretrained and not has_masks else 20
    return 8 if has_masks else 32
