"""Finds the groups of held-out records on which a model is worse than on the others, by more than chance."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.reports.findings import with_excess_losses
from pipeline_cli.learning.reports.previews import shortened
from pipeline_cli.learning.scoring.field_values import FieldValues
from pipeline_cli.learning.scoring.groups import OTHER, grouped
from pipeline_cli.learning.scoring.sample import rows_of
from pipeline_cli.learning.scoring.totals import Totals
from pipeline_cli.learning.tasks.base import Task, score_names, total_loss
from pipeline_cli.learning.tasks.sections import Listing, figure

# Below this many records, the mean of a group's losses is too far from normal to be tested.
_FEWEST_RECORDS = 10
# How often a model that is equally good everywhere may get any group listed.
_FALSE_ALARMS = 0.05
# The fields that are searched, which bounds the time for a wide table.
_MOST_FIELDS = 100
# More distinct ones, such as ages, are cut into ranges, since a single value has too few records to tell anything.
_MOST_WHOLE_NUMBERS = 20
# Rows in the table, and those that one field may take, so that it cannot hide the others.
_MOST_LISTED = 10
_MOST_OF_ONE_FIELD = 3
# Characters of a value.
_WIDEST_VALUE = 48


class _Group(NamedTuple):
    field: str
    value: str
    # Its records' places in the sample.
    rows: np.ndarray
    # How far the mean root of its losses lies above that of all other records, and the standard error of that.
    excess: float
    error: float


def weak_groups(
    engine: Engine, plan: Plan, tasks: Sequence[Task], sample: ScoredBatch, fields: Iterable[str]
) -> Listing:
    """The worst first, and last all records. It has no rows if no group stands out. Give the `fields` by importance."""
    sample = with_excess_losses(tasks, sample)
    losses = np.asarray(total_loss(tasks, sample.losses), np.float64)
    series = [it.group for node in plan.nodes if (it := node.step.neighbourhood) and it.group]
    groups: list[_Group] = []
    for name in list(dict.fromkeys([*series, *fields]))[:_MOST_FIELDS]:
        # A vector makes no groups.
        with contextlib.suppress(PipeError):
            groups += _groups_by(plan, FieldValues.of(engine, plan, name), sample.positions, losses)
    # The more groups are tried, the further the worst of them lies out by chance (Bonferroni's correction).
    errors = statistics.NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(len(groups), 1))
    listed: list[_Group] = []
    for group in sorted(groups, key=lambda it: errors * it.error - it.excess):
        if group.excess <= errors * group.error or losses[group.rows].mean() <= losses.mean():
            continue
        is_repeated = any(np.array_equal(it.rows, group.rows) for it in listed)
        if not is_repeated and sum(it.field == group.field for it in listed) < _MOST_OF_ONE_FIELD:
            listed.append(group)
    worst = sorted(listed[:_MOST_LISTED], key=lambda it: -losses[it.rows].mean())
    rows = [[it.field, shortened(it.value, _WIDEST_VALUE), *_scores(tasks, rows_of(sample, it.rows))] for it in worst]
    header = ["field", "value", "records", "loss", *score_names(tasks)]
    return Listing(header, [*rows, ["all records", "", *_scores(tasks, sample)]] if rows else [])


def _groups_by(plan: Plan, values: FieldValues, positions: np.ndarray, losses: np.ndarray) -> Iterator[_Group]:
    numbers, names = grouped(plan, values, positions, _MOST_WHOLE_NUMBERS)
    # A few squared errors dwarf all others, and would hide even a plain difference. Their roots do not.
    roots = np.sign(losses) * np.sqrt(np.abs(losses))
    counts, variance = np.bincount(numbers), roots.var()
    for number in np.flatnonzero((counts >= _FEWEST_RECORDS) & (counts <= len(losses) - _FEWEST_RECORDS)).tolist():
        rows = np.flatnonzero(numbers == number)
        if names[number] != OTHER:
            inside, outside = roots[rows], np.delete(roots, rows)
            # With a group's own variance, one wild record cannot make it stand out. With that of all, nor can luck.
            error = np.sqrt(max(inside.var(ddof=1), variance) / len(inside) + variance / len(outside))
            yield _Group(values.name, names[number], rows, inside.mean() - outside.mean(), error)


def _scores(tasks: Sequence[Task], batch: ScoredBatch) -> list[str]:
    totals = Totals(tasks)
    totals.add(batch.targets, batch.outputs, batch.losses)
    return [f"{totals.records:,}", *("" if it is None else figure(it) for it in totals.defined_results().values())]
