"""Fills a gap in a time series with the last value that the same series had before it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from pydantic import PrivateAttr

from pipeline_cli.io.store.fingerprints import digest_array
from pipeline_cli.io.tables.columns import Column, Dense, Text, at_rows, is_missing
from pipeline_cli.modalities.time.steps.series import Series, Windows
from pipeline_cli.steps.base import FieldsStep, Node, Scope, Traits, map_traits
from pipeline_cli.steps.blocks import KEY, Block
from pipeline_cli.steps.flow import Flow, LazyColumn
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator

# Gives a field's values, with their gaps filled, for the records that have these keys.
Lookup = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Replacements:
    """What `CarryForward` puts in the gaps. The planner works it out from the rows of the spec's `window`."""

    series: Series
    lookups: Mapping[str, Lookup] = field(default_factory=dict)
    # The columns of the index after the step.
    columns: Mapping[str, LazyColumn] = field(default_factory=dict)


class CarryForward(FieldsStep):
    """Stands before a `fill` in a spec with a `window`, and leaves it only the gaps that the series cannot fill."""

    name = "carry_forward"
    purpose = "fill"
    _replacements: Replacements = PrivateAttr()

    @classmethod
    def of(cls, fields: list[str], replacements: Replacements) -> CarryForward:
        step = cls(fields=fields)
        step._replacements = replacements
        return step

    def fingerprint(self) -> object:
        series = self._replacements.series
        return [self.name, self.fields, digest_array(series.order), digest_array(series.starts)]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return flow.writing(dict(self.named_fields(flow)), self._replacements.columns)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(self.fields, self.fields, takes="batch")

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        lookups, fields = self._replacements.lookups, node.before.schema.fields

        def filled(name: str, values: np.ndarray, keys: np.ndarray) -> np.ndarray:
            if not _are_gaps(values).any():
                return values
            records = values.reshape(keys.size, *values.shape[keys.ndim :])
            if name in lookups:
                records = np.where(_are_gaps(records), lookups[name](keys.ravel()), records)
            return (filled_within_windows(records) if fields[name].over_rows else records).reshape(values.shape)

        def run(block: Block, _: FieldAllocator) -> Block:
            return {name: filled(name, block[name], block[KEY]) for name in self.fields}

        return BlockKernel(run)


def _are_gaps(values: np.ndarray) -> np.ndarray:
    return np.asarray(values == b"" if values.dtype == object else ~np.isfinite(values))


def gaps_at(column: Column, rows: np.ndarray) -> np.ndarray:
    """Whether each row has no value, or an infinite one."""
    return is_missing(column, rows) if isinstance(column, Text) else _are_gaps(column.take(rows))


def has_gaps(column: Column, rows: np.ndarray) -> bool:
    return bool(gaps_at(column.column if isinstance(column, Windows) else column, rows).any())


def filled_within_windows(windows: np.ndarray) -> np.ndarray:
    """Fills each gap from the window's earlier rows, and gaps at its start with its first value.

    All of a window is known when its forecast is made, so neither brings the future in.
    """
    is_present = ~_are_gaps(windows)
    if is_present.all():
        return windows
    places = np.arange(windows.shape[1]).reshape(-1, *[1] * (windows.ndim - 2))
    first = is_present.argmax(1, keepdims=True)
    return np.take_along_axis(windows, np.maximum.accumulate(np.where(is_present, places, first), 1), 1)


def carried(column: Column, series: Series, reach: int) -> Column:
    """A column of single values, or of windows over them, with each gap filled from an earlier row of its series.

    Gaps at the start of a series take its first value, if that is among the first `reach` rows. Else they stay.
    """
    if isinstance(column, Windows):
        values = carried(column.column, series, reach)
        assert isinstance(values, Dense)
        return Windows(values, column.neighbours)
    places, is_gap = np.arange(len(series.order)), gaps_at(column, series.order)
    if not is_gap.any():
        return column
    firsts, lengths = first_values(column, series), series.lengths
    can_reach = firsts < series.starts + np.minimum(lengths, reach)
    per_row = functools.partial(np.repeat, repeats=lengths)
    latest = np.maximum.accumulate(np.where(is_gap, 0, places))
    at_start = np.where(per_row(can_reach), per_row(firsts), places)
    sources = np.arange(len(column))
    sources[series.order] = series.order[np.where(places < per_row(firsts), at_start, latest)]
    return at_rows(column, sources)


def first_values(column: Column, series: Series) -> np.ndarray:
    """The place of each series' first value, or a place past all rows if it has none."""
    is_gap = gaps_at(column, series.order)
    return np.minimum.reduceat(np.where(is_gap, len(is_gap), np.arange(len(is_gap))), series.starts)
