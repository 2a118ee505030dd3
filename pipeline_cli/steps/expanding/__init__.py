"""`explode`, `tile` and `flat_map` make any number of records from each one.

The new records are counted before an epoch begins, and get positions as the source's records do. A bad one is reported
at the file and line of the record that it came from. After a filter on decoded values, or a `decode` with `on_error:
skip`, the count is an upper bound unless counting had to read the records anyway.

### Steps that cannot come first

Each of these is an error before such a step, and the message says what to move:

- `batch` or `unbatch`, since the step takes single records by position.
- A `take`, `skip`, `shard` or buffered `shuffle` after a step that drops records while it runs, since the records that
  come are not known beforehand.
- A random step, if counting must read the records, as for `flat_map`. One epoch's draws would be kept for ever.

### Scores and predictions

Records made from one record are much alike, so a score's 95% range resamples them together, and there is no range for
fewer than five source records. `seen_in_training` counts source records too.

In `pipe predict`, the column `part` numbers the new records within their source record, from 1, and a tile also has its
`top` and `left`. A record with no parts has one empty row. `--keep` takes a field that is exploded or yielded, and
gives each part's own value. In Python, all of a record's rows have its label from the DataFrame's index. A mask's tiles
are joined again.

New data needs no target. `explode` and `tile` leave it alone, and a `flat_map` function is given a placeholder for it,
but needs every other field that it had in training. An exported model takes the new records' features, and has no
`serve_records`.
"""
