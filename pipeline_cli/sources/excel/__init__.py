"""The `excel` source: `workbooks` has `extraction` turn a sheet into CSV text, and `source` gives that to `csv`."""
