"""Uses a finished run on new data: reads and checks the input, and then predicts or scores it.

Limits:

- A prediction with `window`, `explode`, `flat_map` or `tile` plans its steps for each input, in about 8 ms, and a
  server does not batch such requests. Nor does it batch sounds of varying length.
- A PostgreSQL server cannot be a run's new data: export the rows as CSV.
- A run that was trained on PIL images or arrays cannot evaluate class folders, nor take more than 2 GB of decoded files
  in one `pipe predict`.
"""
