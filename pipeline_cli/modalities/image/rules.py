"""Rules that find images and masks which would be spoilt, misaligned or unreadable."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterator

import numpy as np

from pipeline_cli.compiler.plan.sizes import sized_decodes
from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import Diagnostic, SpecError, shown_path
from pipeline_cli.core.wording import install_hint
from pipeline_cli.learning.rules.training import target_keys
from pipeline_cli.modalities.image.kinds import has_pixels
from pipeline_cli.modalities.image.steps.base import ImageStep
from pipeline_cli.modalities.image.steps.crops import Resize
from pipeline_cli.modalities.image.steps.mosaic import Mosaic
from pipeline_cli.modalities.image.steps.rescale import Rescale
from pipeline_cli.modalities.image.suffixes import HEIC_SUFFIXES
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.decode import Decode, file_headers
from pipeline_cli.steps.views import CopyFields

# How many masks of each split are compared with their images.
_MASKS_SAMPLED = 32
# The share by which their proportions may differ, as rounding makes those of small ones do.
_TOLERATED_STRETCH = 0.1


@rule("double-rescale", "warning")
def double_rescale(context: RuleContext) -> Iterator[SpecError]:
    """Values that are already small are scaled down again."""
    for _, _, node in context.nodes():
        if not isinstance(node.step, Rescale) or abs(node.step.scale or 0) >= 0.1:
            continue
        for name in node.step.fields:
            if node.before.schema.need(name).scaled:
                bounds = node.after.schema.need(name).bounds
                result = f"between {np.min(bounds):.3g} and {np.max(bounds):.3g}" if bounds else "near zero"
                message = f"'{name}' is already scaled, so this leaves all its values {result}"
                yield context.error(node, message, "Remove one of the two steps.")


@rule("mask-after-geometry", "error")
def mask_after_geometry(context: RuleContext) -> Iterator[SpecError]:
    """A mask is decoded after its image has been cropped, flipped or turned, so the two no longer line up."""
    for plan, place, node in context.nodes():
        if not (isinstance(node.step, Decode) and node.step.format == "mask"):
            continue
        images = node.after.schema.fields[node.step.output].kind.follows
        steps = [earlier.step for earlier in plan.nodes[:place]]
        # Within `views`, every view goes by the name of the image that it is made from.
        images |= {it.sources[name] for it in steps if isinstance(it, CopyFields) for name in images & {*it.sources}}
        for step in steps:
            # A mask can still be stretched to the same size.
            is_stretch = isinstance(step, Resize) and step.fit == "stretch"
            if isinstance(step, ImageStep) and step.moves_points and images & {*step.fields} and not is_stretch:
                message = f"'{node.step.output}' misses the '{step.name}' that its image has had"
                yield context.error(node, message, f"Decode it before `{(*step.outer_keys, step.name)[0]}`.")


@rule("model-mismatch", "error")
def mosaic_with_one_label(context: RuleContext) -> Iterator[SpecError]:
    """A `mosaic` shows four records, while the target, such as a class, stays that of one."""
    for plan, place, node in context.nodes():
        if not (context.supervision and isinstance(node.step, Mosaic)) or node.step.outer_chance == 0:
            continue
        joined = set(node.written())
        for later in plan.nodes[place + 1 :]:
            if later.traits.reads is None or joined & later.traits.reads:
                joined |= later.written().keys()
        for task in context.supervision.tasks:
            if task.field not in joined:
                message = f"'mosaic' shows four records in each image, but '{task.field}' stays that of one"
                yield context.error(node, message, "It is for masks and boxes. `cutmix` and `mixup` mix classes too.")


@rule("double-rescale", "warning")
def rescaled_for_model(context: RuleContext) -> Iterator[SpecError]:
    """An image is scaled, and then given to a model that scales its own input."""
    model = context.document.train.model if context.document.train else None
    if not (model and model.scales_input) or "train" not in context.plans:
        return
    for node in context.plans["train"].nodes:
        for name, field in node.written().items():
            if has_pixels(field) and field.scaled and not node.before.schema.need(name).scaled:
                message = f"the model scales '{name}' itself from 0-255, so after this it would see a black image"
                yield context.error(node, message, f"Remove `{node.step.name}`.")


@rule("mask-size", "warning", needs_data=True)
def mask_of_another_shape(context: RuleContext) -> Iterator[Diagnostic]:
    """A mask has other proportions than its image, which a resize would hide. Up to 32 of each split are looked at."""
    for plan in context.plans.values():
        decodes = {step.output: node for node, step in sized_decodes(plan)}
        for name, node in decodes.items():
            for image in node.after.schema.fields[name].kind.follows & decodes.keys():
                masks, images = (_sizes(it) for it in (node, decodes[image]))
                unlike = [at for at in masks if at in images and _differ_in_proportions(masks[at], images[at])]
                if unlike:
                    found, wanted = ("{} x {}".format(*sizes[unlike[0]]) for sizes in (masks, images))
                    hint = "The image is measured upright, as EXIF turns it. `pipe audit` checks every mask."
                    yield plan.table.fault(unlike[0], "", f"'{name}' is {found}, but its image is {wanted}", hint)


def _sizes(decode: Node) -> dict[int, tuple[int, ...]]:
    return {position: header.size for position, header in file_headers(decode, _MASKS_SAMPLED).items()}


def _differ_in_proportions(mask: tuple[int, ...], image: tuple[int, ...]) -> bool:
    return abs(mask[0] * image[1] / mask[1] / image[0] - 1) > _TOLERATED_STRETCH


@rule("model-mismatch", "error")
def unfit_images(context: RuleContext) -> Iterator[SpecError]:
    """A pretrained network is given images of an unknown scale, or a mask has no image or is not the only target."""
    if not (context.supervision and context.document.train):
        return
    model, tasks = context.document.train.model, context.supervision.tasks
    fields = context.plans["train"].result.schema.fields
    images = [name for name in context.supervision.features if has_pixels(fields[name])]
    for name in images:
        if model and model.backbone and fields[name].scaled and not fields[name].bounds:
            message = f"a pretrained model scales '{name}' itself, and cannot tell how it has been scaled"
            yield context.error(("train", "model"), message, "Give it the pixels as `decode` does.")
    for task in tasks:
        if task.per_pixel and (len(tasks) > 1 or not (images or model)):
            message = f"the mask '{task.field}' needs an image to be learnt from, and must be the only target"
            hint = "Train the other targets in a run of their own."
            yield context.error(target_keys(context, task.field), message, hint)


@rule("missing-library", "error", needs_data=True)
def missing_heic_library(context: RuleContext) -> Iterator[SpecError]:
    """Files to decode are named as HEIC images, and the library that reads them is not installed."""
    if importlib.util.find_spec("pillow_heif") is not None:
        return
    suffixes = tuple(map(os.fsencode, HEIC_SUFFIXES))
    for plan in context.plans.values():
        for node, step in sized_decodes(plan):
            flow = node.before
            if node.traits.opens not in flow.index:
                continue
            paths = flow.index[step.field]().take(flow.fit_rows)
            if first := next((path for path in paths if path.lower().endswith(suffixes)), None):
                message = f"{shown_path(os.fsdecode(first))} is a HEIC image, which needs another library"
                yield context.error(node, message, install_hint("heic"))


RULES = [
    double_rescale,
    mask_after_geometry,
    mosaic_with_one_label,
    rescaled_for_model,
    mask_of_another_shape,
    unfit_images,
    missing_heic_library,
]
