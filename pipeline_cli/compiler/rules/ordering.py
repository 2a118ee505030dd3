"""Rules that find steps in the wrong order."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pipeline_cli.compiler.rules.rule import RuleContext, elements_text, rule
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.edits import Edit
from pipeline_cli.steps.base import Node


@rule("shuffle-after-batch", "warning")
def shuffle_after_batch(context: RuleContext) -> Iterator[SpecError]:
    """Batches are shuffled but records are not, so each batch holds the same records in every epoch."""
    for plan, _, node in context.nodes():
        is_mixed = any(other.step.effect == "shuffle" and not other.before.batch for other in plan.nodes)
        if node.step.effect == "shuffle" and math.prod(node.before.batch_sizes) > 1 and not is_mixed:
            size = node.before.batch_sizes[-1]
            batches = elements_text(node, "batches")
            message = f"this only reorders {batches}: each holds the same {size} records in every epoch"
            batch = next((other for other in plan.nodes if other.step.effect == "batch"), node)
            yield context.error(node, message, "Move `shuffle` before `batch`.", _move(context, node, batch))


@rule("take-after-shuffle", "warning")
def take_after_shuffle(context: RuleContext) -> Iterator[SpecError]:
    """`take` or `skip` after a shuffle keeps other records in each epoch, so it holds none out."""
    for plan, place, node in context.nodes():
        if not node.step.keeps_one_stretch:
            continue
        earlier, later = ([other.step for other in nodes] for nodes in (plan.nodes[:place], plan.nodes[place:]))
        shuffles = [number for number, step in enumerate(earlier) if step.effect == "shuffle" and step.buffer_size != 1]
        if not shuffles or any(step.effect == "cache" for step in [*earlier[shuffles[-1] :], *later]):
            continue
        is_endless = any(step.effect == "repeat" and step.repeats is None for step in earlier)
        keeps_a_pass = (node.after.count.size or 0) * node.before.passes >= (node.before.count.size or 0)
        if not is_endless and not keeps_a_pass:
            message = f"after the shuffle, '{node.step}' keeps other records in each epoch, so none is held out"
            hint = f"Hold records out with `split`, or move `{node.step.name}` before `shuffle` for a fixed part."
            yield context.error(node, message, hint)


@rule("random-before-cache", "warning")
def random_before_cache(context: RuleContext) -> Iterator[SpecError]:
    """A cache freezes the first epoch of a shuffle or a random step before it."""
    for plan, place, node in context.nodes():
        later = plan.nodes[place + 1 :]
        is_reshuffled = any(other.step.effect == "shuffle" and not other.before.batch for other in later)
        is_reshuffled &= not any(other.step.effect == "slice" for other in later)
        is_shuffle = node.step.effect == "shuffle"
        cache = next((other for other in later if other.step.effect == "cache"), None)
        if node.traits.random and not (is_shuffle and is_reshuffled) and cache:
            what = "order" if is_shuffle else "random draws"
            message = f"the cache after '{node.step.name}' gives {elements_text(node)} the same {what} in every epoch"
            yield context.error(node, message, f"Move `{node.step.name}` after `cache`.", _move(context, node, cache))


@rule("endless-cache", "error")
def endless_cache(context: RuleContext) -> Iterator[SpecError]:
    """A cache after an endless repeat never fills, and grows until memory runs out."""
    for plan, _, node in context.nodes():
        if node.step.effect == "cache" and node.before.count.size is None:
            message = "this caches an endless stream, so it will grow until memory runs out"
            repeat = next((other for other in plan.nodes if other.step.repeats is None), node)
            yield context.error(node, message, "Move `cache` before `repeat`.", _move(context, node, repeat))


@rule("random-in-eval", "warning")
def random_in_eval(context: RuleContext) -> Iterator[SpecError]:
    """A random step applies to validation or test, so their scores are not those of the real records."""
    for plan, _, node in context.nodes():
        if node.traits.random and plan.split != "train":
            effect = "reorders" if node.step.effect == "shuffle" else "changes"
            message = f"'{node.step.name}' also {effect} {elements_text(node)} of {plan.split} at random"
            yield context.error(node, message, "Give the step `splits: [train]`.")
    if len(context.plans) > 1:
        return
    # With one split, no plan shows what evaluation would run.
    for listed in context.planner.steps:
        step = listed.step
        is_augmentation = step.train_only and not step.selects_records
        if is_augmentation and step.applies_to("predict") and listed.number is not None:
            message = f"'{step.name}' also changes records at random in evaluation and prediction"
            yield context.error(("transforms", listed.number, step.name), message, "Give the step `splits: [train]`.")


@rule("prefetch-not-last", "warning")
def prefetch_not_last(context: RuleContext) -> Iterator[SpecError]:
    """Steps after a prefetch do not overlap with training when the plan runs as written."""
    for plan, place, node in context.nodes():
        later = [other.step.name for other in plan.nodes[place + 1 :]]
        if node.step.effect == "prefetch" and later and plan.nodes[-1].step.effect != "prefetch":
            message = f"as written, {', '.join(later)} would run after the prefetch, while the model waits"
            last = len(context.document.transforms) - 1
            fix = None if node.number is None else Edit("move", ("transforms", node.number), last)
            yield context.error(node, message, "Move `prefetch` to the end, or leave it out: one is added there.", fix)


def _move(context: RuleContext, node: Node, across: Node) -> Edit | None:
    """The edit that takes a step to the other side of another, if passing those between them changes nothing else."""
    if node.number is None or across.number is None or node.number == across.number:
        return None
    low, high = sorted((node.number, across.number))
    between = context.document.transforms[low + 1 : high]
    # Only a shuffle commutes with the steps that change each record by itself.
    if between and (node.step.effect != "shuffle" or any(step.selects_records or step.effect for step in between)):
        return None
    return Edit("move", ("transforms", node.number), across.number)
