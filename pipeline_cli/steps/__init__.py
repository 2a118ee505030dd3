"""The steps that suit any kind of data, and the base classes of all steps.

Limits:

- The warning of a function's shared random state reads only that function's own code, and misses `torch.rand`.
- An endless `repeat` ends once a whole pass gives nothing. Where steps are random, it first tries 4,096 records more.
- A plain `shuffle` holds the whole split in memory when it cannot move ahead to positions, as after `batch` or after a
  `cache` of your function's results. `pipe explain` shows this.
- Epochs are numbered modulo 262,144, so orders repeat after that.
"""
