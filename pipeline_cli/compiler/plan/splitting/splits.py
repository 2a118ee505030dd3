"""Divides a table's positions into splits, by the data and the seed alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from pipeline_cli.compiler.plan.splitting.across_parts import NOWHERE, make_agree, written_files
from pipeline_cli.compiler.plan.splitting.keys import key_places
from pipeline_cli.compiler.plan.splitting.opened_files import Identities
from pipeline_cli.compiler.spec.document import Split
from pipeline_cli.core.diagnostics import PipeError, SpecError
from pipeline_cli.core.fields import Schema
from pipeline_cli.core.options import SPLITS
from pipeline_cli.io.tables.chronology import times_of
from pipeline_cli.io.tables.columns import Dense, factorize, is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.values import UnfitValue
from pipeline_cli.sources.base import Source
from pipeline_cli.sources.finding.roots import Roots
from pipeline_cli.sources.mix import PART, Mix, MixedTable
from pipeline_cli.steps.base import Step
from pipeline_cli.steps.randomness import hashed, salt, sorted_by_hash

# A number with many values is stratified by this many quantiles.
_QUANTILES = 10
# Gives the files that are opened for the records of each part of a mix.
Opened = Callable[[], Mapping[str, Sequence[Identities]]]


def splits_of(table: Table, source: Source, split: Split | None, *, with_data: bool) -> list[str]:
    """The splits that there will be. Raises SpecError if `split` does not suit the source, or a part of a mix."""
    if not (isinstance(table, MixedTable) and isinstance(source, Mix)):
        named = list(table.splits or source.named_splits())
        return split_names(split, named, table.schema if with_data else source.outline())
    found = set[str]()
    for name, part in table.parts.items():
        own = source.parts[name].source
        try:
            found.update(
                splits_of(part, own, rule_for_part(split, part.splits or own.named_splits()), with_data=with_data)
            )
        except SpecError as error:
            raise SpecError(error.code, f"in part '{name}', {error.message}", error.hint, error.at) from None
    return [name for name in SPLITS if name in found]


def rule_for_part(split: Split | None, named: Collection[str]) -> Split | None:
    """`split`, less the splits that a part of a mix names itself. None if nothing is left to divide."""
    if split is None or (named and "train" not in named):
        return None
    if split.last:
        last = {name: count for name, count in split.last.items() if name not in named}
        stratify = None if split.stratify == PART else split.stratify
        return split.model_copy(update={"last": last, "stratify": stratify}) if last else None
    fractions = {name: share for name, share in split.fractions.items() if name == "train" or name not in named}
    if fractions.keys() <= {"train"}:
        return None
    changes: dict[str, object] = {name: fractions.get(name, 0.0) for name in SPLITS}
    if len(fractions) < len(split.fractions):
        changes = {name: fractions.get(name, 0.0) / sum(fractions.values()) for name in SPLITS}
    # Each part is divided by itself, which is all that stratifying by the part asks for.
    return split.model_copy(update=changes | {"stratify": None} if split.stratify == PART else changes)


def split_names(split: Split | None, named: Sequence[str], schema: Schema) -> list[str]:
    """The splits that there will be. Raises SpecError if `split` does not suit the source."""
    if split is None:
        return list(named or ["train"])
    if named and "train" not in named:
        raise SpecError("invalid-value", "`split` divides train, which the source does not have")
    for name in split.names:
        if name != "train" and name in named and not _only_sizes_folds(split, named):
            raise SpecError("invalid-value", f"the source already has a {name} split", at=(name,))
    for key in ("stratify", "group", "order_by", "key"):
        field = getattr(split, key)
        if field is not None and schema.need(field, (key,)).shape:
            raise SpecError("invalid-value", f"'{field}' is {schema.fields[field]}, not a single value", at=(key,))
    return [name for name in SPLITS if name in split.names or (name in named and name != "train")]


def _only_sizes_folds(split: Split, named: Collection[str]) -> bool:
    """Whether the source has all the splits of `last` already, as written shards do."""
    return split.last is not None and all(name in named for name in split.last)


def is_random_for(step: Step, split: Split) -> bool:
    """Whether the split scatters the neighbours that the step looks up, since it goes by neither time nor group."""
    near = step.neighbourhood
    return near is not None and not split.order_by and (split.unit is None or split.unit != near.group)


def divide(
    table: Table, source: Source, split: Split | None, seed: int, opened: Opened = dict
) -> dict[str, np.ndarray]:
    if isinstance(table, MixedTable) and isinstance(source, Mix):
        return _divide_parts(table, source, split, seed, opened)
    rows = dict(table.split_rows)
    if split is not None and not _only_sizes_folds(split, rows):
        whole, fractions = rows.pop("train"), list(split.fractions.values())
        if not len(whole):
            parts = whole
        elif split.last:
            parts = _last_parts(table, whole, split, [split.last[name] for name in SPLITS if name in split.last])
        elif split.key:
            parts = _by_key(table, whole, split, Roots(source.roots()), salt(seed, "key"))
        else:
            parts = _assign(table, whole, split, fractions, salt(seed, "split"))
        rows |= {name: whole[parts == part] for part, name in enumerate(split.names)}
    return {name: rows[name] for name in SPLITS if name in rows}


def _divide_parts(table: MixedTable, mix: Mix, split: Split | None, seed: int, opened: Opened) -> dict[str, np.ndarray]:
    """Each part is divided as it would be alone, but for what it shares with another."""
    numbers, is_named, found = {}, {}, set[str]()
    for name, part in table.parts.items():
        rows = divide(part, mix.parts[name].source, rule_for_part(split, part.splits or ()), seed)
        numbers[name], is_named[name] = np.full(part.length, NOWHERE, np.int8), np.ones(part.length, bool)
        is_named[name][part.split_rows.get("train", [])] = False
        for own, positions in rows.items():
            numbers[name][positions] = SPLITS.index(own)
        found.update(rows)
    if len(found) > 1:
        make_agree(table.parts, numbers, split.unit if split else None, opened(), is_named)
    every = np.concatenate(list(numbers.values()))
    return {name: np.flatnonzero(every == number) for number, name in enumerate(SPLITS) if name in found}


def _by_key(table: Table, rows: np.ndarray, split: Split, roots: Roots, salted: int) -> np.ndarray:
    """No other record has a say, so `stratify` holds only on average. A group goes by its own value."""
    name = str(split.unit)
    _refuse_gaps(table, name, rows, "group" if split.group else "key")
    places = key_places(table.columns[name], table.fields[name], rows, roots, salted)
    return np.searchsorted(np.cumsum(list(split.fractions.values()))[:-1], places, "right")


def fold_numbers(
    table: Table, rows: np.ndarray, split: Split, count: int, salted: int, opened: Opened = dict
) -> np.ndarray:
    """Each row's fold. Single records are dealt in turn, which spreads even a rare class over the folds."""
    if isinstance(table, MixedTable):
        return _fold_numbers_of_parts(table, rows, split, count, salted, opened)
    if split.last:
        return _last_parts(table, rows, split, [split.last.get("validation") or split.last["test"]] * (count - 1))
    if split.group or split.order_by:
        return _assign(table, rows, split, [1 / count] * count, salted)
    order = sorted_by_hash(np.arange(len(rows)), salted)
    if split.stratify:
        order = order[np.argsort(_strata(table, split.stratify, rows)[order], kind="stable")]
    numbers = np.empty(len(rows), np.int64)
    numbers[order] = np.arange(len(rows)) % count
    return numbers


def _fold_numbers_of_parts(
    table: MixedTable, rows: np.ndarray, split: Split, count: int, salted: int, opened: Opened
) -> np.ndarray:
    numbers = {name: np.full(part.length, NOWHERE) for name, part in table.parts.items()}
    for name, part in table.parts.items():
        if len(own := table.rows_in(name, rows)):
            rule = split if split.stratify in part.fields else split.model_copy(update={"stratify": None})
            numbers[name][own] = fold_numbers(part, own, rule, count, salted)
    files = opened()
    files = {name: [*files.get(name, ()), *written_files(part)] for name, part in table.parts.items()}
    make_agree(table.parts, numbers, split.group, files)
    return np.concatenate(list(numbers.values()))[rows]


def _assign(table: Table, rows: np.ndarray, split: Split, fractions: list[float], salted: int) -> np.ndarray:
    """Each row's part, as an index into `fractions`."""
    if split.order_by and split.stratify:
        ranks, lengths = _ranks_in_time(table, rows, split)
        # A series that is too short to divide is trained on.
        return np.where(ranks, np.searchsorted(np.cumsum(fractions)[:-1], (ranks + 0.5) / lengths), 0)
    if split.order_by:
        times = _times(table, split.order_by, rows)
        values, sizes = np.unique(times, return_counts=True)
        firsts = np.searchsorted(_by_units(sizes, fractions), np.arange(1, len(fractions)))
        return np.searchsorted(values[firsts[firsts < len(values)]], times, "right").astype(np.int8)
    strata = _strata(table, split.stratify, rows) if split.stratify else np.zeros(len(rows), np.uint8)
    if split.group:
        _refuse_gaps(table, split.group, rows, "group")
        groups = factorize(table.columns[split.group], rows)[0]
        # Taking one member's stratum for the group's keeps mixed groups in proportion, on average.
        group_strata = np.zeros(groups.max() + 1, np.int64)
        group_strata[groups] = strata
        order = _interleaved(np.bincount(groups), group_strata, salted)
        parts = np.empty(len(order), np.int64)
        parts[order] = _by_units(np.bincount(groups)[order], fractions)
        return parts[groups]
    order = sorted_by_hash(np.arange(len(rows)), salted)
    order = order[np.argsort(strata[order], kind="stable")] if split.stratify else order
    shares = _shares(np.bincount(strata), fractions, keep_one=bool(split.stratify))
    parts = np.empty(len(rows), np.int8)
    parts[order] = np.repeat(np.tile(np.arange(len(fractions), dtype=np.int8), len(shares)), shares.ravel())
    return parts


def _last_parts(table: Table, rows: np.ndarray, split: Split, counts: Sequence[int]) -> np.ndarray:
    """Each row's part. Those after the first, which is 0, have these `counts` of the latest times of each series."""
    ranks, left = _ranks_in_time(table, rows, split)
    parts = np.zeros(len(rows), np.int64)
    for count in reversed(counts):
        left = left - np.minimum(left // 2, min(count, len(rows)))
        parts += ranks >= left
    return parts


def _ranks_in_time(table: Table, rows: np.ndarray, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """For each row, how many different times its series has before it, and in all."""
    times = np.unique(_times(table, str(split.order_by), rows), return_inverse=True)[1]
    series = np.zeros(len(rows), np.int64)
    if split.stratify:
        series += factorize(table.columns[split.stratify], rows)[0]
    distinct, places = np.unique(series * len(rows) + times, return_inverse=True)
    lengths = np.bincount(distinct // len(rows))
    return places - (np.cumsum(lengths) - lengths)[series], lengths[series]


def _shares(sizes: np.ndarray, fractions: list[float], *, keep_one: bool) -> np.ndarray:
    """How many of each stratum go to each split. Rounding running totals keeps the splits' sizes exact."""
    shares, left = [], sizes
    for part, fraction in enumerate(fractions[:-1]):
        totals = np.floor(np.cumsum(left) * (fraction / sum(fractions[part:])) + 0.5 + 1e-9).astype(np.int64)
        share = np.clip(np.diff(totals, prepend=0), 0, left)
        if keep_one and not part:
            # A class that training never sees could not be learnt or scored.
            share = np.maximum(share, np.minimum(left, 1))
        shares.append(share)
        left = left - share
    return np.stack([*shares, left], axis=1)


def _by_units(sizes: np.ndarray, fractions: list[float]) -> np.ndarray:
    """Assigns units that cannot be divided, in the order given, by where their middles fall."""
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    counts = np.bincount(np.searchsorted(np.cumsum(fractions)[:-1], middles), minlength=len(fractions))
    # With few units, move the boundaries just enough to leave no split empty.
    if len(sizes) >= len(fractions):
        for part in np.flatnonzero(counts == 0):
            counts[counts.argmax()] -= 1
            counts[part] = 1
    return np.repeat(np.arange(len(fractions), dtype=np.int8), counts)


def _interleaved(sizes: np.ndarray, strata: np.ndarray, salted: int) -> np.ndarray:
    """A random order of units in which each stratum is spread evenly, and has a unit at the very start."""
    order = np.lexsort((hashed(np.arange(len(sizes)), salted), strata))
    sizes, strata, totals = sizes[order], strata[order], np.bincount(strata, sizes)
    before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[strata]
    # Each stratum has its own offset, or all would round the same way.
    offsets = hashed(strata, salted + 1) / 2.0**64 * sizes * (before > 0)
    return order[np.argsort((before + offsets) / totals[strata], kind="stable")]


def _strata(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    column = table.columns[name]
    indices, values = factorize(column, rows)
    if isinstance(column, Dense) and column.dtype.kind == "f" and len(values) > max(_QUANTILES * 2, len(rows) // 20):
        return np.searchsorted(np.quantile(indices, np.arange(1, _QUANTILES) / _QUANTILES), indices)
    return indices


def _refuse_gaps(table: Table, name: str, rows: np.ndarray, key: str) -> None:
    gaps = rows[is_missing(table.columns[name], rows)]
    if len(gaps):
        message = f"'{name}' is missing here, so `split.{key}` cannot place the record"
        hint = "Fill it in, or give the column a `default`, which puts all such records in one split."
        raise PipeError(table.fault(int(gaps[0]), "bad-value", message, hint))


def _times(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    _refuse_gaps(table, name, rows, "order_by")
    try:
        return times_of(name, table.columns[name], rows)
    except SpecError as error:
        raise error.under("order_by") from None
    except UnfitValue as unfit:
        raise PipeError(table.fault(unfit.row, "bad-value", f"{unfit}, so `split.order_by` cannot place it")) from None
