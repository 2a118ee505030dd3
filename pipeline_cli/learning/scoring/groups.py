"""Scores each group of a split's records by itself, where a field's values tell the groups apart."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.tables.columns import natural_key
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.scoring.field_values import FieldValues
from pipeline_cli.learning.scoring.totals import Gathered, GroupTotals
from pipeline_cli.learning.tasks.base import Task

# Among a group's scores, how many records it has.
RECORDS = "records"
# The groups of records with no value, and of those with a rare one.
MISSING = "(missing)"
OTHER = "(other)"
# Values that get a group of their own. It is enough for ImageNet's classes.
_MOST_GROUPS = 1000
# With more distinct values than these, numbers are taken for amounts. Whole ones are often codes, so they get more.
_MOST_WHOLE_NUMBERS = 100
_MOST_FRACTIONS = 20
# Amounts are cut into this many ranges, of about equally many records.
_RANGES = 10
# In records: a group of no more than this tells too little, so ranges replace such groups.
_TINY_GROUP = 5

# By group: `records`, the loss, and each score, which is None where the group leaves it undefined.
GroupScores = dict[str, dict[str, float | None]]


class Groups:
    """Watches the scored batches of a plan: `add` each, and then ask for the `results`."""

    def __init__(self, plan: Plan, values: FieldValues, tasks: Sequence[Task]) -> None:
        """Raises PipeError for a field whose values make no groups."""
        self._positions = np.unique(plan.result.fit_rows)
        self._groups, self._names = grouped(plan, values, self._positions)
        self._totals, self._gathered = GroupTotals(tasks), Gathered(self._count)

    def add(self, batch: ScoredBatch) -> None:
        self._gathered.add(batch)

    def _count(self, batch: ScoredBatch) -> None:
        self._totals.add(self._groups[np.searchsorted(self._positions, batch.positions)], batch)

    def results(self) -> GroupScores:
        """In the order of the values. A group of which no record was scored is left out."""
        self._gathered.flush()
        return {
            self._names[group]: {RECORDS: totals.records, **totals.defined_results()}
            for group, totals in self._totals.each()
        }


def _is_category(plan: Plan, values: FieldValues) -> bool:
    """Whether any numbers in it stand for classes, codes or series, so that a range of them would mean nothing."""
    steps = [node.step for node in plan.nodes]
    is_encoded = any(values.name in step.fields_for("categories") for step in steps)
    is_code = values.field.is_text and values.name in plan.table.fields
    is_series = any(step.neighbourhood and step.neighbourhood.group == values.name for step in steps)
    return is_encoded or is_code or is_series or values.field.is_category or values.field.classes is not None


def grouped(
    plan: Plan, values: FieldValues, positions: np.ndarray, most_whole_numbers: int = _MOST_WHOLE_NUMBERS
) -> tuple[np.ndarray, list[str]]:
    """The number of each position's group, and the groups' names. Raises PipeError if the values make no groups."""
    # Lists of varying length, such as tags, are few enough to be told apart. Vectors and images are not.
    if values.field.shape not in ((), (None,)):
        hint = "Make one value of it with `map`."
        raise refusal("invalid-value", f"'{values.name}' is {values.field}, so its values make no groups", hint=hint)
    distinct, places = _distinct(values.take(positions))
    counts = np.bincount(places, minlength=len(distinct))
    is_gap = distinct == b"" if distinct.dtype.hasobject else distinct != distinct
    present = np.flatnonzero(~is_gap)
    amounts = None if _is_category(plan, values) else _amounts(distinct[present], counts[present], most_whole_numbers)
    members: dict[str, np.ndarray] = {}
    if amounts is not None:
        present = present[np.argsort(amounts, kind="stable")]
        total = counts[present].sum()
        ranges = (np.cumsum(counts[present]) - counts[present]) * min(_RANGES, total // _TINY_GROUP) // total
        for inside in np.split(present, np.flatnonzero(np.diff(ranges)) + 1):
            members[" to ".join(map(values.text, distinct[list(dict.fromkeys(inside[[0, -1]]))]))] = inside
    else:
        commonest = present[np.argsort(-counts[present], kind="stable")]
        for place in np.sort(commonest[:_MOST_GROUPS]).tolist():
            name = values.text(distinct[place])
            members[name] = np.append(members.get(name, present[:0]), place)
        if distinct.dtype.hasobject:
            members = {name: members[name] for name in sorted(members, key=natural_key)}
        members[_unused(OTHER, members)] = commonest[_MOST_GROUPS:]
    members[_unused(MISSING, members)] = np.flatnonzero(is_gap)
    groups = np.zeros(len(distinct), np.int64)
    for number, inside in enumerate(members.values()):
        groups[inside] = number
    return groups[places], list(members)


def _distinct(found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values, each once, and each record's place among them. Numbers come sorted."""
    if not found.dtype.hasobject:
        return np.unique(found, return_inverse=True)
    seen: dict[bytes, int] = {}
    places = np.array([seen.setdefault(value, len(seen)) for value in found], np.int64)
    return np.array(list(seen), object), places


def _amounts(distinct: np.ndarray, counts: np.ndarray, most_whole_numbers: int) -> np.ndarray | None:
    """The distinct values as numbers, if they are that and too many, or too rare, for a group each."""
    try:
        # They may be numerals: a column that only new data has is read as text, to keep its spelling.
        numbers = distinct.astype(float) if distinct.dtype.hasobject else distinct
    except ValueError:
        return None
    is_whole = numbers.dtype.kind != "f" or np.array_equal(numbers, np.round(numbers))
    are_rare = len(numbers) > _RANGES and counts[counts <= _TINY_GROUP].sum() > counts.sum() / 2
    return numbers if are_rare or len(numbers) > (most_whole_numbers if is_whole else _MOST_FRACTIONS) else None


def _unused(name: str, taken: dict[str, np.ndarray]) -> str:
    """The name, in more brackets if the data has it as a value."""
    return _unused(f"({name})", taken) if name in taken else name
