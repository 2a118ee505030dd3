"""Sums up how a column's values are spread, from a bounded sample of the split."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.learning.reports.previews import Sample, caption

_MOST_RECORDS = 2000  # that are looked at; enough to know a share within about 2%
_MOST_BYTES = 2**24  # of a column that are looked at, in case its texts are whole books
_BINS = 24  # of a histogram, so that the hours of a day get one each
_LARGEST = 1e300  # number that a histogram tells apart from others
_LEAST_SHARE = 0.01  # of the records that a value must have to be listed
_COMMONEST_SHOWN = 3  # values; more would make the table's header too tall


@dataclass(frozen=True)
class Distribution:
    """Numbers and dates have a histogram, free text one of its lengths, and other values a list of the commonest."""

    records: int
    missing: int
    # Its range, or how many different values it has.
    summary: str
    # The heights of the histogram's bars, from 0 to 1.
    bars: Sequence[float] = ()
    # Values, each with its count.
    commonest: Sequence[tuple[str, int]] = ()


def distribution(name: str, sample: Sample) -> Distribution | None:
    """Over the split where the index has the column, and else over the records shown. None for an array."""
    flow, field = sample.flow, sample.fields[name]
    if field.shape != () and not (field.one_hot or field.multi_hot):
        return None
    rows = flow.fit_rows if flow.positions is None else flow.positions
    # After a filter that only running can answer, the index would count records that never come. A table that is
    # fetched record by record takes a whole pass to give a column.
    if name in flow.index and flow.fits_on_index and len(rows) and not (flow.source_table and flow.source_table.fetch):
        column = flow.index[name]()
        most = min(len(rows), _MOST_RECORDS, 1 + _MOST_BYTES * len(column) // max(1, column.nbytes))
        # Every so many rows could fall in step with a cycle in the data.
        values = column.take(np.sort(rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]))
    else:
        values = np.array([record[name] for record in sample.records], field.array_type)
    if not len(values):
        return None
    is_amount = (field.is_float or field.is_integer) and not (field.classes or field.is_category or field.class_names)
    present = values[np.isfinite(values)] if is_amount else values[:0]
    if len(np.unique(present)) > _COMMONEST_SHOWN:
        summary = f"{caption(present.min(), field)} to {caption(present.max(), field)}"
        return Distribution(len(values), len(values) - len(present), summary, _histogram(present))
    texts = collections.Counter(caption(value, field) for value in values)
    missing = texts.pop("nan" if field.is_float and not field.classes else "", 0)
    summary = "1 value" if len(texts) == 1 else f"{len(texts):,} values"
    commonest = [it for it in texts.most_common(_COMMONEST_SHOWN) if it[1] >= max(2, _LEAST_SHARE * len(values))]
    if field.is_text and texts and not commonest:
        lengths = np.array([len(value.decode(errors="replace")) for value in values if value])
        summary += f", of {lengths.min():,} to {lengths.max():,} characters"
        return Distribution(len(values), missing, summary, _histogram(lengths))
    return Distribution(len(values), missing, summary, commonest=commonest)


def _histogram(numbers: np.ndarray) -> list[float]:
    # The span from the lowest float64 to the highest would overflow.
    numbers = numbers.astype(np.float64).clip(-_LARGEST, _LARGEST)
    offsets = numbers - numbers.min()
    # Bars that took different counts of whole numbers would show peaks that are not there.
    is_whole = bool((offsets == offsets.round()).all())
    width = np.ceil((offsets.max() + 1) / _BINS) if is_whole else offsets.max() / _BINS
    counts = np.bincount(np.minimum(offsets / width, _BINS - 1).astype(int))
    return [float(count) for count in counts / counts.max()]
