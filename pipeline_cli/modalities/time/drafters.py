"""Writes the first spec of a forecast: it finds the table's layout, its time and its series, and checks them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.wording import alternatives, counted, listing, quoted
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.dates.zones import DAY, UTC
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.forecasts import ForecastDrafter, ForecastRequest, ReadSource
from pipeline_cli.modalities.time.defaults import forecast_spec
from pipeline_cli.modalities.time.drafting.columns import (
    codes_of,
    is_counter,
    is_named_as_series,
    single_columns,
    unused_name,
)
from pipeline_cli.modalities.time.drafting.series import Key, SeriesFinder
from pipeline_cli.modalities.time.drafting.times import Time, named_time, possible_times
from pipeline_cli.modalities.time.drafting.wide import WideColumns, columns_within, measures, period_columns
from pipeline_cli.modalities.time.frequency import Frequency, frequency_of
from pipeline_cli.sources.base import TextCells, parse_source
from pipeline_cli.sources.reading.reshaping import ReshapingSource, no_number, numbers_in
from pipeline_cli.steps.expressions.dates import part_of

# Local times repeat one hour in a year's 8,760, when the clocks go back.
_MOST_SHARE_REPEATED = 0.0005
_SUNDAY = 6  # as `weekday` counts
_LATEST_HOUR_REPEATED = 3  # in the east of Europe
# Steps are even if half of them are within this many steps of a whole number.
_STEP_TOLERANCE = 0.1
# A row to start from, one to learn, and one to score.
_FEWEST_ROWS = 4
# The decimal mark and the one between thousands, in the order in which they are tried.
_MARKS = ((".", " "), (".", "'"), (",", "."), (",", " "))
_SUM_HINT = "sum the rows of each {unit} first, as a `sql` source can with GROUP BY"
_STEP_COMMENTS = {
    "map": "the calendar at each window's end",
    "window": "`size` steps of the past, and the `horizon` steps that follow",
    "shuffle": "all of train, anew in each epoch",
}


class _Drafting:
    """Settles the source's options, and then holds the names of its time, series and target."""

    def __init__(self, draft: SpecDraft, table: Table, request: ForecastRequest, read: ReadSource) -> None:
        self._draft, self._table, self._request, self._read = draft, table, request, read
        self._names, self._file = single_columns(table), next(iter(table.inputs), None)
        self.time = self.target = ""
        self.series: str | None = None
        # The columns that the series is named by, as the user knows them.
        self.key: Key = ()

    def settle(self, target: str | None) -> None:
        table, request = self._table, self._request
        for name in (*(request.time or ()), *(request.series or ())):
            self._need(name)
        if request.time is None and target not in table.fields:
            periods = period_columns(table, self._names, request.time_format, self._file)
            if within := columns_within(table, self._names, self._times(self._names)):
                self._unpivot(within[1], within[0], target or "value")
                self._table = table = _read_reshaped(self._draft.source, self._read)
                self._names, target = single_columns(table), self.target
            elif periods and self._has_row_for_each_series(periods):
                self._by_periods(periods, target)
                return
        if target:
            self._need(target)
        others = [name for name in self._names if name != target and name not in (request.series or ())]
        times = self._times(others)
        others = [name for name in others if not any(name in time.columns for time in times)]
        time, self.key = self._time_and_key(times, others)
        self._name_series()
        self._name_time(time)
        amounts = [target] if target else measures(table, [name for name in others if name not in self.key])
        filled = [name for name in amounts if not is_missing(table.columns[name], np.arange(table.length)).all()]
        if len(filled) == 1 or target:
            self.target = target or filled[0]
        elif amounts and not self.key:
            self.series = self._unpivot(WideColumns(amounts), "series", "value")
        else:
            cause = f"{listing(amounts, 6)} all hold numbers" if amounts else "no column holds amounts"
            raise refusal("missing-key", f"what to forecast is not clear: {cause}", self._file, hint="Give --target.")

    def _need(self, name: str) -> None:
        if name not in self._names:
            cause = f"'{name}' is {self._table.fields[name]}" if name in self._table.fields else None
            message = f"{cause}, not one value for each row" if cause else f"there is no field '{name}'"
            raise refusal("unknown-field", message, self._file, hint=alternatives(name, self._names, "fields"))

    def _times(self, names: Sequence[str]) -> list[Time]:
        request = self._request
        if request.time is None:
            found = possible_times(self._table, names, request.time_format)
            return [time for time in found if len(np.unique(time.values)) > 1] or found[:1]
        return [named_time(self._table, request.time, request.time_format)] if request.time else []

    def _time_and_key(self, times: list[Time], others: list[str]) -> tuple[Time | None, Key]:
        """Of several times, the one at which no series has two rows."""
        finder, given = SeriesFinder(self._table, others), self._request.series
        if not times:
            return None, finder.by_order() if given is None else given
        if given is None:
            found = [finder.by_times(time.values) for time in times]
        else:
            series = finder.numbers(given)
            found = [(given, len(series) - np.unique([series, time.values], axis=1).shape[1]) for time in times]
        least = min((repeats, len(key)) for key, repeats in found)
        (time, key), *rivals = [(it, key) for it, (key, n) in zip(times, found, strict=True) if (n, len(key)) == least]
        order = np.argsort(time.values, kind="stable")
        for rival, _ in () if least[0] else rivals:
            if (np.diff(rival.values[order]) < 0).any():
                names = [",".join(it.columns) for it in (time, rival)]
                message = f"'{names[0]}' and '{names[1]}' could each be the time, and they order the rows differently"
                raise refusal(
                    "invalid-value", message, self._file, hint=f"Choose one, as in --time {quoted(names[0])}."
                )
        return time, key

    def _has_row_for_each_series(self, periods: WideColumns) -> bool:
        """Columns such as `store_1`, 101 or 200101 may as well be series, if the rows have times or no names."""
        if self._request.series or not periods.are_named(r"\d+"):
            return True
        others = [name for name in self._names if name not in periods.columns]
        times, is_a_name = self._times(others), is_named_as_series(periods.prefix) and not periods.are_years
        if is_a_name or any(time.columns[0] == others[0] for time in times):
            return False
        if periods.dates:
            return True
        if any(time.declared is not None for time in times):
            return False
        return periods.are_years or any(
            self._table.fields[name].is_text or not is_counter(self._table, name) for name in others
        )

    def _by_periods(self, periods: WideColumns, target: str | None) -> None:
        table, source, given = self._table, self._draft.source, self._request.series
        if periods.doubt:
            raise periods.doubt
        others = [name for name in self._names if name not in periods.columns]
        self.key = _naming_rows(table, others) if given is None else given
        self._name_series()
        if not self.key and table.length > 1:
            self.series = source["row_number"] = self._new_name("series")
        noun = "date" if periods.dates else "year" if periods.are_years else "period"
        self.time = self._unpivot(periods, noun, target or "value")
        if periods.dates:
            self._declare(periods.dates)

    def _new_name(self, wanted: str) -> str:
        return unused_name(wanted, {*self._table.fields, self.time, self.series or ""})

    def _unpivot(self, wide: WideColumns, noun: str, values: str) -> str:
        """Returns the field for the columns' names. `noun` says what each column is."""
        names, self.target, taken = self._new_name(noun), self._new_name(values), set(wide.columns)
        keep = [name for name in self._table.fields if name not in taken]
        options = {"keep": keep, "names": names, "values": self.target, "prefix": wide.prefix}
        self._draft.source["unpivot"] = {key: value for key, value in options.items() if value}
        self._draft.option_comments["unpivot"] = f"each other column is one {noun}"
        if noun != "series":
            notices.info(
                "Each column from %s to %s is taken for one %s. If they are series, give --time FIELD or --time none.",
                quoted(wide.columns[0]),
                quoted(wide.columns[-1]),
                noun,
            )
        return names

    def _name_series(self) -> None:
        if len(self.key) > 1:
            self.series = self._combine("series", "/".join(f"{{{name}}}" for name in self.key))
        elif self.key:
            self.series = self.key[0]

    def _name_time(self, time: Time | None) -> None:
        if time is None and self._request.time_format:
            message = f"no column has dates such as {quoted(self._request.time_format)}, and nor do the columns' names"
            raise refusal(
                "invalid-value", message, self._file, hint="Check --time-format, or name the column in --time."
            )
        if time is None:
            self.time = self._new_name("step")
            self._draft.source["row_number"] = {"name": self.time, "by": self.series} if self.series else self.time
            self._draft.option_comments["row_number"] = "no column is a time, so each row is the next step"
            notices.info("No column seems to be a time, so each row is taken for the next step. --time names one.")
            return
        self.time = time.columns[0]
        if time.template:
            self.time = self._combine("timestamp" if " " in time.template else "date", time.template)
        if time.declared is not None:
            self._declare(time)

    def _combine(self, wanted: str, template: str) -> str:
        name = self._new_name(wanted)
        self._draft.source.setdefault("combine", {})[name] = template
        return name

    def _declare(self, time: Time) -> None:
        declared = {"dtype": "date", **time.declared} if time.declared else "date"
        self._draft.source.setdefault("columns", {})[self.time] = declared
        if time.remark:
            self._draft.option_comments["columns"] = time.remark
            notices.info("In '%s', %s: check it.", self.time, time.remark)


def _naming_rows(table: Table, names: Sequence[str]) -> Key:
    """The first column whose values all differ, or else the first few that tell all rows apart. Words come first."""
    names = sorted(names, key=lambda name: (is_counter(table, name), not table.fields[name].is_text))
    names = [name for name in names if not table.fields[name].is_float]
    finder, key, count = SeriesFinder(table, ()), Key(), 1
    for name in names:
        if codes_of(table, name).max() + 1 == table.length and not is_counter(table, name):
            return (name,)
    for name in names:
        if (with_it := finder.numbers((*key, name)).max() + 1) > count:
            key, count = (name,) if is_counter(table, name) else (*key, name), with_it
    return tuple(name for name in table.fields if name in key)


class SeriesDrafter(ForecastDrafter):
    """For long and wide tables. The model learns from the target's own past and the calendar."""

    def fill(
        self, draft: SpecDraft, table: Table, target: str | None, request: ForecastRequest, read: ReadSource
    ) -> Table:
        if not isinstance(parse_source(draft.source), ReshapingSource):
            message = "a forecast needs a table: a CSV, Excel, Parquet, JSON or SQLite file"
            raise refusal("invalid-value", message, next(iter(table.inputs), None))
        if draft.source["type"] == "csv":
            table = _with_marks_found(
                draft, table, [target] if target and target in table.fields else single_columns(table), read
            )
        found = _Drafting(draft, table, request, read)
        found.settle(target)
        table = _read_reshaped(draft.source, read)
        frequency, lengths = _checked_series(table, found, draft.source)
        spec = forecast_spec(found.target, found.time, found.series, request.horizon, frequency, lengths)
        draft.split = None if "validation" in table.split_rows else spec["split"]
        draft.split_comments = ["The latest steps of each series are held out, to score the forecast."]
        for step in spec["transforms"]:
            draft.add_step(step, _STEP_COMMENTS.get(step if isinstance(step, str) else next(iter(step)), ""))
        draft.train = spec["train"]
        summary = _summary(found, frequency, len(lengths))
        draft.heading = f"Forecasts {counted(request.horizon, 'step')} of {summary}"
        notices.info("Found %s", summary)
        used = {found.target, found.time, found.series, *found.key, *parse_source(draft.source).outline().fields}
        if unused := [name for name in table.fields if name not in used]:
            draft.train_comments += [
                f"Not used, since a forecast may not know them ahead: {listing(unused, 8)}.",
                "A window's `fields` give a column's past, and `known` its future. Add either to `features` too.",
            ]
        return table


def _with_marks_found(draft: SpecDraft, table: Table, names: Sequence[str], read: ReadSource) -> Table:
    """Sets the marks in numbers such as 1.200,5 and 1 200.5, where columns are text for no other cause."""
    texts = [name for name in names if table.fields[name].is_text and numbers_in(table, name, None)[1].any()]
    for decimal, thousands in _MARKS:
        cells = TextCells(decimal, thousands, (), {})
        if any(not numbers_in(table, name, cells)[1].any() for name in texts):
            marks = {"decimal": decimal, "thousands": thousands}
            other = read(draft.source | marks)
            if sum(it.is_text for it in other.fields.values()) < sum(it.is_text for it in table.fields.values()):
                draft.source |= marks
                notices.info("Numbers are read as in 1%s234%s5: check it.", thousands, decimal)
                return other
    return table


def _summary(found: _Drafting, frequency: Frequency, count: int) -> str:
    series = f"{count:,} series" if found.series else "one series"
    series += f" named by {listing([repr(name) for name in found.key])}" if found.key else ""
    season = f"a season of {frequency.season}" if frequency.season > 1 else "no season"
    return f"'{found.target}' in {series}, with steps of {frequency} in '{found.time}' and {season}."


def _read_reshaped(source: dict[str, Any], read: ReadSource) -> Table:
    """No spec is written yet, so a hint must name an option of `init`."""
    try:
        return read(source)
    except PipeError as error:
        hints = {
            "Set its `format`:": "Give --time-format",
            "set the column's `format`": "give --time-format",
            "Give the column a `default`, or leave such records out with `on_error: skip`": "Mend or delete the row",
            " If the column is not to become records, list it under `unpivot.keep`.": "",
        }
        found = list(error.diagnostics)
        for old, new in hints.items():
            found = [replace(it, hint=it.hint and it.hint.replace(old, new)) for it in found]
        raise PipeError(*found) from None


def _checked_series(table: Table, found: _Drafting, source: dict[str, Any]) -> tuple[Frequency, np.ndarray]:
    """The step, and the number of values of each series. Raises PipeError if the rows are no even series."""
    file, rows = next(iter(table.inputs), None), np.arange(table.length)
    _refuse_words(table, found.target, source)
    for name in filter(None, (found.time, found.series)):
        if len(gaps := np.flatnonzero(is_missing(table.columns[name], rows))):
            message = f"'{name}' is empty here, so the row has no place in a series"
            raise PipeError(table.row_fault(int(gaps[0]), "bad-value", message, "Mend or delete the row."))
    series = codes_of(table, found.series) if found.series else np.zeros(table.length, np.int64)
    order = np.lexsort([table.all_values(found.time), series])
    times, series = table.all_values(found.time)[order], series[order]
    is_same = np.diff(series) == 0
    frequency = frequency_of(times, np.append(0, np.flatnonzero(~is_same) + 1), table.fields[found.time].zone)
    if len(repeats := np.flatnonzero(is_same & (np.diff(times) == 0))):
        is_within_day = frequency is not None and frequency.unit == "second" and frequency.size < DAY
        is_few = len(repeats) <= _MOST_SHARE_REPEATED * table.length
        is_clock_change = is_within_day and (is_few or _are_one_sunday_night_hour(times[repeats]))
        _tell_of_repeats(table, found, order[repeats], order[repeats + 1], is_harmless=is_clock_change)
    lengths = np.bincount(series[~is_missing(table.columns[found.target], order)])
    if frequency is None or lengths.max(initial=0) < _FEWEST_ROWS:
        message = f"no series has {_FEWEST_ROWS} values of '{found.target}', which are the fewest to learn from"
        raise refusal(
            "empty-dataset", message, file, hint="If the time or the series is wrong, give --time or --series."
        )
    if frequency.unit in ("second", "number", "day"):
        steps = np.diff(times)[is_same] / (frequency.size * (DAY if frequency.unit == "day" else 1))
        if np.median(np.abs(steps - np.rint(steps))) > _STEP_TOLERANCE:
            hint = f"If they are events, {_SUM_HINT.format(unit='hour or day')}. For several series, give --series."
            raise refusal("invalid-value", f"the times in '{found.time}' are not evenly spaced", file, hint=hint)
    if found.series and len(short := np.flatnonzero((lengths > 0) & (lengths < _FEWEST_ROWS))):
        name = quoted(table.value(found.series, int(order[np.searchsorted(series, short[0])])))
        notices.info("Series with hardly any values: %s, such as %s. Is a name misspelt?", f"{len(short):,}", name)
    return frequency, lengths[lengths > 0]


def _are_one_sunday_night_hour(times: np.ndarray) -> bool:
    """That is when clocks go back, which in a short series is a large share of its rows."""
    is_then = (part_of(times, "weekday", UTC) == _SUNDAY) & (part_of(times, "hour", UTC) <= _LATEST_HOUR_REPEATED)
    return bool(is_then.all() and np.ptp(times) < DAY // 24)


def _refuse_words(table: Table, target: str, source: dict[str, Any]) -> None:
    """A target that is text only for how its numbers are written is declared a number."""
    if table.fields[target].is_text:
        is_unfit = numbers_in(table, target, parse_source(source).text_cells())[1]
        hint = "A forecast is of amounts. Mend the value, or leave the cell empty."
        if is_unfit.any():
            raise PipeError(no_number(table, target, int(np.argmax(is_unfit)), hint))
        source.setdefault("columns", {})[target] = "float32"


def _tell_of_repeats(
    table: Table, found: _Drafting, firsts: np.ndarray, seconds: np.ndarray, *, is_harmless: bool
) -> None:
    """`seconds` are the rows that have the series and the time of `firsts`."""
    earliest = int(np.argmin(seconds))
    first, second = int(firsts[earliest]), int(seconds[earliest])
    of_series = f" of {quoted(table.value(found.series, second))}" if found.series else ""
    message = (
        f"there are several rows for one time: {table.shown(found.time, second)}{of_series} is also on line "
        f"{table.locate(first)[1]}, and {counted(len(seconds), 'row')} in all repeat{'s' * (len(seconds) == 1)} a time"
    )
    hint = "If other columns tell them apart, give --series or --time. "
    hint += f"Or delete copies, or {_SUM_HINT.format(unit='time')}."
    fault = table.row_fault(second, "repeated-time", message, hint)
    if not is_harmless:
        raise PipeError(fault)
    notices.warning(
        "warning: %s. So few may be the hours when clocks go back: each is a step.", replace(fault, hint=None)
    )


DRAFTERS = [SeriesDrafter()]
