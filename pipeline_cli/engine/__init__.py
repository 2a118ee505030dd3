"""Runs plans with NumPy alone: an order of positions, and kernels that threads call on blocks of them.

Limits:

- Resuming in the middle of a pass reads nothing before that point, with one exception. Where a step may drop records
  and a `take`, `skip`, `shard`, buffered `shuffle` or `cache` comes after it, or where a `cache` or `by_length` stays
  in the plan, the earlier elements are made again and discarded.
- A rank of the loader, or one of several machines, reads the whole batch and keeps its part if a step may drop records,
  pads, or looks at the batch. Each machine also indexes, fingerprints and fits on all the data.
- Ranks are checked for the same records only in a group of `torch.distributed`.
"""
