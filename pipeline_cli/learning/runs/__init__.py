"""A run folder holds all that is needed to predict, to resume, and to tell what the model was trained on.

Whoever cannot read the spec or a file of its data cannot read the folder. With remote data, only its owner can. In a
bucket, the bucket's own rules apply.

- `model.keras` loads in plain Keras, and takes the features of `dataset(supervised=True)`. Trees are in `model.txt`.
- `report.html` has curves, importances, the weakest groups, scores by class or residuals, calibration, the worst
  mistakes, and the time spent waiting for input.
- `history.csv` has each epoch's figures. `metrics.json` adds the final scores, and each field's importance.
- `intervals.json` has, for a number, the quantiles of the held-out errors that `--interval` uses.
- `spec.yaml` is the resolved spec, and `fitted.json` has the fitted values by step.
- `run.json` has the `format_version` (3), library versions, the `plugins` that the run needs with their versions, the
  source's fields, the features, the number of `folds`, and under `targets` each one's classes, counts and thresholds.
  The first target's `classes` also stand at the top.
- `data.json` has the data's fingerprints.
- `pipe.lock` is a lock of the data, for `diff` and `compare`. It is absent if remote tables or shards exceed 2 GB.
- `familiar.json` has the range of each number that the model needs and hashes of the categories, to detect drift, and a
  forecast's time step.
- `records.npz` has an 8-byte hash of each trained record, and a digest of each split. It holds no values.
- `mistakes.json` has what `pipe view` shows of each held-out split and target: the 240 worst mistakes (12 for masks,
  with their pictures), the 240 first suspects of any folds, and 5,000 records for the cells of a confusion matrix.
- `code/` has copies of the modules beside the spec that its functions import. Without your signature or `--trust-code`,
  they are refused with `untrusted-code`. `diff` and `compare` run no code.
- `mlflow.json` has the key by which its MLflow run is found again.
- `checkpoint.npz` has the state to resume from.
- `saved_model/`, `model.tflite` and `model.onnx` are exports.

A run that used a plugin opens only where that plugin is installed and loads, and otherwise the error names it. Another
version of the plugin gives a warning.
"""
