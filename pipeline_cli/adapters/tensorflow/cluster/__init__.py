"""With `runtime.strategy: multi_worker`, machines train together on TensorFlow's `MultiWorkerMirroredStrategy`.

Its ports listen on every interface, even when `TF_CONFIG` names only 127.0.0.1. Under Slurm, the cluster is the job
step's nodes, in Slurm's order. The port follows from the job's number, from 15000 up, or `PIPE_CLUSTER_PORT` sets it.
Further tasks on a node take the next ports.

- `batch` is the size across all machines, and the weights are as on several GPUs. Each machine reads only its part of
  each batch, of `validation` too. Scores count each record once.
- The chief is the `chief` job, or else worker 0. It alone writes the run folder and gives the final scores. It sends
  the others its checkpoint and its fitted values, so they need no shared disk.
- Before the first step, the machines compare their settings, their data's fingerprints, their versions of pipe,
  TensorFlow and Keras, and their number of GPUs. The data may lie at other paths.
- Where steps drop records, they compare each training batch, and stop if one has skipped a record that another has not.
- A machine that ends or fails stops the others at once, with its name and the cause. One that never comes, or goes
  silent, stops them after `runtime.cluster_timeout`. Slow work does not count as silence.
- Commands other than `pipe run` use one machine. `--folds` and `pipe tune` refuse `multi_worker`.

The connections on which the machines watch each other are pipe's own, and need no TensorFlow.
"""
