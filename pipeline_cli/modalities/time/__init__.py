"""Time series: windows over rows, and forecasts.

Limits:

- A forecast with neither `order_by` nor one declared date is not held to a time step. `fill` cannot follow a series
  through your own function, so a gap in its result takes the median of `train`.
- The future is traced through expressions, but not through your own functions.
- `init --forecast` tells a time's parts, such as `year` and `hour`, by their names. It sums no rows, and finds no
  season where the time is a plain number or absent. `unpivot` takes only numbers, and is no option of `data`.
- Windows cannot be made over decoded files. Those inside a part of a mix get no scaling and no `mase`.
"""
