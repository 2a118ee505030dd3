"""Decodes each image and mask for an audit. Counts their sizes, and finds drawings that vanish, and lookalikes."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.wording import counted
from pipeline_cli.learning.audits import (
    AuditCheck,
    AuditContext,
    FileCheck,
    Inspection,
    OpenedFile,
    Problem,
    RecordFile,
    TextTable,
    content_hash,
)
from pipeline_cli.modalities.image.audit_checks.perceptual_hashes import Look, closest_copies, look_of
from pipeline_cli.modalities.image.codecs.image import ImageCodec
from pipeline_cli.modalities.image.codecs.pillow import transparent_pixels
from pipeline_cli.modalities.image.codecs.transparency import vanishes_on
from pipeline_cli.modalities.image.formats.image import WHITE, ImageFormat


class ImageFacts(NamedTuple):
    """What an audit keeps of an image."""

    # Its height and width.
    size: tuple[int, int]
    look: Look | None
    is_transparent: bool = False
    # Whether it is a drawing that becomes one flat colour on its background.
    vanishes: bool = False


class MaskFacts(NamedTuple):
    """What an audit keeps of a mask. Its values are known only if the spec decodes it."""

    size: tuple[int, int]
    values: tuple[int, ...] = ()


class Images(FileCheck):
    """Sums up the sizes and the transparency of the images."""

    rank = 20
    formats = ("image", "mask")

    def inspect(self, file: RecordFile) -> Inspection:
        format, content = file.format, file.read()
        pixels = np.asarray(format.codec(file.scope)(content)) if file.is_decoded else of_any_depth(content)
        size = (pixels.shape[0], pixels.shape[1])
        if not isinstance(format, ImageFormat):
            return Inspection(facts=MaskFacts(size, tuple(np.unique(pixels).tolist())))
        # With no `decode` to say so, only its name tells that a field holds masks.
        if not file.is_decoded and "mask" in format.field.lower():
            return Inspection(facts=MaskFacts(size))
        facts = ImageFacts(size, look_of(pixels))
        if file.is_decoded and format.palette != "indices" and (rgba := transparent_pixels(content)) is not None:
            keeps_alpha = format.channels == 4 and format.ground is None
            facts = facts._replace(is_transparent=True, vanishes=not keeps_alpha and vanishes_on(rgba, format.ground))
        # Hashing pixels also finds a copy that was saved with other metadata, or in another lossless format.
        return Inspection(content_hash(repr(size).encode() + pixels.tobytes()), facts)

    def summary(self, audit: AuditContext) -> dict[str, Any]:
        images = [file.facts for file in audit.opened[ImageFacts]]
        if not images:
            return {"images": None, "transparent": 0}
        sizes = Counter(image.size for image in images)
        by_area = sorted(sizes, key=lambda size: size[0] * size[1])
        summary = {
            "count": len(images),
            "distinct": len(sizes),
            "smallest": by_area[0],
            "largest": by_area[-1],
            "commonest": [{"size": size, "count": count} for size, count in sizes.most_common(5)],
        }
        return {"images": summary, "transparent": sum(image.is_transparent for image in images)}

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        """One warning at most, since a set of icons would else give one for each."""
        vanished = {file.position: file.path for file in audit.opened[ImageFacts] if file.facts.vanishes}
        if not vanished:
            return
        position, more = min(vanished), len(vanished) - 1
        subject = f"this image and {more:,} more decode" if more else "this image decodes"
        message = f"{subject} to one flat colour, since only transparency tells the drawing from its `background`"
        hint = "Give `decode` another colour, as in {background: gray}, or keep alpha with `channels: 4`."
        fault = audit.planner.table.fault(position, "transparent-image", message, hint)
        found = Problem.of(fault, position, severity="warning")
        yield replace(found, file=vanished[position], line=None, message=message) if vanished[position] else found

    def lines(self, summary: dict[str, Any]) -> Iterator[str | TextTable]:
        if images := summary["images"]:
            smallest, largest = (" x ".join(map(str, images[key])) for key in ("smallest", "largest"))
            sizes = counted(images["distinct"], "size")
            yield from ("", f"{counted(images['count'], 'image')} in {sizes}, from {smallest} to {largest}")
            rows = [[" x ".join(map(str, it["size"])), f"{it['count']:,}"] for it in images["commonest"]]
            yield TextTable(["height x width", "images"], rows)
        if transparent := summary["transparent"]:
            yield f"{counted(transparent, 'image')} with transparent pixels, which `decode` lays on white by default"


def of_any_depth(content: bytes) -> np.ndarray:
    """An image as uint8 if it is that, else with its stored values, or else with its high bytes."""
    for dtype in (None, "float32"):
        with contextlib.suppress(ValueError):
            return ImageCodec(3, dtype, background=WHITE)(content)
    return ImageCodec(3, "uint8", background=WHITE)(content)


class Lookalikes(AuditCheck):
    """Finds resized or recompressed copies of an image in an earlier split. An exact copy is left to `split-leak`."""

    rank = 65

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        splits, names, digests = audit.splits, list(audit.planner.rows), audit.digests
        firsts: dict[int, OpenedFile] = {}
        for file in audit.opened[ImageFacts]:
            if file.facts.look:
                firsts.setdefault(file.identity, file)
        for number in range(1, len(names)):
            earlier = [file for file in firsts.values() if 0 <= splits[file.position] < number]
            taken = {digests[file.identity] for file in earlier}
            in_split = (file for _, file in sorted(firsts.items()) if splits[file.position] == number)
            later = [file for file in in_split if digests[file.identity] not in taken]
            sought, known = ([file.facts.look for file in side] for side in (later, earlier))
            for copy, original in closest_copies(sought, known):
                position = earlier[original].position
                other = f"{audit.record_name(position)} in {names[splits[position]]}"
                message = f"this {names[number]} image looks like a copy of {other}"
                if names[splits[position]] == "train":
                    message += "; the step `dedupe: {near: 0.8}` leaves such copies out of train"
                fault = audit.planner.table.fault(later[copy].position, "near-duplicate", message)
                yield Problem.of(fault, later[copy].position, position, severity="warning")
