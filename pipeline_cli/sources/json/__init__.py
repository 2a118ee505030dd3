"""The `json` source in `document`, and the `jsonl` source in `lines`. `base` is what they and `webdataset` share.

`parsing` turns text into values, `layouts` finds the records in a value, and `records` makes columns of those.
`by_arrow` is a faster way to the same columns.
"""
