"""`train.mlflow` logs runs and searches to MLflow, whose usual variables choose the experiment and give credentials.

- Parameters: each setting by its `--set` key, without paths. One that changes on `--resume`, as `train.epochs` may,
  gets a tag with its new value.
- Metrics: each epoch's `loss`, `val_loss` and so on, and the final scores as `test/loss` and `baseline/test/loss`.
- Artifacts, under `run/`: the model, `spec.yaml`, `fitted.json`, `run.json`, `metrics.json`, `history.csv` and any
  `intervals.json`. Downloaded, they are a run folder that predicts, with no check for drift.
- Status: `FINISHED`, `FAILED`, or `KILLED` after Ctrl-C or a kill.
- Child runs: each fold, and each trial of `pipe tune`. A pruned trial is `KILLED`. A search's own run has the best
  trial's scores and files, and its values as `best.KEY` tags.

If your program has a run open, or `MLFLOW_RUN_ID` names one, the first model is logged into it, and any others as its
children. An open run is left open. `--resume` goes on in the same MLflow run, if the experiment is the same. In a
cluster only the chief logs. The option is no part of a lock or a comparison.

### What leaves the machine

The artifacts name the data's fields and paths, the classes, and what was fitted: categories, a vocabulary, means and
fill values. MLflow adds the user's name, the spec's path and its git commit. Its telemetry is off. These stay behind:

- `report.html`, `mistakes.json` and the folds' predictions, which show records, and the records of an `inline` source.
- `pipe.lock`, `familiar.json`, `data.json` and `records.npz`, which hold the data's ranges, values, file names and
  hashes.
- The checkpoint, and `code/`. To use a downloaded run that has functions, copy its `code/` into it.
- Passwords and signatures in addresses, and the text of any error.
- The value of a `${VAR}` in a function's `args`, or of one with six or more characters in the source's text. Elsewhere,
  as in `epochs: ${EPOCHS}`, the value is logged.

### When the tracker is down

A separate process does the sending, and keeps trying while training goes on, so a tracker that comes back misses
nothing. The end of a run waits for up to five seconds. If more is left, such as a large model, sending goes on in the
background for up to ten minutes, unless the job's container ends first.

Trouble never changes the run's result. `pipe run --resume` sends whatever MLflow lacks, also of a finished run, or of
one that was trained with the option off. The folds' epochs are sent only as they train.
"""
