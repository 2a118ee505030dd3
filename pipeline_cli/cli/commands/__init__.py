"""Each command parses its arguments, calls the library, and renders the result.

Results go to standard output, and progress and notices to standard error. If the reader leaves, as with `pipe run |
head -1`, a command still finishes its files and exits with its true status. `pipe --install-completion` sets up the
shell.

No command overwrites a finished run or a spec of yours. `predict` replaces only earlier predictions, `write` only its
own shards and spec, and `export` only a `.tflite` or `.onnx` file in the run.

TensorFlow is imported only for a Keras model, for a function that needs it, and by `bench` and `service`. Commands
ignore `KERAS_BACKEND`, `TF_DETERMINISTIC_OPS` and the settings in `keras.json`, while the library leaves them as its
host program has them.

| Variable | Meaning |
|---|---|
| `PIPE_CONFIG` | The default spec |
| `PIPE_CACHE_DIR`, `PIPE_CACHE_SIZE` | The store's folder, and its budget, such as `200GB` |
| `PIPE_THREADS` | The threads of each pipeline |
| `TF_CONFIG`, `PIPE_CLUSTER_PORT` | The machines of `multi_worker`, and their port under Slurm |
| `PIPE_TRUSTED_NETWORK` | `1` lets `pipe service` and `multi_worker` open their ports |
| `PIPE_SERVE_TOKEN` | What callers of `pipe serve` must send. It is needed on any host but loopback. |
| `PIPE_USE_ONNX` | `1` predicts with the run's `model.onnx`, also beside TensorFlow, and also if it is quantised |
| `NO_COLOR` | Turns colour off |
"""
