"""`pipe write`: a spec's records as shards, beside a spec that reads them. `writing` puts the parts together.

Limits:

- `pipe write` refuses a `mix`: write each part, and mix those. `pipe evaluate` of a run that was trained on shards
  takes shards or a table, and no class folders.
- With `pipe write --ray`, the steps before the write still run on one machine. A bucket has no locks, so two writes of
  different data at the same moment are told apart only by the index and the shards' sizes.
"""
