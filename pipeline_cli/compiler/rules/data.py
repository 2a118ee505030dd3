"""Rules that find steps which do not suit the data that they are given."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import DEFAULT_BATCH
from pipeline_cli.compiler.plan.sizes import sized_decodes
from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import Diagnostic, SpecError, shown_path
from pipeline_cli.core.fields import UNKNOWN
from pipeline_cli.core.wording import counted
from pipeline_cli.io.locations.access import is_folder, statuses_of
from pipeline_cli.io.tables.columns import Column, Text, factorize
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.decode import file_headers
from pipeline_cli.steps.stream.shuffle import Shuffle

# A label with more classes than this is judged by its tenths.
_MOST_CLASSES = 25_000
# How many stretches of records are compared with a fair sample.
_WINDOWS_SAMPLED = 64
# The shortest stretch of a shuffle by shards that is compared. In a shorter one, chance would hide the skew.
_RECORDS_JUDGED_TOGETHER = 128
# How many files have their sizes read: a few at first, since sizes mostly differ at once, and then more.
_HEADERS_SAMPLED = (16, 5000)
# How much further than a fair sample a window's class shares may be from the split's.
_TOLERATED_SKEW = 0.2


@rule("small-shuffle-buffer", "warning", needs_data=True)
def small_shuffle_buffer(context: RuleContext) -> Iterator[SpecError]:
    """The buffer is too small to mix records that are sorted by their label, or is no larger than a batch."""
    label = _label_of(context)
    for plan, place, node in context.nodes():
        flow, buffer = node.before, node.step.buffer_size if node.step.effect == "shuffle" else None
        records = len(flow.fit_rows)
        if buffer is None or buffer >= records or flow.batch or not flow.in_order:
            continue
        batch = next(filter(None, (other.step.batch_size for other in plan.nodes[place:])), None)
        start = f"a buffer of {buffer:,} over {records:,} records"
        hint = "Leave the buffer out: a plain `shuffle` permutes the whole split, and needs no memory."
        if label in flow.index and not flow.schema.fields[label].shape:
            indices, classes = _classes(flow.index[label](), flow.fit_rows)
            if (seen := _classes_per_window(indices, buffer + (batch or DEFAULT_BATCH))) is not None:
                message = f"{start} sorted by '{label}' gives batches of about {seen} of the {classes:,} classes"
                yield context.error(node, message, hint)
        elif batch and buffer <= batch:
            yield context.error(node, f"{start} hardly changes which of them share a batch of {batch:,}", hint)


@rule("unmixed-shards", "warning", needs_data=True)
def unmixed_shards(context: RuleContext) -> Iterator[SpecError]:
    """The shards are sorted by label, and a shuffle draws from too few of them at a time to mix the classes."""
    for plan, _, node in context.nodes():
        flow, step = node.before, node.step
        # WebDataset calls the label `cls`.
        label = next((name for name in (_label_of(context), "cls") if name in flow.index), None)
        if not (label and isinstance(step, Shuffle)) or flow.schema.fields[label].shape:
            continue
        if (order := step.shard_order(node, plan.seed)) and len(order.rows):
            indices, classes = _classes(flow.index[label](), order.positions(0))
            if (seen := _classes_per_window(indices, max(order.batch, _RECORDS_JUDGED_TOGETHER))) is not None:
                message = f"the shards differ in '{label}', so {counted(order.lanes, 'shard')} at a time"
                message += f" give batches of about {seen} of the {classes:,} classes"
                yield context.error(node, message, "Draw from more shards, or write them again in a random order.")


def _label_of(context: RuleContext) -> str:
    return next(iter(context.document.train.targets)) if context.document.train else "label"


def _classes(column: Column, rows: np.ndarray) -> tuple[np.ndarray, int]:
    """Each row's class, and how many there are."""
    indices, classes = factorize(column, rows)
    if len(classes) > min(_MOST_CLASSES, len(rows) // 2):
        return indices * 10 // len(classes), 10
    return indices, len(classes)


def _classes_per_window(labels: np.ndarray, width: int) -> int | None:
    """How many classes a stretch of records holds, if stretches are unlike the whole."""
    shares, width = np.bincount(labels) / len(labels), min(width, max(1, len(labels) // 2))
    starts = np.linspace(0, len(labels) - width, _WINDOWS_SAMPLED).astype(int)
    windows = [np.bincount(labels[start : start + width], minlength=len(shares)) for start in starts]
    fair = np.random.default_rng(0).multinomial(width, shares, _WINDOWS_SAMPLED)
    skew, fair_skew = (np.abs(np.array(counts) / width - shares).sum(1).mean() / 2 for counts in (windows, fair))
    return round(np.count_nonzero(windows, axis=1).mean()) if skew > fair_skew + _TOLERATED_SKEW else None


@rule("shape-mismatch", "error", needs_data=True)
def batch_of_mixed_shapes(context: RuleContext) -> Iterator[SpecError]:
    """Records of different shapes meet in one batch. Up to 5,000 images of each split are looked at."""
    for split, plan in context.prepared_plans.items():
        for place, node in enumerate(plan.nodes):
            if node.step.batch_size in (None, 1) or node.step.pads_every_field:
                continue
            sizes = node.before.batch_lengths
            if sizes is not None and not node.before.has_even_batches:
                message = f"batches of {sizes.max()} and of {sizes.min()} records cannot be stacked in {split}"
                yield context.error(node, message, "Give this `batch` the option `pad_shapes: true`, or remove it.")
            for name, field in node.before.schema.fields.items():
                # After a step with an error no shape is known.
                is_free = field.is_static or field.shape is None or name in node.step.padded_fields
                if not is_free and (example := _two_shapes(plan, plan.nodes[:place], name)):
                    remedy = field.apparent_kind.varying_size_hint or "Drop the field"
                    message = f"'{name}' cannot be batched in {split}, since {example}"
                    yield context.error(node, message, f"{remedy}, or give `batch` the option `pad_shapes: true`.")


def _by_chance(node: Node) -> str:
    return f"'{node.step.name}' changes the size of only the records that its `chance` chooses"


def _size_if_chosen(node: Node, name: str) -> tuple[int, ...] | None:
    """The one height and width, if any, that a step with a `chance` gives a raster in the records that it changes."""
    if not 0 < (node.step.outer_chance or 0) < 1 or name not in node.written():
        return None
    field = node.step.infer(node.before, node.scope).schema.fields[name]
    return field.sizes[int(field.has_frames) :][:2] if field.is_static and field.is_raster else None


def _two_shapes(plan: Plan, earlier: tuple[Node, ...], name: str) -> str | None:
    flow = earlier[-1].after if earlier else plan.source
    if any(node.filters_by_running for node in earlier):
        return None
    column = flow.index[name]() if name in flow.index else None
    if isinstance(column, Text) and not flow.schema.fields[name].is_text:
        lengths = (column.ends - column.starts)[column.codes[flow.fit_rows]]
        return "its lists differ in length" if len(np.unique(lengths)) > 1 else None
    last_fixed = next(
        (node for node in reversed(earlier) if node.before.schema.fields.get(name, UNKNOWN).is_static), None
    )
    if last_fixed and 0 < (last_fixed.step.outer_chance or 0) < 1 and not last_fixed.traits.may_reshape:
        return _by_chance(last_fixed)
    for node, step in sized_decodes(plan):
        reshapers = [other for other in earlier if other.traits.may_reshape and other is not node]
        is_reshaped = any(not other.traits.writes or name in other.traits.writes for other in reshapers)
        if step.output != name or node not in earlier or is_reshaped:
            continue
        for other in earlier[earlier.index(node) + 1 :]:
            size = _size_if_chosen(other, name)
            if size and any(header.size != size for header in file_headers(node).values()):
                return _by_chance(other)
        for most in _HEADERS_SAMPLED:
            sizes = {
                " x ".join(map(str, header.size)): position for position, header in file_headers(node, most).items()
            }
            if len(sizes) > 1:
                files = [(os.path.basename(plan.table.locate(at)[0] or "a record"), size) for size, at in sizes.items()]
                return " and ".join(f"{file} is {size}" for file, size in files[:2])
    return None


@rule("empty-dataset", "error", needs_data=True)
def empty_dataset(context: RuleContext) -> Iterator[SpecError]:
    """A split has no records, or a step leaves none."""
    for split, plan in context.plans.items():
        if not len(plan.rows) and plan.table.length and context.document.split:
            message = f"{split} gets none of the {counted(plan.table.length, 'record')}"
            if unit := context.document.split.unit:
                message += f", since those with the same '{unit}' stay together"
            yield context.error(("split", split), message, "Give it a larger share, or leave it out.")
        elif not len(plan.rows):
            yield context.error(
                ("source", "path", split), f"there are no records for {split}", "Check what the files hold."
            )
        elif node := next(filter(_leaves_nothing, plan.nodes), None):
            noun = "batches" if node.before.batch else "records"
            message = f"'{node.step}' leaves nothing of the {node.before.count} {noun} of {split}"
            yield context.error(node, message, node.step.hint_if_empty(node.before))


def _leaves_nothing(node: Node) -> bool:
    return node.after.count.size == 0 or (node.keep is not None and not len(node.after.fit_rows))


@rule("missing-file", "error", needs_data=True)
def missing_file(context: RuleContext) -> Iterator[Diagnostic]:
    """A table names a file to decode that does not exist."""
    if context.document.on_error != "fail":
        return
    for plan, _, node in context.nodes():
        step, flow = node.step, node.before
        # A step that opens files may say which, as `Decode.inputs` does.
        if node.traits.opens and hasattr(step, "inputs") and callable(step.inputs) and (origins := plan.table.origins):
            paths = {position: str(path) for position, path in step.inputs(flow, flow.fit_rows)}
            statuses = zip(paths.items(), statuses_of(list(paths.values())), strict=True)
            absent = [named for named, status in statuses if not status or status.is_folder]
            if absent:
                position, path = absent[0]
                more = f", nor {len(absent) - 1:,} more in {plan.split}" if len(absent) > 1 else ""
                hint = "Check `root`, or leave them out with `on_error: skip`. `pipe audit` lists them all."
                message = f"there is no file {shown_path(path) if not is_folder(path or '.') else 'named here'}{more}"
                yield Diagnostic("", message, *origins.find(position), hint=hint)
