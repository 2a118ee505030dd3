"""`map` and `filter` take expressions in a subset of Python's syntax, which is parsed and never run as Python.

An expression over a source's columns is evaluated before any run, so counts stay exact.

- **Operators:** `+ - * / // % **`, comparisons, `and`, `or`, `not`, `in`, `a if c else b` and `box[0]`.
- **Fields:** a plain name, or `col("capital-gain")` for any other.
- **Numbers:** `abs`, `min`, `max`, `clip(x, low, high)`, `floor`, `ceil`, `round`, `sqrt`, `exp`, `log`, `log1p`,
  `sin`, `cos`, `tanh`, `isnan`, and the value `nan`.
- **Text:** `lower`, `upper`, `strip`, `len`, `replace(x, old, new)`, `startswith`, `endswith`, `contains` and `+`. `<`
  and `>` compare text with quoted text, which suits ISO dates.
- **Dates:** `year`, `month`, `day`, `weekday` (Monday is 0), `hour`, `minute` and `day_of_year`. A date compares with
  `date('2024-01-31')` or with quoted text, and `+` and `-` work in seconds.
- **Conversions:** `int` truncates, and gives 0 for NaN. `float` gives NaN for text that is not a number. `str` gives
  text.
- **Tensors:** elementwise arithmetic, `mean`, `sum`, `min`, `max`, `len`, `height` and `width`.

Whole numbers are computed in `int64`, and dividing one by zero with `//` or `%` gives 0. A float result is `float32`
unless a `float64` field takes part. `sqrt`, `exp`, `log`, fractional powers and the like always give `float32`.
"""
