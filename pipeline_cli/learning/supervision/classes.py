"""Counts the classes of a spec's targets, as far as that can be done without reading the records."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.core.accents import composed
from pipeline_cli.core.fields import label_text
from pipeline_cli.core.kinds import BYTES, PATH
from pipeline_cli.io.tables.columns import factorize, natural_key
from pipeline_cli.learning.tasks.base import registered_tasks

ClassCounts = dict[str, dict[str, int]]


def label_fields(planner: Planner) -> Iterator[str]:
    """The fields that hold classes."""
    document = planner.spec.document
    unsupervised = {(document.split and document.split.stratify) or "label": TargetOptions()}
    for name, options in (document.train.targets if document.train else unsupervised).items():
        field = planner.schema.fields.get(name) or planner.plan(next(iter(planner.rows))).result.schema.fields.get(name)
        if field is None or field.shape or field.kind in (PATH, BYTES) or options.separator:
            continue
        has_one_class = registered_tasks.by_name[options.task].has_one_class if options.task else not field.is_float
        if has_one_class:
            yield name


def class_balance(planner: Planner, label: str | None) -> ClassCounts:
    """For each class, its records in each split, after any steps that tidy the label."""
    if not label:
        return {}
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for split in planner.rows:
        plan = planner.plan(split)
        flows = (plan.source, *(node.after for node in plan.nodes))
        unencoded = [flow for flow in flows if label in flow.index and flow.schema.fields[label].classes is None]
        if not unencoded:
            continue
        flow = unencoded[-1]
        indices, values = factorize(flow.index[label](), plan.result.fit_rows)
        for value, count in zip(values, np.bincount(indices).tolist(), strict=True):
            counts[composed(label_text(value, flow.schema.fields[label]))][split] += count
    return {name: {split: counts[name][split] for split in planner.rows} for name in sorted(counts, key=natural_key)}
