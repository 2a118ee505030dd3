"""Results are rendered for a terminal, a page or a program. `--format json` prints one strict JSON document.

NaN is `null`, and later releases may add keys. A command that fails prints the document of `validate`. For `export`,
`--format` is that of the model.

- `init`: `{"spec"}`
- `validate`: `{"ok", "diagnostics": [{"file", "line", "column", "severity", "code", "message", "hint", "fix"}]}`. `fix`
  is an edit or null. With `--fix`, `"fixed"` lists the diagnostics that were mended.
- `count`: `{"splits": {NAME: {"records", "elements", "infinite", "exact"}}}`, and with `train` also
  `"steps_per_epoch"`. With tokens, each split also has `"tokens"`, `"trained_tokens"` and `"padding"`. A mix adds
  `"parts"`.
- `audit`: `{"ok", "problems": [{"file", "row", "severity", "code", "message"}], "records", "classes", "missing",
  "images", "sounds", "texts", "left_out"}`. `left_out` lists the files that a folder source ignores.
- `explain`: `{"split", "before", "after", "rewrites", "memory_bytes", "store_bytes", "fetching"}`
- `inspect`: `{"split", "schema": {FIELD: {"dtype", "shape"}}, "elements": [{FIELD: value}]}`. A large tensor is
  `{"dtype", "shape", "min", "max", "mean"}`.
- `bench`: `{"device", "split", "epochs": [{"records", "seconds", "records_per_second", "megabytes_per_second",
  "seconds_to_first_batch"}], "peak_memory_bytes", "stages": [{"step", "microseconds_per_record", "share"}],
  "bottleneck"}`. With `train` it also has `"model": {"records_per_second", "limit", "input_wait_share", "cores",
  "cores_needed", "cores_needed_first_pass", "workers_needed"}`. The last is `null` where workers cannot help.
- `cache`: `{"folder", "budget_bytes", "bytes", "entries": [{"key", "holds", "bytes", "last_used"}]}`, with `"removed"`
  in place of `"entries"` after `clear`.
- `run`: `{"history": [{"epoch", "steps", "loss", "val_loss", ...}], "validation": {...}, "test": {...}, "baseline":
  {SPLIT: {SCORE: value}}, "interval": {SPLIT: {SCORE: [low, high]}}, "importance": {FIELD: value}}`. `--folds` adds
  `"folds": [{SCORE: value}]`, `"spread"` and the count `"suspect_labels"`. With no `train`, it is `{"splits": {NAME:
  {"elements"}}}`.
- `evaluate`: `{SPLIT: {"loss", ..., "seen_in_training"}}`, with `"unseen_loss"` and the like if that is above 0. `--by`
  adds `"by": {VALUE: {"records", "loss", ...}}`. An input counts as the split `test`.
- `predict`: `{"output", "predicted", "skipped"}`, and `"drift": [MESSAGE]` if there is any.
- `write`: `{"spec", "format", "splits": {NAME: {"records", "shards", "bytes"}}, "steps_done", "kept_shards",
  "skipped"}`
- `lock`: `{"locked": [{"spec", "lock", "files", "records"}]}`
- `diff`: `{"changes": [{"kind", "message"}]}`
- `compare`: `{"runs": [{"run", "differs": {KEY: value}, "validation", "test", "interval", "spread", "folds"}],
  "warnings"}`
- `tune`: `{"metric", "trials": [{"trial", "id", "state", "values", "validation", "error", "repeats"}], "best":
  {"trial", "run", "values", "validation", "test", "baseline", "interval"}, "warnings"}`. `state` is `complete`,
  `pruned` or `failed`, and `id` is Optuna's number.
"""
