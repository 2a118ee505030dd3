"""Lets `pipe init` recognise images, with their masks or boxes, and write the steps for them."""

from __future__ import annotations

from typing import Any

import numpy as np

from pipeline_cli.core.kinds import BYTES
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import Layout, Media
from pipeline_cli.learning.drafts.samples import sample_paths
from pipeline_cli.modalities.image.formats.image import ImageFormat
from pipeline_cli.modalities.image.layouts.annotated import find_annotated
from pipeline_cli.modalities.image.layouts.images import add_images, image_sizes
from pipeline_cli.modalities.image.suffixes import has_image_suffix, is_image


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
        return bool(image_sizes([content]))

    def find_source(self, address: str) -> dict[str, Any] | None:
        return find_annotated(address)

    def source_options(self, source: dict[str, Any], table: Table) -> dict[str, Any]:
        """Merges a WebDataset's fields such as `jpg` and `png`, if no record has more than one of them."""
        if source["type"] != "webdataset":
            return {}
        rows = np.arange(table.length)
        images = [name for name, field in table.fields.items() if field.kind == BYTES and has_image_suffix(f"a.{name}")]
        has_one_each = (sum(~is_missing(table.columns[name], rows) for name in images) <= np.ones(table.length)).all()
        return {"merge": {"photo": images}} if len(images) > 1 and has_one_each else {}

    def likely_target(self, table: Table) -> str | None:
        names_images = "mask" in table.fields and has_image_suffix(str(table.value("mask", 0)))
        return "mask" if names_images or "mask" in table.path_fields else None

    def target_options(self, source: dict[str, Any], table: Table, target: str) -> dict[str, Any]:
        """Makes a manifest of a CSV file whose target names images, as another of its columns does."""
        if source["type"] != "csv":
            return {}
        texts = [name for name, field in table.fields.items() if field.is_text and not field.shape]
        samples = {name: sample_paths(table, name, np.arange(table.length)) for name in texts}
        named = [name for name, sample in samples.items() if sample and all(map(has_image_suffix, sample))]
        if target not in named or len(named) < 2:
            return {}
        return {"type": "manifest", "path_column": [next(name for name in named if name != target), target]}

    def add_steps(self, draft: SpecDraft, table: Table, media: Media, target: str | None) -> None:
        add_images(draft, table, media, target)


LAYOUTS = [ImageLayout()]
