"""How `pipe init --forecast` finds the time, the series and the layout of a table.

It prints what it found, and `--time`, `--time-format` and `--series` overrule that.

- The time is a date, a year, or a number with a name such as `t` or `period`. Dates such as `01/02/2020` get the
  `format` that spaces them evenly, and times with offsets get a `timezone`.
- A year with a month, quarter or week, or a day with an hour, becomes one date through `combine`.
- With no time, `row_number` makes each row the next step.
- The series are named by the columns without which a time would repeat, through `combine` if there are several.
- A column for each series becomes the fields `series` and `value` through `unpivot`, and needs no `--target`. A column
  for each period, or for each month of a row's year or hour of its day, is unpivoted too. Names such as `W1 2018`
  or `H1 2018` are never taken for months: weeks need `--time-format`, and halves the date of their first day.
  Numbered columns are series if they are named as in `store_1`, or if the first column is a time.

Rows may come in any order, and series may begin and end at different times. Several rows for one time of one series
are an error, as are the uneven times of events: sum those to a step first. The model learns from the target's past and
the calendar alone, since other columns may not be known ahead.
"""
