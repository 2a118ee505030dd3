"""Steps in the wrong order."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pipeline_cli.compiler.rules.rule import Finding, RuleContext, elements_text, rule
from pipeline_cli.modalities.image.steps.base import ImageStep
from pipeline_cli.modalities.image.steps.crops import Resize
from pipeline_cli.modalities.image.steps.rescale import Rescale
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.stream.buffering import Cache, Prefetch
from pipeline_cli.steps.stream.repeat import Repeat
from pipeline_cli.steps.stream.shuffle import Shuffle
from pipeline_cli.steps.stream.slicing import Skip, Slicing, Take


@rule("shuffle-after-batch", "warning")
def shuffle_after_batch(context: RuleContext) -> Iterator[Finding]:
    """Batches are shuffled but records are not, so each batch holds the same records in every epoch."""
    for plan, _, node in context.nodes():
        is_mixed = any(isinstance(other.step, Shuffle) and not other.before.batch for other in plan.nodes)
        if isinstance(node.step, Shuffle) and math.prod(node.before.batch_sizes) > 1 and not is_mixed:
            size = node.before.batch_sizes[-1]
            batches = elements_text(node, "batches")
            message = f"this only reorders {batches}: each holds the same {size} records in every epoch"
            yield Finding(node, message, "Move `shuffle` before `batch`.")


@rule("take-after-shuffle", "warning")
def take_after_shuffle(context: RuleContext) -> Iterator[Finding]:
    """`take` or `skip` after a shuffle keeps other records in each epoch, so it holds none out."""
    for plan, place, node in context.nodes():
        if not isinstance(node.step, Take | Skip):
            continue
        earlier, later = ([other.step for other in nodes] for nodes in (plan.nodes[:place], plan.nodes[place:]))
        shuffles = [number for number, step in enumerate(earlier) if isinstance(step, Shuffle) and step.buffer != 1]
        if not shuffles or any(isinstance(step, Cache) for step in [*earlier[shuffles[-1] :], *later]):
            continue
        is_endless = any(isinstance(step, Repeat) and step.count is None for step in earlier)
        keeps_a_pass = (node.after.count.size or 0) * node.before.passes >= (node.before.count.size or 0)
        if not is_endless and not keeps_a_pass:
            message = f"after the shuffle, '{node.step}' keeps other records in each epoch, so none is held out"
            hint = f"Hold records out with `split`, or move `{node.step.name}` before `shuffle` for a fixed part."
            yield Finding(node, message, hint)


@rule("random-before-cache", "warning")
def random_before_cache(context: RuleContext) -> Iterator[Finding]:
    """A cache freezes the first epoch of a shuffle or a random step before it."""
    for plan, place, node in context.nodes():
        later = plan.nodes[place + 1 :]
        is_reshuffled = any(isinstance(other.step, Shuffle) and not other.before.batch for other in later)
        is_reshuffled &= not any(isinstance(other.step, Slicing) for other in later)
        is_shuffle = isinstance(node.step, Shuffle)
        if node.traits.random and not (is_shuffle and is_reshuffled) and any(isinstance(n.step, Cache) for n in later):
            what = "order" if is_shuffle else "random draws"
            message = f"the cache after '{node.step.name}' gives {elements_text(node)} the same {what} in every epoch"
            yield Finding(node, message, f"Move `{node.step.name}` after `cache`.")


@rule("endless-cache", "error")
def endless_cache(context: RuleContext) -> Iterator[Finding]:
    """A cache after an endless repeat never fills, and grows until memory runs out."""
    for _, _, node in context.nodes():
        if isinstance(node.step, Cache) and node.before.count.size is None:
            message = "this caches an endless stream, so it will grow until memory runs out"
            yield Finding(node, message, "Move `cache` before `repeat`.")


@rule("random-in-eval", "warning")
def random_in_eval(context: RuleContext) -> Iterator[Finding]:
    """A random step applies to validation or test, so their scores are not those of the real records."""
    for plan, _, node in context.nodes():
        if node.traits.random and plan.split != "train":
            effect = "reorders" if isinstance(node.step, Shuffle) else "changes"
            message = f"'{node.step.name}' also {effect} {elements_text(node)} of {plan.split} at random"
            yield Finding(node, message, "Give the step `splits: [train]`.")
    if len(context.plans) > 1:
        return
    # With one split, no plan shows what evaluation would run.
    for listed in context.planner.steps:
        step = listed.step
        if step.name.startswith("rand") and step.applies_to("predict") and listed.number is not None:
            message = f"'{step.name}' also changes records at random in evaluation and prediction"
            yield Finding(("transforms", listed.number, step.name), message, "Give the step `splits: [train]`.")


@rule("prefetch-not-last", "warning")
def prefetch_not_last(context: RuleContext) -> Iterator[Finding]:
    """Steps after a prefetch do not overlap with training when the plan runs as written."""
    for plan, place, node in context.nodes():
        later = [other.step.name for other in plan.nodes[place + 1 :]]
        if isinstance(node.step, Prefetch) and later and later[-1] != Prefetch.name:
            message = f"as written, {', '.join(later)} would run after the prefetch, while the model waits"
            yield Finding(node, message, "Move `prefetch` to the end, or leave it out: one is added there.")


@rule("double-rescale", "warning")
def double_rescale(context: RuleContext) -> Iterator[Finding]:
    """Values that are already small are scaled down again."""
    for _, _, node in context.nodes():
        if not isinstance(node.step, Rescale) or abs(node.step.scale or 0) >= 0.1:
            continue
        for name in node.step.fields:
            if node.before.schema.need(name).scaled:
                bounds = node.after.schema.need(name).bounds
                result = f"between {bounds[0]:.3g} and {bounds[1]:.3g}" if bounds else "near zero"
                message = f"'{name}' is already scaled, so this leaves all its values {result}"
                yield Finding(node, message, "Remove one of the two steps.")


@rule("mask-after-geometry", "error")
def mask_after_geometry(context: RuleContext) -> Iterator[Finding]:
    """A mask is decoded after its image has been cropped, flipped or turned, so the two no longer line up."""
    for plan, place, node in context.nodes():
        if not (isinstance(node.step, Decode) and node.step.format == "mask"):
            continue
        images = node.after.schema.fields[node.step.output].follows
        for step in (earlier.step for earlier in plan.nodes[:place]):
            # A mask can still be stretched to the same size.
            is_stretch = isinstance(step, Resize) and step.fit == "stretch"
            if isinstance(step, ImageStep) and step.moves_points and images & {*step.fields} and not is_stretch:
                message = f"'{node.step.output}' misses the '{step.name}' that its image has had"
                yield Finding(node, message, f"Decode it before `{step.name}`.")
