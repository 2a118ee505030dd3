"""With `runtime.service`, workers of the tf.data service run a plan's first steps. pipe never starts one by itself.

Whoever reaches a dispatcher or a worker can run code on the workers, and they listen on every interface.

The trainer works out each epoch's order, and cuts it into numbered blocks. Workers read the blocks and run the same
kernels as a local run, up to the first step that is no map or filter on single records. The trainer runs the rest, and
last casts such as `rescale`, which would multiply the bytes sent. Workers need:

- The data at the same paths, since they open the files themselves.
- For an index over 4 MB, the trainer's `PIPE_CACHE_DIR` at the same path. The index is passed through the store, which
  must be on, and shared if the workers run as another user.
- The same version of pipe. If `pipe service` did not start a worker, the trainer says so and runs the steps itself.
- Your functions' files at the same paths, and any plugins. Where a file is missing or differs, the trainer says so and
  runs the steps from there on.
- A name that the trainer can reach, which `--host` sets.

Each worker keeps a store under its own `PIPE_CACHE_DIR`. Workers that share that folder share the records in it. The
dispatcher keeps each epoch's graph until it stops, so restart it between long runs.

### Lost workers

The trainer checks that each block arrives once. It asks again for a block that takes four times as long as any before
it (at least 3 s), or half of `service_timeout`. With no progress for the whole timeout, or with no worker or no
dispatcher, the run fails with the cause, and `--resume` picks it up. A block with a bad record is run again on the
trainer, where `on_error` applies.

### Sizing a pool of workers

The cores that `pipe bench` asks for are the model's speed times the CPU time of a record. It counts workers as machines
like the trainer, of which half goes to sending. That share comes from `python benchmarks/service.py`, in which a
dispatcher and one worker shared the trainer's two cores, over loopback:

| Work | Local | Service | Ratio |
|---|--:|--:|--:|
| 3,000 JPEGs to 224 x 224, with no store | 1,370/s | 927/s | 0.65 (0.46 to 0.73) |
| 500,000 rows of 20 columns | 2,890,000/s | 598,000/s | 0.21 (0.11 to 0.24) |

That is 460 images a second per core. By an estimate that has not been measured, 10,000 a second then needs about 22
cores. With a third to spare, that is four workers of 8 cores, and fewer once their stores are filled. At 150 kB an
image, the trainer receives 1.5 GB a second, which needs a 25 Gbit/s link. Larger photos need more cores in proportion
to their pixels.
"""
