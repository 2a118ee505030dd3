"""The steps that open and size a draft's images."""

from __future__ import annotations

import numpy as np

from pipeline_cli.images.suffixes import has_image_suffix
from pipeline_cli.starter.draft import Draft
from pipeline_cli.starter.masks import mask_step
from pipeline_cli.starter.media import Media, image_sizes, sample_of
from pipeline_cli.starter.modelling import BACKBONE, takes_pretrained
from pipeline_cli.starter.reading import read
from pipeline_cli.tables.table import Table

_LARGEST_SIDE = 96
_PRETRAINED_SIDE, _LARGEST_WITH_MASKS, _LARGEST_WITH_BOXES = 224, 160, 416


def with_listed_masks(draft: Draft, table: Table, target: str) -> Table:
    """Makes a manifest of a CSV file whose target names images, as another of its columns does."""
    texts = [name for name, about in table.fields.items() if about.is_text and not about.shape]
    named = [it for it in texts if all(map(has_image_suffix, sample_of(table, it, np.arange(table.length)) or [""]))]
    if draft.source["type"] != "csv" or target not in named or len(named) < 2:
        return table
    draft.source |= {"type": "manifest", "path_column": [next(it for it in named if it != target), target]}
    return read(draft.source)


def add_images(draft: Draft, table: Table, found: Media, target: str | None) -> int:
    """Adds their steps, and a model that suits them. Returns the size of a batch."""
    draft.steps.append(({"decode": found.decode} if found.decode else "decode", "any common format, upright, as RGB"))
    sizes = np.array(image_sizes(found.sample) or [(64, 64)])
    side, usual = int(np.median(sizes.min(1))), np.median(sizes, 0)
    if "boxes" in table.fields and table.fields["boxes"].kind == "boxes":
        size = {"size": int(min(usual.max(), _LARGEST_WITH_BOXES)), "fit": "pad"}
        draft.steps += [
            ({"resize": size}, "the boxes follow this, and any crop or flip"),
            ("rescale", "from 0-255 to 0-1"),
        ]
        return 8
    has_masks, is_pretrained = target in table.path_fields, target and takes_pretrained(table, side)
    if target and has_masks:
        draft.steps.append(mask_step(draft, table, target))
        fitted = np.rint(usual * min(1, _LARGEST_WITH_MASKS / usual.max())).clip(1).astype(int).tolist()
        draft.steps.append(({"resize": fitted}, "height and width; to augment, add random_flip below"))
    elif is_pretrained:
        draft.steps.append(({"resize": _PRETRAINED_SIDE}, "height and width; the model scales the colours itself"))
    else:
        small = side if side <= 64 else 64 if side < 2 * _LARGEST_SIDE else _LARGEST_SIDE
        draft.steps.append(({"resize": small}, "height and width"))
        draft.steps.append(("rescale", "from 0-255 to 0-1; to augment, add random_flip above"))
    if is_pretrained:
        draft.train["model"] = {"type": "pretrained", "name": BACKBONE}
        stored = " Its features are stored, unless a random step comes first." * (not has_masks)
        draft.cautions.append(f"The model is fetched once.{stored}")
    if target:
        draft.train["epochs"] = 60 if is_pretrained and not has_masks else 20
    return 8 if has_masks else 32
