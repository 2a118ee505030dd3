"""`pipe write`: a spec's records as shards, beside a spec that reads them. `writing` puts the parts together.

Limits:

- `pipe evaluate` of a run that was trained on shards takes shards or a table, and no class folders.
- Folds of a written mix may separate two parts' copies of a table's row, unless the split has a `group` or a `key`.
- With `pipe write --ray`, the steps before the write still run on one machine. A bucket has no locks, so two writes of
  different data at the same moment are told apart only by the index and the shards' sizes.
"""
