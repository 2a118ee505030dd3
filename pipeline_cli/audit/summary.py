"""What the data looks like: its classes, its gaps and its image sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline_cli.accents import composed
from pipeline_cli.diagnostics import Diagnostic, listing, quoted
from pipeline_cli.plan.planner import Planner
from pipeline_cli.schema import label_text
from pipeline_cli.tables.columns import factorize, is_missing, natural_key
from pipeline_cli.tables.table import Table
from pipeline_cli.tasks import TASKS
from pipeline_cli.tasks.options import TargetOptions

Balance = dict[str, dict[str, int]]


def label_field(planner: Planner) -> str | None:
    """The field that holds classes, if there is one."""
    document = planner.spec.document
    unsupervised = {(document.split and document.split.stratify) or "label": TargetOptions()}
    for name, options in (document.train.targets if document.train else unsupervised).items():
        about = planner.schema.fields.get(name) or planner.plan(next(iter(planner.rows))).result.schema.fields.get(name)
        if about is None or about.shape or about.kind == "path" or options.separator:
            continue
        if TASKS[options.task].has_one_class if options.task else not about.is_float:
            return name
    return None


def class_balance(planner: Planner, label: str | None) -> Balance:
    """For each class, its records in each split, after any steps that tidy the label."""
    counts: dict[str, Counter[str]] = {}
    for split in planner.rows if label else ():
        plan, name = planner.plan(split), str(label)
        flows = [flow for flow in (plan.source, *(node.after for node in plan.nodes)) if name in flow.index]
        for flow in [flow for flow in flows if flow.schema.fields[name].classes is None][-1:]:
            indices, values = factorize(flow.index[name](), plan.result.fit_rows)
            for value, count in zip(values, np.bincount(indices).tolist(), strict=True):
                counts.setdefault(composed(label_text(value, flow.schema.fields[name])), Counter())[split] += count
    return {name: {split: counts[name][split] for split in planner.rows} for name in sorted(counts, key=natural_key)}


def absent_classes(balance: Balance, label: str | None) -> Iterator[Diagnostic]:
    for split in next(iter(balance.values()), ()):
        if absent := [quoted(name) for name, counts in balance.items() if not counts[split]]:
            message = f"{split} has no record whose '{label}' is {listing(absent)}"
            yield Diagnostic(
                "class-absent", message, hint="Stratify the split, or mend the labels.", severity="warning"
            )


def missing_values(table: Table) -> dict[str, int]:
    rows = np.arange(table.length)
    scalars = [name for name, about in table.fields.items() if about.shape == ()]
    return {name: count for name in scalars if (count := int(is_missing(table.columns[name], rows).sum()))}


def image_sizes(sizes: Counter[tuple[int, int]]) -> dict[str, Any] | None:
    if not sizes:
        return None
    by_area = sorted(sizes, key=lambda size: size[0] * size[1])
    commonest = [{"size": size, "count": count} for size, count in sizes.most_common(5)]
    return {
        "count": sizes.total(),
        "distinct": len(sizes),
        "smallest": by_area[0],
        "largest": by_area[-1],
        "commonest": commonest,
    }
